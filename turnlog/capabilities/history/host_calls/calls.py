"""Turns one call of a server's tool into a run: its arguments, its elicitations and how it ended."""

import traceback
from collections.abc import Hashable

from turnlog.model.access import Caller
from turnlog.model.errors import Failure
from turnlog.model.events import CANCELLED, COMPLETED, Answered, Called, Logged, Outcome
from turnlog.model.records import Trigger
from turnlog.model.states import CallStatus

from ..embedded import Embedded
from ..open_run import OpenInteraction, OpenRun, Reply
from .messages import Fields, failure_in, failure_of_error, fields_of, text_of
from .methods import ELICIT
from .paused import PausedCalls

_REPLIES: dict[str, Reply] = {"accept": "accepted", "decline": "declined", "cancel": "cancelled"}
_TITLE_SOURCE_CHARS = 200
_OWN_CALL = "own"


def begin_call(
    history: Embedded, paused: "PausedCalls[HostCall]", caller: Caller, params: Fields, **server: str | None
) -> "HostCall | None":
    """The call that a `tools/call` request begins or goes on with. `None` if it names no tool, or finds no room.

    `server` gives the run's `server` and `server_id`.
    """
    if not isinstance(params.get("name"), str):
        return None
    if call := paused.take(caller, params):
        call.go_on(params)
        return call
    return HostCall(history, paused, caller, params, **server) if history.has_room() else None


class HostCall:
    """A run with one tool call of the same name. The tool may add more through `History.current`.

    Apart from `stderr`, it keeps only what the client is told, since the client can read its history.
    """

    def __init__(
        self, history: Embedded, paused: "PausedCalls[HostCall]", caller: Caller, params: Fields, **server: str | None
    ) -> None:
        self.crash: BaseException | None = None
        """What the tool raised. If the call fails, its traceback becomes the run's `stderr`."""
        redactor = history.redactor
        self._paused, self._caller, self._params = paused, caller, params
        self._client = redactor.label(caller.client)
        self._questions: dict[Hashable, OpenInteraction] = {}
        name, arguments = redactor.label(params["name"]), params.get("arguments") or {}
        prompt = redactor.json(arguments)
        run_id, self._sink = history.begin_run(
            caller.owner,
            prompt,
            trigger=Trigger.TOOL.value,
            name=name,
            title=f"{name} {prompt[:_TITLE_SOURCE_CHARS]}" if arguments else name,
            client=self._client,
            client_id=redactor.label(caller.client_id),
            conversation_id=redactor.label(caller.conversation_id),
            caller_run_id=caller.run_id,
            **server,
        )
        self._sink.feed(Called(key=_OWN_CALL, name=params["name"], arguments=arguments))
        self.run = OpenRun(run_id, self._sink)

    @property
    def waiting(self) -> bool:
        return bool(self._questions)

    def ask(self, key: Hashable, params: Fields) -> None:
        """`params` are those of an elicitation."""
        detail = params.get("url") or params.get("requestedSchema")
        self._questions[key] = self.run.ask(str(params.get("message", "")), detail=detail)

    def answer(self, key: Hashable, result: Fields) -> None:
        self.drop(key, _REPLIES.get(str(result.get("action")), "failed"), result.get("content"), by=self._client)

    def drop(self, key: Hashable, status: Reply, message: object = None, *, by: str | None = None) -> None:
        if question := self._questions.pop(key, None):
            question.answer(status, message, by=by)

    def go_on(self, params: Fields) -> None:
        """The client has called again."""
        responses = fields_of(params.get("inputResponses"))
        for key in list(self._questions):
            if response := responses.get(str(key)):
                self.answer(key, fields_of(response))
            else:
                self.drop(key, "cancelled")

    def name_server(self, name: str) -> None:
        self._sink.feed(server=self._sink.redactor.label(name))

    def log(self, stderr: str) -> None:
        if self._sink.has_room():
            self._sink.feed(Logged(stderr, stderr=True))

    def returned(self, result: Fields) -> None:
        if result.get("resultType") == "input_required":
            self._pause(result)
            return
        text = text_of(result, self._sink.redactor)
        if result.get("isError") is True:
            self.failed(failure_in(text or ""))
            return
        answer = () if text is None else (Answered(text),)
        self._sink.feed(Called(key=_OWN_CALL, status=CallStatus.COMPLETED, result=text), *answer)
        self._end(COMPLETED)

    def refused(self, error: Fields) -> None:
        """The reply was a JSON-RPC error."""
        self.failed(failure_of_error(error))

    def failed(self, failure: Failure) -> None:
        if self.crash:
            self.log("".join(traceback.format_exception(self.crash)))
        self._sink.feed(Called(key=_OWN_CALL, status=CallStatus.FAILED, result=failure.message))
        self._end(Outcome.failed(failure))

    def cancelled(self) -> None:
        self._sink.feed(Called(key=_OWN_CALL, status=CallStatus.CANCELLED))
        self._end(CANCELLED)

    def abandon(self) -> None:
        """Its client never came back with the answers."""
        for key in list(self._questions):
            self.drop(key, "cancelled", by="timeout")
        self.cancelled()

    def _pause(self, result: Fields) -> None:
        for key, request in fields_of(result.get("inputRequests")).items():
            if fields_of(request).get("method") == ELICIT:
                self.ask(key, fields_of(request.get("params")))
        self._paused.keep(self, self._caller, self._params, result.get("requestState"), self._sink.clock())

    def _end(self, outcome: Outcome) -> None:
        self.run.result = None  # the reply is the result, whatever the tool has set
        self.run.end(outcome)
