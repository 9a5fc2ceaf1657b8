"""Cursor's CLI, over ACP. This follows its documentation, and has run only against a stand-in."""

from turnlog.model.machines import Supports

from ..declaration import Provider

CURSOR = Provider(
    name="cursor",
    label="Cursor CLI",
    driver=f"{__name__}.driver:CursorDriver",
    supports=Supports(thinking=False, questions=True, tokens=False),
    programs=("cursor-agent",),  # its other name, `agent`, is also that of unrelated programs
    install="curl https://cursor.com/install -fsS | bash",
    login="cursor-agent login",
    switches=("--trust",),
    protected_paths=(".cursor",),
    login_variables=("CURSOR_API_KEY",),
    nesting_variables=("CURSOR_AGENT",),
    resume_arguments=None,  # it keeps ACP sessions apart from those that `--resume` finds
)
