"""The phrases of a message that depend on where it is shown.

A tool's caller, a person at a terminal and the console's owner have different means, so an error holds its message as
a sequence of phrases. Each phrase's own text is the tools' wording. The command line and the console word an `Advice`
or an `Argument` themselves, and show all other phrases as they are.
"""

from enum import StrEnum


class Argument(str):
    """The name of a tool's argument, for which the command line has a flag."""

    name: str

    def __new__(cls, name: str, quote: str = "`") -> "Argument":
        argument = super().__new__(cls, f"{quote}{name}{quote}")
        argument.name = name
        return argument


OPERATION_ID = Argument("operationId", quote="")
FORCE_IT = "force it (`force`, `--force`)"
"""For a job's refusal, which is stored as text, and so must read well on every surface."""


class Advice(StrEnum):
    at_a_terminal: str

    FIND_RUNS = "Call list to find runs.", "`turnlog runs` lists the runs."
    FIND_SESSIONS = "The operation `list` shows the sessions.", "`turnlog agents ls` shows the sessions."
    SEE_RUN = "For the run, call get with id", "For the run: turnlog show"
    FIND_FROM = "To find the right one, call get with id", "To find the right one: turnlog show"
    DESCRIBE = "`describe`", "`turnlog agents describe`"
    ADD_WORKSPACE = "Start turnlog with `--workspace DIR`", "Give a folder, as in `--workspace .`"
    REPEAT = "Repeat this call", "Repeat this command"
    UNDO = "To take this back, revert", "To take this back: turnlog agents revert"
    AGENTS_ONLY = (
        "Most of these are calls of recorded MCP servers. For delegated runs alone, pass trigger subagent.",
        "For delegated runs alone, add --trigger subagent.",
    )
    WHOLE_CURSOR = (
        "Send `nextCursor` exactly as it came, with the same `id`, `part` and `order`, or leave `cursor` out.",
        "Give --cursor as it was printed, with the same options.",
    )

    def __new__(cls, for_a_model: str, at_a_terminal: str) -> "Advice":
        advice = str.__new__(cls, for_a_model)
        advice._value_, advice.at_a_terminal = for_a_model, at_a_terminal
        return advice
