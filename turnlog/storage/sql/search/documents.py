"""What the search index holds: a document for each tool call, and one for each run with its calls' words too.

Besides words, a document has tags: tokens that nobody can type, which stand for its paths and for the values of
its filters, alone and in pairs. So `path`, and a query with filters, are answered by the index alone, and two common
values that seldom meet cost no more than a rare one. Documents are stored format: a change needs a migration.

A run that is live, or too big for one document, is `loose`. Its own texts and files are then indexed alone,
under `~key`, and each of a query's terms is looked for there and in its calls' documents.
"""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from itertools import combinations
from operator import attrgetter

from turnlog.model import search
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.calls.commits import SHORTEST_COMMIT
from turnlog.model.records import Part, Run, ToolCall

from ..lookups import StoredCall, receipt_of
from ..payloads import Payload
from ..rows import label
from ..tables.history import CALL_FACETS, CALL_LINKS, ERROR, RUN_FACETS, RUN_LINKS

_TAG = "\ue001"
_DEEPEST_PATH = 64
OWN_PARTS = (Part.PROMPT, Part.RESULT, Part.WORDS, ERROR)
"""What `search.own_texts` takes. The last two have no text while a run is live, nor before its backfill."""

_facets_of, _links_of, _call_links_of = attrgetter(*RUN_FACETS), attrgetter(*RUN_LINKS), attrgetter(*CALL_LINKS)


@lru_cache(maxsize=4096)
def tag(owner: str, column: str, value: object) -> str:
    named = f"{len(owner)}:{owner}{column}={value}".encode(errors="surrogatepass")
    return _TAG + hashlib.blake2b(named, digest_size=9).hexdigest()


def pair_tag(owner: str, one: tuple[str, object], other: tuple[str, object]) -> str:
    """For two columns, each with its value, in either order."""
    (first, first_value), (second, second_value) = sorted((one, other))
    return tag(owner, f"{first}&{second}", f"{first_value}\0{second_value}")


def commit_tag(owner: str, commit: str) -> str:
    """The same for every abbreviation of a hash, and so for a few other commits too."""
    return tag(owner, "commit", commit[:SHORTEST_COMMIT])


def path_tags(owner: str, paths: Iterable[str]) -> str:
    """For each path, and for each folder above it."""
    return " ".join([_path_tags(owner, path) for path in paths])


@lru_cache(maxsize=512)
def _path_tags(owner: str, path: str) -> str:
    names = path.split("/", _DEEPEST_PATH)
    folders = ("/".join(names[:depth]) for depth in range(1, len(names)))
    return " ".join(tag(owner, "path", each) for each in (path, *folders))


def call_content(owner: str, stored: StoredCall) -> str:
    """The words and paths of a call, which both its own document and its run's hold."""
    words, paths = search.document(stored.texts()), stored.call.paths
    return f"{words} {path_tags(owner, paths)}" if paths else words


def own_content(owner: str, run_parts: dict[str, Payload]) -> str:
    """A run's document without its calls, and the whole of a loose one's."""
    texts = (run_parts[part].text if part in run_parts else None for part in OWN_PARTS)
    words, receipt = search.document(search.own_texts(*texts)), receipt_of(run_parts)
    if receipt and receipt.commits:
        words = " ".join([words, *(commit_tag(owner, commit) for commit in receipt.commits)])
    if not (receipt and receipt.files):
        return words
    paths = (path for file in receipt.files for path in (file.path, file.old_path) if path)
    return f"{words} {path_tags(owner, paths)}"


def run_document(owner: str, run: Run, run_parts: dict[str, Payload], call_contents: Iterable[str]) -> str:
    tags = f"{_facet_tags(owner, RUN_FACETS, _facets_of(run))} {_link_tags(owner, RUN_LINKS, _links_of(run))}"
    return f" {search.BARRIER} ".join((tags + _owner_tag(owner), own_content(owner, run_parts), *call_contents))


def call_document(owner: str, run: Run, call: ToolCall, content: str) -> str:
    facets = _facet_tags(owner, CALL_FACETS, (call.name, call.kind, call.status))
    links = _link_tags(owner, ("run_id", *CALL_LINKS), (run.id, *_call_links_of(run)))
    return f"{content} {facets} {links}{_owner_tag(owner)}"


@lru_cache(maxsize=1024)
def _facet_tags(owner: str, columns: tuple[str, ...], values: tuple[str | bool | None, ...]) -> str:
    given = ((name, each) for name, each in zip(columns, values, strict=True) if each is not None)
    held = [(name, label(each) if isinstance(each, str) else int(each)) for name, each in given]
    return " ".join([*(tag(owner, *each) for each in held), *(pair_tag(owner, *two) for two in combinations(held, 2))])


@lru_cache(maxsize=64)
def _link_tags(owner: str, columns: tuple[str, ...], ids: tuple[str | None, ...]) -> str:
    return " ".join([tag(owner, name, label(each)) for name, each in zip(columns, ids, strict=True) if each])


def _owner_tag(owner: str) -> str:
    return "" if owner == LOCAL_OWNER else " " + tag(owner, "owner", "")
