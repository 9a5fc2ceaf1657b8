"""Looking for secrets in commits, with the rules that redact history."""

from collections.abc import Collection, Iterator, Sequence

from turnlog.capabilities.history.redaction.redactor import Redactor, storable
from turnlog.model.limits import KIB, MIB

from ..git.runner import Git

_SECONDS = 1800
_OVERLAP = 16 * KIB
_PATCHES = ("-r", "--root", "--cc", "-p", "-U0", "--text", "--no-renames", "--no-ext-diff", "--no-textconv")


def _as_stdin(commits: Sequence[str]) -> bytes:
    return "".join(f"{commit}\n" for commit in commits).encode()


def messages(git: Git, commits: Sequence[str]) -> dict[str, str]:
    if not commits:
        return {}
    asked = ("rev-list", "--no-walk=unsorted", "--encoding=UTF-8", "--format=%B%x00", "--stdin")
    records = git.run(*asked, stdin=_as_stdin(commits)).decode(errors="replace").split("\0")[:-1]
    return dict(zip(commits, (record.lstrip().partition("\n")[2] for record in records), strict=True))


def _additions(git: Git, commits: Sequence[str]) -> Iterator[tuple[str, str, bytes]]:
    """Each commit's files with the lines that it adds to them, in pieces. A merge adds what no parent has."""
    commit, path, added, marks = "", "", bytearray(), b""
    with git.start("diff-tree", "--stdin", *_PATCHES, stdin=_as_stdin(commits), seconds=_SECONDS) as running:
        known = {f"{each}\n".encode() for each in commits}
        for line in running.output:
            if marks and line.startswith(marks):
                added += line[len(marks) :]
                if len(added) > MIB:
                    yield commit, path, bytes(added)
                    del added[:-_OVERLAP]
            elif line.startswith(b"@@"):
                marks = b"+" * (line.index(b" ") - 1)
            elif line.startswith(b"diff --") or line in known:
                yield commit, path, bytes(added)
                text, added, marks = line.decode(errors="replace").rstrip("\n"), bytearray(), b""
                if line in known:
                    commit, path = text, ""
                else:  # `diff --git a/NAME b/NAME`, or `diff --cc NAME`
                    _, kind, names = text.split(" ", 2)
                    path = names[len(names) // 2 + 1 :].replace("b/", "", 1) if kind == "--git" else names
        yield commit, path, bytes(added)
        running.reply().checked()


def find_secrets(
    git: Git, commits: Sequence[str], redactor: Redactor, private: Collection[str]
) -> list[tuple[str, str]]:
    """Each commit that has one, and where: a file's name, or `its message`. A `private` file is one as a whole."""

    def has_secret(text: str) -> bool:
        return bool(redactor.spans(storable(text).encode()))

    found = [(commit, "its message") for commit, message in messages(git, commits).items() if has_secret(message)]
    for commit, path, added in _additions(git, commits) if commits else ():
        if path in private or has_secret(path) or has_secret(added.decode(errors="replace")):
            found.append((commit, redactor.text(path)))
    return list(dict.fromkeys(found))
