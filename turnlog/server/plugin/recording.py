"""Records the tool calls that pass through the SDK, whichever kind of server is built on it."""

import itertools
import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from mcp.server import OutgoingMiddleware
from mcp.server.context import CallNext, HandlerResult
from mcp.shared.exceptions import MCPError
from mcp.shared.jsonrpc_dispatcher import handler_exception_to_error_data
from pydantic import BaseModel

from turnlog.capabilities.history.host_calls.calls import HostCall, begin_call
from turnlog.capabilities.history.host_calls.messages import Fields, fields_of
from turnlog.capabilities.history.host_calls.methods import CALL, ELICIT
from turnlog.model.errors import Code, Failure
from turnlog.server.tools.base import Identify, Request

from .service import Service

logger = logging.getLogger(__name__)

Value = TypeVar("Value")


class Recording:
    def __init__(
        self, service: Service, identify: Identify, excluded: Callable[[str], object], tracebacks: bool
    ) -> None:
        self.service = service
        self.identify = identify
        self._tracebacks = tracebacks
        self.current: ContextVar[HostCall | None] = ContextVar("current_call", default=None)
        self._excluded = excluded

    async def around(self, request: Request, call_next: CallNext, server: str | None = None) -> HandlerResult:
        """A middleware. Whatever `call_next` returns or raises passes through as it is."""
        call = self._safely(self._begin, request, server) if request.method == CALL else None
        if not call:
            return await call_next(request)
        token = self.current.set(call)
        try:
            if request.session.can_send_request:
                result = await OutgoingMiddleware(self._elicitations(call))(request, call_next)
            else:
                result = await call_next(request)
        except BaseException as error:
            self._safely(self._raised, call, request, error)
            raise
        finally:
            self.current.reset(token)
        self._safely(lambda: call.returned(wire(result)))
        return result

    def crashed(self, error: BaseException) -> None:
        """Note what the current call's tool raised. Most servers turn that into a result before `around` sees it."""
        if self._tracebacks and (call := self.current.get()):
            call.crash = error

    def _begin(self, request: Request, server: str | None) -> HostCall | None:
        params = fields_of(request.params)
        if request.request_id is None or self._excluded(str(params.get("name"))):
            return None
        if not (opened := self.service.opened):
            self.service.losses.add(1, "its server's lifespan is not running")
            return None
        return begin_call(opened.history, opened.paused, self.identify(request), params, server=server)

    def _raised(self, call: HostCall, request: Request, error: BaseException) -> None:
        if not isinstance(error, Exception):
            call.cancelled()
            return
        if not isinstance(error, MCPError):
            self.crashed(error)
        if told := handler_exception_to_error_data(error):
            call.refused(wire(told))
        else:
            call.failed(Failure(Code.INTERNAL_ERROR, f"Error executing tool {fields_of(request.params)['name']}"))

    def _elicitations(self, call: HostCall) -> Callable[..., Any]:
        """Before protocol 2026-07-28 a server asks its client in the middle of a call."""
        keys = itertools.count()

        async def watch(message: Any, send: Callable[..., Any]) -> HandlerResult:
            if message.method != ELICIT:
                return await send(message)  # type: ignore[no-any-return]
            key = next(keys)
            self._safely(call.ask, key, message.params)
            try:
                response: HandlerResult = await send(message)
            except BaseException as error:
                self._safely(call.drop, key, "failed" if isinstance(error, Exception) else "cancelled")
                raise
            self._safely(lambda: call.answer(key, wire(response)))
            return response

        return watch

    def _safely(self, step: Callable[..., Value], *arguments: object) -> Value | None:
        """A failure to record never fails the host's tool."""
        try:
            return step(*arguments)
        except Exception as error:
            logger.debug("A call could not be recorded", exc_info=True)
            cause = error.__cause__ or error  # such as what an `owner` function raised
            self.service.losses.add(1, f"{type(cause).__name__}: {cause}")
            return None


def wire(value: HandlerResult, *, exclude_unset: bool = False) -> Fields:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True, exclude_unset=exclude_unset)
    return fields_of(value)
