"""The stylesheet and the script. Their addresses carry a digest, so a browser fetches each once."""

from starlette.responses import Response

from turnlog.model.errors import Code, TurnlogError

from .rendering import HEADERS, asset
from .visit import Visit

_TYPES = {"console.css": "text/css", "console.js": "text/javascript"}


async def serve(visit: Visit) -> Response:
    if (name := visit.request.path_params["name"]) not in _TYPES:
        raise TurnlogError(Code.NOT_FOUND, "There is no such file.")
    headers = HEADERS | {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(asset(name), headers=headers, media_type=_TYPES[name])
