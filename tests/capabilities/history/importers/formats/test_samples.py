"""Logs in the shapes that strangers' logs have, each with its right reading."""

import pytest

from tests.capabilities.history.importers.history import problems
from tests.capabilities.history.importers.logs import SAMPLES
from turnlog.model.records import Usage


@pytest.mark.parametrize(
    ("sample", "turns", "usage"),
    [
        (
            "claude-split-reply.jsonl",
            [("Why is checkout slow?\n\nOnly the payment step.", "It retries three times.", "completed")],
            [Usage(1000, 0, 50)],
        ),
        ("claude-one-message-id.jsonl", [("Run both checks", "Both pass.", "completed")], [Usage(300, 0, 30)]),
        ("claude-advisor.jsonl", [("Plan the refund change", "Two steps.", "completed")], [Usage(5200, 0, 720)]),
        (
            "claude-goal.jsonl",
            [("What is the rate?", "It is 1.", "completed"), ("/goal all tests pass", "They pass now.", "completed")],
            [Usage(100, 0, 10), Usage(200, 0, 20)],
        ),
        (
            "claude-typed-meanwhile.jsonl",
            [("Run the migration\n\nleave the staging database alone", "Understood.", "completed")],
            [Usage(200, 0, 20)],
        ),
        ("opencode-cut-turn.json", [("Run the tests", None, "cancelled")], [Usage(5000, 0, 100)]),
        ("opencode-own-command.json", [], []),
        ("copilot-totals.jsonl", [("What is the rate?", "It is 1.", "completed")], [Usage(9000, 4000, 30)]),
    ],
)
def test_turns_and_tokens(history, sample, turns, usage):
    assert problems(history.read(SAMPLES / sample)) == []
    assert (history.turns(), history.usage()) == (turns, usage)


def test_a_goal_has_its_own_calls(history):
    history.read(SAMPLES / "claude-goal.jsonl")

    assert [run.tool_call_count for run in history.runs()] == [0, 1]


def test_a_command_that_the_user_ran_in_copilot_is_no_part_of_the_turn(history):
    history.read(SAMPLES / "copilot-own-command.jsonl")

    assert (history.durations(), history.calls()) == ([1000], [])


def test_unknown_codex_events_are_reported_each_time(history):
    for _ in range(2):
        assert problems(history.read(SAMPLES / "codex-unknown-events.jsonl")) == [
            (3, "unknown event type 'entry_added'"),
            (None, "it has codex messages, but no turn that turnlog understands"),
        ]


def test_a_restamped_session_has_no_durations_and_no_branch(kept):
    kept.read(SAMPLES / "claude-restamped.jsonl")

    first, second = kept.runs()
    assert (kept.prompt(first.id), second.parent_run_id, kept.leaves()) == (None, first.id, ["Rename the column"])
    assert (kept.durations(), [row.call.duration_ms for row in kept.call_rows()]) == ([None, None], [None])


def test_what_hooks_wrote_is_no_prompt_and_what_they_blocked_has_failed(history):
    history.read(SAMPLES / "claude-hooks.jsonl")

    assert history.turns() == [
        ("Fix the build", "Fixed, and clean.", "completed"),
        ("Look for warnings", "None left.", "completed"),
        ("Ship it", "Shipped.", "completed"),
        ("Log in as root", None, "failed"),
    ]
    assert history.runs()[-1].error.message.endswith("No passwords.")
