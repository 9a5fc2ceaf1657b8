"""What a run's tool calls prove, for its receipt."""

from collections import Counter, deque
from collections.abc import Iterable

from turnlog.model.records import CommandRun, Receipt, ToolCall, ToolKind
from turnlog.model.states import CallStatus

_LAST_COMMANDS = 5


def receipt_of(calls: Iterable[ToolCall], counts: Counter[CallStatus]) -> Receipt:
    """For the latest calls, oldest first, and the count of all by status. It says nothing of files."""
    ran = (call for call in calls if call.kind is ToolKind.EXECUTE and call.status is not CallStatus.DENIED)
    commands = deque(ran, maxlen=_LAST_COMMANDS)
    warnings = []
    if commands and (last := commands[-1]).status is CallStatus.FAILED:
        warnings.append(f"The last command failed{f' with exit code {last.exit_code}' if last.exit_code else ''}.")
    elif commands and commands[-1].status is not CallStatus.COMPLETED:
        warnings.append("The last command was not seen to finish.")
    if denied := counts[CallStatus.DENIED]:
        warnings.append("1 tool call was denied." if denied == 1 else f"{denied} tool calls were denied.")
    return Receipt(
        last_commands=tuple(CommandRun(call.title or call.name, call.exit_code) for call in commands),
        failed_calls=counts[CallStatus.FAILED],
        denied_calls=denied,
        warnings=tuple(warnings),
    )
