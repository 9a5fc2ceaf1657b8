"""The Agent Client Protocol: a driver and a parser for any agent, which the CLIs that speak it extend."""

from turnlog.model.access import Access
from turnlog.model.machines import Supports

from ..declaration import Provider


def plain_provider(name: str) -> Provider:
    """An agent that only the settings name. It lacks `read` access, which ACP has no way to enforce."""
    return Provider(
        name=name,
        label=name,
        driver=f"{__name__}.driver:AcpDriver",
        supports=Supports(access=(Access.EDIT, Access.FULL)),
        version_arguments=None,
    )
