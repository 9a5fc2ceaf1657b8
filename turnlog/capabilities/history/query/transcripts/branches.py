"""Which runs of a session follow one another. It needs only their links, and does no I/O."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from turnlog.model.queries import TreeLink
from turnlog.model.records import LANDING_TRIGGERS, Trigger


@dataclass(frozen=True, slots=True)
class OtherBranch:
    """Turns that are not on the branch that is read. Each such turn is in one."""

    first_run_id: str
    last_run_id: str
    turns: int
    parent_run_id: str | None
    caller_run_id: str | None
    """Set if it is the conversation of a CLI's own subagent, which an import puts into its caller's session."""


@dataclass(frozen=True, slots=True)
class Branch:
    run_ids: list[str]
    """Its turns from the first on, with the session's jobs, such as reverts, where they happened."""
    others: list[OtherBranch]


def branch_of(links: Sequence[TreeLink], leaf: str | None, through: str | None = None) -> Branch:
    """The active branch, with the turns that wait to follow the leaf. If `through` is not on it, that run's newest.

    `links` are oldest first.
    """
    turns = {link.id: link for link in links if link.trigger not in (Trigger.REVERT, *LANDING_TRIGGERS)}
    children: dict[str | None, list[TreeLink]] = defaultdict(list)
    for link in turns.values():
        children[link.parent_run_id if link.parent_run_id in turns else None].append(link)

    def line(run_id: str | None) -> list[TreeLink]:
        found: dict[str, TreeLink] = {}
        while run_id in turns and run_id not in found:
            found[run_id], run_id = turns[run_id], turns[run_id].parent_run_id
        chain = list(found.values())[::-1]
        following = children[chain[-1].id] if chain else [each for each in children[None] if not _caller(each)]
        while following and following[-1].id not in found:
            chain.append(following[-1])
            following = children[chain[-1].id]
        return chain

    chain = line(leaf)
    if through in turns and turns[through] not in chain:
        chain = line(through)
    run_ids, others = [link.id for link in chain], []
    seen = set(run_ids)
    for link in turns.values() if len(seen) < len(turns) else ():
        if link.id not in seen and (link.parent_run_id in seen or link.parent_run_id not in turns):
            own = [link.id]
            while following := children[own[-1]]:
                own.append(following[-1].id)
            seen.update(own)
            others.append(OtherBranch(link.id, own[-1], len(own), link.parent_run_id, _caller(link)))
    if len(turns) < len(links):
        times = list(accumulate((link.created_at for link in chain), max))
        for job in reversed([link for link in links if link.id not in turns]):
            run_ids.insert(bisect_right(times, job.created_at), job.id)
    return Branch(run_ids, others)


def _caller(link: TreeLink) -> str | None:
    return link.caller_run_id if link.trigger == Trigger.IMPORT else None
