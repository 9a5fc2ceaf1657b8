"""All that these tests take from outside the public surface. When one of these moves, only this file changes."""

import turnlog
from turnlog.cli import main
from turnlog.server.settings import ProviderSettings, Settings, WorkspaceSettings, load_settings
from turnlog.storage.auth import AuthStore
from turnlog.storage.imports import ImportStore
from turnlog.storage.sql.schema import MIGRATIONS
from turnlog.storage.sql.tables import Row

__all__ = [
    "MIGRATIONS",
    "SETTINGS_TABLES",
    "AuthStore",
    "ImportStore",
    "Row",
    "home_of",
    "load_settings",
    "main",
    "route_table",
]

SETTINGS_TABLES = {"": Settings, "workspaces.NAME.": WorkspaceSettings, "providers.NAME.": ProviderSettings}


def route_table(served):
    """The paths that need no login, and the owner's routes."""
    return served.app.open_paths, served.app.owner_routes


def home_of(name):
    """The module from which `turnlog` takes an exported name."""
    return f"turnlog{turnlog._HOMES[name]}"
