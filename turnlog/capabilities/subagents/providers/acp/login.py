"""Which of an agent's ways to authenticate can work with nobody at the machine."""

import re
from collections.abc import Mapping

from turnlog.model.dialects.fields import as_objects, dig, first_text
from turnlog.model.records import Json

_STORED = re.compile(r"cached|stored|saved|existing", re.IGNORECASE)


def login_method(agent: Json, environment: Mapping[str, str]) -> str | None:
    """The id of the likeliest method in a reply to `initialize`. ACP does not say which ones open a browser."""

    def usable(method: Json) -> bool:
        if method.get("type") == "terminal" or dig(method, "_meta", "terminal-auth"):
            return False
        needed = [first_text(each, "name") for each in as_objects(method.get("vars")) if not each.get("optional")]
        return bool(first_text(method, "id")) and all(name in environment for name in needed)

    def rank(method: Json) -> tuple[bool, ...]:
        stored = _STORED.search(" ".join(first_text(method, field) for field in ("id", "name", "description")))
        default = method["id"] == dig(agent, "_meta", "defaultAuthMethodId")
        return bool(stored), default, method.get("type") == "env_var"

    return first_text(max(filter(usable, as_objects(agent.get("authMethods"))), key=rank, default=None), "id") or None
