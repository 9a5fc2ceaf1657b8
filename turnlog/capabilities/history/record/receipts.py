"""What a run's tool calls prove, for its receipt."""

from collections import Counter, deque
from collections.abc import Collection, Iterable

from turnlog.model.records import CommandRun, Interaction, Receipt, ToolCall, ToolKind
from turnlog.model.states import CallStatus, InteractionStatus

_LAST_COMMANDS = 5


def unapproved_calls(requests: Iterable[Interaction]) -> set[str]:
    """The calls whose latest request, of these given oldest first, was not allowed."""
    latest = {each.call_id: each.status for each in requests if each.call_id}
    return {call_id for call_id, status in latest.items() if status is not InteractionStatus.ACCEPTED}


def receipt_of(calls: Iterable[ToolCall], counts: Counter[CallStatus], unapproved: Collection[str] = ()) -> Receipt:
    """For the latest calls, oldest first, and the count of all by status. It says nothing of files."""
    commands: deque[ToolCall] = deque(maxlen=_LAST_COMMANDS)
    never_ran = 0
    for call in calls:
        if call.kind is not ToolKind.EXECUTE or call.status is CallStatus.DENIED:
            continue
        if call.id in unapproved and call.status is not CallStatus.COMPLETED and call.exit_code is None:
            never_ran += 1
        else:
            commands.append(call)
    warnings = []
    if commands and (last := commands[-1]).status is CallStatus.FAILED:
        warnings.append(f"The last command failed{f' with exit code {last.exit_code}' if last.exit_code else ''}.")
    elif commands and commands[-1].status is not CallStatus.COMPLETED:
        warnings.append("The last command was not seen to finish.")
    if never_ran:
        these = "1 command was" if never_ran == 1 else f"{never_ran} commands were"
        warnings.append(f"{these} never approved, and did not run.")
    if denied := counts[CallStatus.DENIED]:
        warnings.append("1 tool call was denied." if denied == 1 else f"{denied} tool calls were denied.")
    return Receipt(
        last_commands=tuple(CommandRun(call.title or call.name, call.exit_code) for call in commands),
        failed_calls=counts[CallStatus.FAILED],
        denied_calls=denied,
        warnings=tuple(warnings),
    )
