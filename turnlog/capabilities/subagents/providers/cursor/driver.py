"""One turn with `cursor-agent acp`."""

from collections.abc import Sequence

from turnlog.model.access import Access
from turnlog.model.dialects.fields import as_objects, first_text
from turnlog.model.events import COMPLETED, Event, Outcome
from turnlog.model.records import Ask, AskKind, Json

from .. import asks
from ..acp.driver import AcpDriver
from ..acp.options import MODE
from ..base import AskResponse, Launch
from ..common import not_enforced
from . import CURSOR
from .parser import CursorParser


class CursorDriver(AcpDriver):
    parser_type = CursorParser
    parser: CursorParser
    links_files = False

    def prepare(self) -> Launch:
        arguments = ["acp"] if self.spec.access is Access.READ else ["--trust", "acp"]
        return Launch(arguments, {"NO_OPEN_BROWSER": "1"})  # logged out, `authenticate` would open one

    async def configure(self) -> None:
        """`--mode` has no effect under ACP."""
        await super().configure()
        wanted = "ask" if self.spec.access is Access.READ else "agent"
        if (mode := self.options.get(MODE)) and wanted in mode.values:
            await self.choose(MODE, wanted)
        if self.spec.access is Access.READ and (MODE not in self.options or self.options[MODE].current != wanted):
            raise not_enforced(CURSOR.label, "no read-only mode")

    def update(self, update: Json) -> None:
        mode = first_text(update, "currentModeId") if update.get("sessionUpdate") == "current_mode_update" else "ask"
        if self.prompted and self.spec.access is Access.READ and mode != "ask":
            raise not_enforced(CURSOR.label, f"the mode {mode}")
        super().update(update)

    def answer(self, method: str, request_id: object, params: Json) -> None:
        if method == "cursor/create_plan":
            title = first_text(params, "name", "overview") or "Approve this plan?"
            self.put(request_id, Ask(kind=AskKind.PLAN, title=title, detail=first_text(params, "plan")), _plan_reply)
        elif method == "cursor/ask_question" and (questions := as_objects(params.get("questions"))):
            self.put(request_id, _question(questions), lambda response: _question_reply(questions, response))
        else:
            super().answer(method, request_id, params)

    def settle(self, outcome: Outcome) -> tuple[Sequence[Event], Outcome]:
        failure = self.parser.reported_failure() if outcome == COMPLETED else None
        return super().settle(Outcome.failed(failure) if failure else outcome)


def _plan_reply(response: AskResponse) -> Json:
    rejected = {"outcome": "rejected", "reason": response.message or asks.DENIED}
    return {"outcome": {"outcome": "accepted"} if response.allowed else rejected}


def _question(questions: list[Json]) -> Ask:
    return asks.questions([asks.Question(first_text(q, "prompt"), as_objects(q.get("options"))) for q in questions])


def _question_reply(questions: list[Json], response: AskResponse) -> Json:
    """Cursor takes only options, so other words reach the agent as the reason for skipping."""
    answers = [
        {"questionId": question.get("id"), "selectedOptionIds": [option.get("id")]}
        for question, words in zip(questions, asks.answers(response, len(questions)), strict=True)
        for option in as_objects(question.get("options"))
        if first_text(option, "label").casefold() == words.strip().casefold()
    ]
    if response.allowed and len(answers) == len(questions):
        return {"outcome": {"outcome": "answered", "answers": answers}}
    return {"outcome": {"outcome": "skipped", "reason": response.message or asks.NO_ANSWER}}
