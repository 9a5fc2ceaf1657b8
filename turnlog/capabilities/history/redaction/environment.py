"""The secrets that a program is started with, so that they are also known where it prints them bare."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from .patterns import find_secrets, names_secret

_SECRET_WORD = re.compile(r"(?i)(?:^|_)(?:KEYS?|TOKENS|SECRETS?|PASS|PAT|AUTH|DSN)(?:_\d+)?$|TOKEN_|SECRET_|PASSWORD")
# Switches and counts, as in USE_AUTH=enabled and MAX_TOKENS=100000. Their values would be removed from all text.
_SETTING = re.compile(
    r"(?i)\w*=(?:enabled|disabled|required|optional|default|bearer|oauth2)|\w*TOKEN(?:S|_\w+)=\d{1,8}"
)


def secrets_given(environment: Mapping[str, str], command: Sequence[str]) -> Iterator[str]:
    """The values of secret-named variables, and whatever looks like a secret in any other, or in the command."""
    for name, value in environment.items():
        named = name != "PWD" and (names_secret(name) or _SECRET_WORD.search(name))
        # The path of a key's file is no secret.
        if named and not (_SETTING.fullmatch(f"{name}={value}") or os.path.exists(value)):  # noqa: PTH110
            yield value
    for text in (*environment.values(), " ".join(command)):
        data = text.encode(errors="replace")
        yield from (data[start:end].decode(errors="replace") for start, end in find_secrets(data))
