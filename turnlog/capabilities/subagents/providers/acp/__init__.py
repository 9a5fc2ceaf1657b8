"""The Agent Client Protocol: one adapter for any agent, and a small variant for each CLI that turnlog knows."""

from turnlog.model.access import Access
from turnlog.model.machines import Supports

from ..base import Provider
from .driver import AcpDriver


def plain_provider(name: str) -> Provider:
    """An agent of the user's own. ACP has no switch that would hold it to `read`."""
    return Provider(
        name=name,
        label=name,
        driver=AcpDriver,
        supports=Supports(access=(Access.EDIT, Access.FULL)),
        version_arguments=None,
    )
