"""Redaction's false positives and speed, on text that holds no real secret.

    python benchmarks/redaction.py [--show] [FOLDER]...

By default the code is Python's standard library and the installed packages, without their tests. Every line that
changes counts as a false positive, so example passwords in documentation do too.
"""

import argparse
import base64
import hashlib
import random
import sysconfig
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from turnlog.capabilities.history.redaction import Redactor, storable

SUFFIXES = {".py", ".pyi", ".js", ".ts", ".h", ".md", ".toml", ".yaml", ".yml", ".json", ".sh"}
PASSED_OVER = {"test", "tests", "idle_test", "site-packages"}


def code(folders: Iterable[Path]) -> Iterator[str]:
    for folder in folders:
        for path in sorted(folder.rglob("*")):
            if path.suffix in SUFFIXES and path.is_file() and not PASSED_OVER & set(path.relative_to(folder).parts):
                yield storable(path.read_text(errors="replace"))


def hashes(count: int) -> Iterator[str]:
    chance = random.Random(0)
    for _ in range(count):
        seed = chance.randbytes(16)
        sha256, sha512 = hashlib.sha256(seed).digest(), hashlib.sha512(seed).digest()
        yield (
            f"commit {hashlib.sha1(seed).hexdigest()}\n"
            f"sha256:{sha256.hex()}\n"
            f"id={uuid.UUID(bytes=seed)}\n"
            f'"integrity": "sha512-{base64.b64encode(sha512).decode()}"\n'
            f"sha256={base64.urlsafe_b64encode(sha256).decode().rstrip('=')}\n"
        )


def measure(name: str, texts: Iterable[str], *, show: bool) -> None:
    redactor = Redactor()
    lines = changed = size = 0
    seconds = 0.0
    for text in texts:
        began = time.process_time()
        redacted = redactor.text(text)
        seconds += time.process_time() - began
        lines += text.count("\n")
        size += len(text)
        if redacted != text:
            for before, after in zip(text.split("\n"), redacted.split("\n"), strict=True):
                changed += before != after
                if show and before != after:
                    print(f"  {after.strip()[:100]!r} <- {before.strip()[:100]!r}")
    rate, speed = changed / max(lines, 1) * 1e6, size / 1e6 / max(seconds, 1e-9)
    print(f"{name}: {changed} of {lines:,} lines changed ({rate:.1f} in a million), {speed:.0f} MB/s")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure redaction's false positives and speed.")
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--show", action="store_true", help="print each line that changed")
    parser.add_argument("--hashes", type=int, default=20_000, help="how many of each of five kinds")
    options = parser.parse_args()
    folders = options.folders or [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]
    measure("code", code(folders), show=options.show)
    measure("hashes", hashes(options.hashes), show=options.show)


if __name__ == "__main__":
    main()
