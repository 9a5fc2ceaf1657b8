"""The owner's password, kept as an argon2 hash."""

from functools import cache
from typing import TYPE_CHECKING

from turnlog.storage.auth import AuthStore

from .keys import as_bytes, new_password

if TYPE_CHECKING:
    from argon2 import PasswordHasher

MIN_PASSWORD_CHARS = 8


@cache
def _hasher() -> "PasswordHasher":
    from argon2 import PasswordHasher

    return PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)  # OWASP's choice for little memory


def matches(password_hash: str, password: str) -> bool:
    """Space around a password is ignored, here and when it is set, since it comes along with a paste."""
    from argon2.exceptions import VerificationError

    try:
        return _hasher().verify(password_hash, as_bytes(password.strip()))
    except VerificationError:
        return False


def set_password(auth: AuthStore, password: str, *, replace: bool = True) -> bool:
    return auth.set_password_hash(_hasher().hash(as_bytes(password.strip())), replace=replace)


def ensure_password(auth: AuthStore, given: str | None) -> str | None:
    """Make `given` the password, or with none given or stored, make one up and return it."""
    stored = auth.password_hash()
    if given:
        if stored is None or not matches(stored, given):  # setting it again would end every login
            set_password(auth, given)
    elif stored is None and set_password(auth, password := new_password(), replace=False):
        return password
    return None
