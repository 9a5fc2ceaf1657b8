"""What drivers and parsers share: prompts with their attachments, diffs, notices, and recent call ids."""

import base64
import difflib
import json
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.events import Logged, Reported, Warned

from .base import AttachedFile, TurnSpec

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_COMPARED_LINES = 2000  # difflib is quadratic, and this runs on the event loop
_KNOWN_IDS = 30_000  # more than a recorder remembers, so that a key that is used again is new to it too


def images_of(spec: TurnSpec) -> list[AttachedFile]:
    """The attachments that a model can be shown."""
    return [file for file in spec.attachments if file.mime_type.lower() in _IMAGE_TYPES]


def encoded(file: AttachedFile) -> str:
    """Read the file, and return its bytes in base64."""
    return base64.b64encode(file.path.read_bytes()).decode()


def with_files(prompt: str, files: Iterable[AttachedFile]) -> str:
    """Where to read these files, and then the prompt, so that the user's words stay last."""
    lines = [f"- {json.dumps(file.name, ensure_ascii=False)} ({file.mime_type}): {file.path}" for file in files]
    task = prompt if "\n\nTask:\n" in prompt else f"Task:\n{prompt}"
    return "\n".join(["Attached files, which you can read at these paths:", *lines, "", task]) if lines else prompt


def prompt_text(spec: TurnSpec) -> str:
    """The prompt, naming each attachment that is not sent as an image."""
    images = images_of(spec)
    return with_files(spec.prompt, (file for file in spec.attachments if file not in images))


def instructions_file(spec: TurnSpec) -> Path | None:
    """Write the instructions to a file, since a command line is limited in length and anyone can read it."""
    if not spec.instructions:
        return None
    path = spec.scratch / "instructions.md"
    path.write_bytes(spec.instructions.encode(errors="replace"))
    return path


def retrying(cause: str, attempt: int | None = None, most: int | None = None) -> tuple[Reported, Logged]:
    """The events that show that the CLI is retrying a request to its model."""
    count = f" ({attempt} of {most})" if attempt and most else ""
    activity = f"retrying{count}: {' '.join(cause[:300].split()) or 'the model could not be reached'}"
    return Reported(activity=activity), Logged(f"[{activity}]\n")


def key_is_billed(label: str, name: str, file: Path) -> Warned:
    """For a key that came with the workspace. One that the owner set up is no news."""
    return Warned(f"{label} took an API key from {file} ({name}), so this turn is billed to that key.")


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([f"{last}\n\\ No newline at end of file\n"] if last else [])


def unified_diff(path: str, old: str | None, new: str | None) -> str:
    """A text of `None` stands for a file that does not exist."""
    before, after = _lines(old or ""), _lines(new or "")
    head = f"--- {'/dev/null' if old is None else path}\n+++ {'/dev/null' if new is None else path}\n"
    shared = min(len(before), len(after))
    start = next((i for i in range(shared) if before[i] != after[i]), shared)
    end = next((i for i in range(shared - start) if before[-1 - i] != after[-1 - i]), shared - start)
    if max(len(before), len(after)) <= _COMPARED_LINES:
        return head + "".join(list(difflib.unified_diff(before, after))[2:])
    removed, added = before[start : len(before) - end], after[start : len(after) - end]
    hunk = f"@@ -{start + bool(removed)},{len(removed)} +{start + bool(added)},{len(added)} @@\n"
    return head + "".join([hunk, *(f"-{line}" for line in removed), *(f"+{line}" for line in added)])


def as_json(value: object) -> str:
    """A tool's arguments, for a person to read."""
    return json.dumps(value, ensure_ascii=False, indent=2)


def not_enforced(label: str, found: str) -> TurnlogError:
    """The error for a CLI that reports other tools, or another mode, than it was asked for."""
    return TurnlogError(
        Code.UNSUPPORTED,
        f"{label} did not take the access level that was asked for: it reports {found}. The turn was refused. "
        "Check its settings and its `command` in config.toml, and run `turnlog doctor`.",
    )


def call_key(call_id: str, use: int) -> str:
    """The key of the nth call with an id. With it, news can reach that call after a later one has begun."""
    return call_id if use == 1 else f"{call_id}\0{use}"


def id_in(key: str) -> str:
    return key.partition("\0")[0]


class RecentIds:
    """The ids of a turn's latest tool calls. A turn may have any number, so the oldest are forgotten."""

    def __init__(self) -> None:
        self._uses: OrderedDict[str, int] = OrderedDict()

    def __contains__(self, call_id: str) -> bool:
        return call_id in self._uses

    def uses(self, call_id: str) -> int:
        return self._uses.get(call_id, 0)

    def latest(self, call_id: str) -> str:
        """The key of the last call with this id."""
        return call_key(call_id, self.uses(call_id))

    def add(self, call_id: str) -> str:
        """Count one more call with this id, and return its key."""
        self._uses[call_id] = self.uses(call_id) + 1
        self._uses.move_to_end(call_id)
        if len(self._uses) > _KNOWN_IDS:
            self._uses.popitem(last=False)
        return self.latest(call_id)
