"""The page that shows a file or a folder of a session."""

import json
import posixpath
from contextlib import suppress

from starlette.responses import Response

from turnlog.capabilities.subagents.operations.reading import GetFileArguments
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.folders import FOLDER
from turnlog.model.limits import MAX_REPLY_CHARS

from ..request import CONSOLE, ConsoleRequest


def _name(line: str) -> str:
    """A listing quotes an unusual name."""
    name = line.removesuffix("/")
    with suppress(ValueError):  # redaction may have taken a part of it
        return str(json.loads(name)) if name.startswith('"') else name
    return name


async def show(request: ConsoleRequest) -> Response:
    path = posixpath.normpath(request.http.query_params.get("path") or ".")
    asked = {"id": request.subject_id, "file": path, "cursor": request.query("cursor"), "maxChars": MAX_REPLY_CHARS}
    above = None if path == "." else posixpath.dirname(path) or "."
    try:
        shown = await request.web.runtime.file_reader.read(CONSOLE, GetFileArguments.parse(asked))
    except TurnlogError as error:
        if error.code is Code.NOT_FOUND and not above:
            raise
        request.refusal = error  # shown here, with the way back to its folder
        return await request.page("files.html", path=path, above=above)
    entries = None
    if shown.reply.get("mimeType") == FOLDER:
        lines = shown.reply["text"].splitlines()
        entries = [(line, posixpath.normpath(posixpath.join(path, _name(line)))) for line in lines]
    return await request.page(
        "files.html", path=path, above=above, entries=entries, image=shown.image, remark=shown.remark, **shown.reply
    )
