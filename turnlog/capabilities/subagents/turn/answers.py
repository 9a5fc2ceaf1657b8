"""What a judged answer means for its run: a `resultJson`, or a failure and perhaps a fix round."""

from dataclasses import replace
from hashlib import sha256

from turnlog.model.errors import Code, Failure
from turnlog.model.records import FixStop
from turnlog.model.states import RunStatus
from turnlog.model.turns import Turn
from turnlog.model.updates import RunEnd

from ..answers.schemas import Judgement
from .digest import as_data
from .fix_rounds import Fault

_SHOWN_PROBLEMS = 3
_REDACTED = "A secret, or a value that cannot be stored, was replaced in the answer before it was validated."


def answer_faults(judged: Judgement | None, end: RunEnd, turn: Turn) -> list[Fault]:
    if judged is None or not judged.problems:
        return []
    if judged.undecided:
        return [Fault("", FixStop.CHECK_ERROR)]
    if turn.rejected_answer == _digest(end):
        return [Fault("", FixStop.NO_CHANGE)]
    problems = as_data("\n".join(judged.problems))
    return [Fault(f"Your answer does not fit the JSON Schema:\n{problems}\nAnswer again. Do not redo the work.")]


def with_judgement(end: RunEnd, judged: Judgement | None) -> RunEnd:
    """A run that completes always has its `resultJson`. So an invalid answer fails its run, even if a round follows."""
    if judged is None:
        return end
    if judged.redacted:
        end = end.with_warning(_REDACTED)
    if judged.json_text is not None:
        return replace(end, result=judged.json_text, structured=True)
    wrong = "could not be validated by" if judged.undecided else "does not fit"
    message = f"The answer {wrong} `resultSchema`: {'; '.join(judged.problems[:_SHOWN_PROBLEMS])}. Its text is kept."
    if following := end.continuation:
        following = replace(following, turn=replace(following.turn, rejected_answer=_digest(end)))
    else:
        message += " Resume with a schema to ask again."
    return replace(end, status=RunStatus.FAILED, error=Failure(Code.PROVIDER_ERROR, message), continuation=following)


def _digest(end: RunEnd) -> str:
    return sha256((end.result or "").encode()).hexdigest()
