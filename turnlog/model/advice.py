"""Advice that reads one way for a model that calls tools, and another for a person at a terminal.

A message holds the constant, which is the tool's wording. The command line swaps exactly these.
"""

from enum import StrEnum


class Advice(StrEnum):
    at_a_terminal: str

    FIND_RUNS = "Call list to find runs.", "`turnlog runs` lists the runs."
    FIND_SESSIONS = "The operation `list` shows the sessions.", "`turnlog agents ls` shows the sessions."
    SEE_RUN = "For the run, call get with id", "For the run: turnlog show"
    DESCRIBE = "`describe`", "`turnlog agents describe`"
    ADD_WORKSPACE = "Start turnlog with `--workspace DIR`", "Give a folder, as in `--workspace .`"
    REPEAT = "Repeat this call", "Repeat this command"
    UNDO = "To take this back, revert", "To take this back: turnlog agents revert"
    WHOLE_CURSOR = (
        "Send `nextCursor` exactly as it came, with the same `id`, `part` and `order`, or leave `cursor` out.",
        "Give --cursor as it was printed, with the same options.",
    )

    def __new__(cls, for_a_model: str, at_a_terminal: str) -> "Advice":
        advice = str.__new__(cls, for_a_model)
        advice._value_, advice.at_a_terminal = for_a_model, at_a_terminal
        return advice
