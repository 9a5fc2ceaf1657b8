"""URLs and host names, in the one form in which they are compared."""

from urllib.parse import urlsplit

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def normal_url(url: str) -> str | None:
    """Without a trailing slash or a default port, and with scheme and host in lower case. None if it is malformed."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.query or parts.fragment:
        return None
    authority = parts.netloc.lower().removesuffix({"https": ":443", "http": ":80"}.get(parts.scheme, ""))
    return f"{parts.scheme}://{authority}{parts.path.removesuffix('/')}"


def host_name(authority: str) -> str | None:
    """The name in `name:port`, in lower case. None if it is malformed."""
    try:
        parts = urlsplit(f"//{authority}")
        _ = parts.port
    except ValueError:
        return None
    return parts.hostname if parts.netloc == authority and "@" not in authority else None
