"""turnlog: delegate to coding CLIs over MCP, and keep a history of every run and tool call."""

__version__ = "0.2.0"

TYPE_CHECKING = False  # not even `typing` is imported here: every `turnlog --help` pays for this module
if TYPE_CHECKING:
    from .capabilities.history.logbook import Logbook
    from .capabilities.history.open_run import OpenCall, OpenInteraction, OpenRun
    from .model.errors import Code, TurnlogError
    from .model.records import Usage
    from .server.plugin import History
    from .storage.contract import Store
    from .storage.open import open_store

__all__ = [
    "Code",
    "History",
    "Logbook",
    "OpenCall",
    "OpenInteraction",
    "OpenRun",
    "Store",
    "TurnlogError",
    "Usage",
    "open_store",
]

_HOMES = {
    "Code": ".model.errors",
    "History": ".server.plugin",
    "Logbook": ".capabilities.history.logbook",
    "OpenCall": ".capabilities.history.open_run",
    "OpenInteraction": ".capabilities.history.open_run",
    "OpenRun": ".capabilities.history.open_run",
    "Store": ".storage.contract",
    "TurnlogError": ".model.errors",
    "Usage": ".model.records",
    "open_store": ".storage.open",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name], __name__), name)
