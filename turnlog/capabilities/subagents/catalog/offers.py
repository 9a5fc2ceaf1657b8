"""What is worth offering for a session: a page leaves out what could only be refused. It blocks.

Another machine is not asked, so whatever is in doubt is offered.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.access import LOCAL_OWNER
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.machines import without_machine
from turnlog.model.records import Session
from turnlog.storage.contract import Store

from .targets import Catalog, may_be_in_git, places_on


@dataclass(frozen=True, slots=True, kw_only=True)
class Offers:
    why_no_folder: str | None = None
    """Why it can be neither followed up nor reviewed, and its files cannot be read."""
    changes_files: bool = True
    """Whether its work can be reverted, applied, committed or published at all."""
    commits: bool = True
    publishes: bool = False


def offers_for(session_id: str, catalog: Catalog, store: Store, why_gone: Callable[[Session], str | None]) -> Offers:
    """`why_gone` looks for the folder of one of this machine's sessions."""
    if (session := store.get_session(LOCAL_OWNER, session_id)) is None:
        return Offers()
    if session.guest_of:
        host = store.get_session(LOCAL_OWNER, session.guest_of)
        if not (host and (host.worktree or host.live_run_id)):
            return Offers(why_no_folder="It worked in another session's worktree, which is gone.", changes_files=False)
    gone = why_gone(session) if session.machine_id == catalog.machine_id else None
    try:
        place = catalog.place_of(session)
    except TurnlogError as error:
        if error.code is Code.NOT_FOUND:  # its machine is not known
            return Offers(why_no_folder=error.message, changes_files=False)
        return Offers(
            why_no_folder=gone if _may_have_moved(session, catalog) else error.message, changes_files=not gone
        )
    if gone:
        return Offers(why_no_folder=gone, changes_files=False)
    if session.machine_id == catalog.machine_id:
        commits = may_be_in_git(Path(session.folder or ""))
    else:
        commits = place.workspace.may_be_in_git or session.folder != place.workspace.path
    return Offers(commits=commits, publishes=place.workspace.publishes)


def _may_have_moved(session: Session, catalog: Catalog) -> bool:
    """Whether its workspace still exists, at another path. An imported session is moved only when next used."""
    name = without_machine(session.workspace)
    places = places_on(catalog.machines())
    return any(place.machine.id == session.machine_id and place.workspace.name == name for place in places)
