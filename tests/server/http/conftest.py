from tests.auth.conftest import server, turnlog_home

__all__ = ["server", "turnlog_home"]
