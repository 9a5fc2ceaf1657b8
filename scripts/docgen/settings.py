"""The reference of docs/reference/settings.md, from the settings' own models."""

from pydantic import BaseModel

from turnlog.server.settings import PriceSettings, ProviderSettings, Settings, WorkspaceSettings, keys_of
from turnlog.server.setup.first_settings import toml

TABLES = {
    "Top level": Settings,
    "`[workspaces.NAME]`": WorkspaceSettings,
    "`[providers.NAME]`": ProviderSettings,
    '`[prices."MODEL"]`': PriceSettings,
}


def rows(table: type[BaseModel]) -> list[str]:
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in keys_of(table).items():
        empty = field.default in (None, (), {})
        default = "" if empty else "required" if field.is_required() else f"`{toml(field.default)}`"
        lines.append(f"| `{key}` | {default} | {field.description} |")
    return lines


def render() -> str:
    return "\n\n".join("\n".join([f"### {title}", "", *rows(table)]) for title, table in TABLES.items())
