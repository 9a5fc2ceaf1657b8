"""Making secrets, and the hashes that stand for them in the store."""

import hashlib
import hmac
import secrets
from enum import StrEnum


class Key(StrEnum):
    """Every secret starts with `tl_`, which is how redaction knows it."""

    ACCESS_TOKEN = "tl_at_"
    REFRESH_TOKEN = "tl_rt_"
    CODE = "tl_ac_"
    CLIENT_SECRET = "tl_cs_"
    LOGIN = "tl_ls_"


def new_key(kind: Key) -> str:
    return kind + secrets.token_hex(24)


def new_password() -> str:
    """Over 100 bits, in characters that are hard to mistake for each other."""
    return "tl_pw_" + "".join(secrets.choice("abcdefghjkmnpqrstuvwxyz23456789") for _ in range(22))


def new_client_id() -> str:
    return f"client_{secrets.token_hex(10)}"


def new_family() -> str:
    return secrets.token_hex(12)


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def digest(key: str) -> str:
    """A fast hash is enough for a random key. Passwords get argon2."""
    return hashlib.sha256(as_bytes(key)).hexdigest()


def sign(key: str, *words: str) -> str:
    return hmac.new(as_bytes(key), as_bytes("\n".join(words)), "sha256").hexdigest()


def same(one: str, other: str) -> bool:
    return hmac.compare_digest(as_bytes(one), as_bytes(other))
