"""Server-sent events. They carry no data: each tells the page to fetch itself again, as its polling does."""

from collections.abc import AsyncIterator

import anyio
from starlette.responses import Response, StreamingResponse

from turnlog.model.errors import TurnlogError

from ..rendering import HEADERS
from ..request import ConsoleRequest

BEAT_SECONDS = 10
"""The longest silence. console.js takes a longer one for a tunnel that buffers, and polls."""
_GAP_SECONDS = 0.4
_LOOK_SECONDS = 1


async def events(request: ConsoleRequest) -> Response:
    headers = HEADERS | {"Cache-Control": "no-store, no-transform", "X-Accel-Buffering": "no"}
    if request.http.method == "HEAD":
        return Response(headers=headers, media_type="text/event-stream")
    return StreamingResponse(_changes(request), headers=headers, media_type="text/event-stream")


async def _changes(request: ConsoleRequest) -> AsyncIterator[str]:
    """An event for each change of the run that `run` names, or of any. It ends at a logout or a shutdown."""
    web, run_id = request.web, request.query("run")
    with web.runtime.signals.subscribe(*([run_id] if run_id else [])) as changes:
        while not web.stopping.is_set() and await _logged_in(request):
            yield "data: changed\n\n"
            await anyio.sleep(_GAP_SECONDS)
            for _ in range(BEAT_SECONDS // _LOOK_SECONDS):
                if web.stopping.is_set() or await changes.wait(_LOOK_SECONDS):
                    break


async def _logged_in(request: ConsoleRequest) -> bool:
    try:
        return await request.web.owner.login_of(request.http) is not None
    except TurnlogError:  # the page polls until the store is back
        return False
