"""The tables of docs/reference/providers.md."""

from turnlog.capabilities.subagents.providers.declaration import Provider
from turnlog.capabilities.subagents.providers.registry import PROVIDERS

FEATURES = ("resume", "fork", "images", "model", "thinking", "questions", "tokens", "cost")


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))


def _code(text: str) -> str:
    return "`{}`".format(text.replace("|", r"\|")) if text else ""


def _support(provider: Provider) -> list[str]:
    supports = provider.supports
    features = ("yes" if getattr(supports, feature) else "no" for feature in FEATURES)
    return [_code(provider.name), ", ".join(supports.access), *features]


def _setup(provider: Provider) -> list[str]:
    versions = (provider.tested_version or "untested", provider.oldest_version or "any")
    return [_code(provider.name), provider.label, *versions, _code(provider.install), _code(provider.login)]


def render() -> str:
    providers = PROVIDERS.values()
    support = _table(["Provider", "Access", *map(str.capitalize, FEATURES)], list(map(_support, providers)))
    setup = _table(["Provider", "CLI", "Tested", "Oldest", "Install", "Log in"], list(map(_setup, providers)))
    return f"{support}\n{setup}"
