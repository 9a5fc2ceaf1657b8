"""Text files as people's editors save them."""

import codecs


def decoded(data: bytes) -> str:
    """UTF-8, or UTF-16 with its mark, with line ends as `\\n`. Raises `UnicodeDecodeError`."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
