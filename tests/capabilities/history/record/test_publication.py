"""What an interrupted run tells its caller to do."""

from tests.support.stores import a_run
from turnlog.capabilities.history.record.publication import interruption


def test_an_unsent_fix_round_is_resumed_since_sending_its_task_again_would_repeat_work():
    asked = interruption(a_run(session_id="ses_1"), "It stopped")
    added = interruption(a_run(session_id="ses_1", continues_run_id="run_1"), "It stopped")
    assert (asked.retryable, "Send it again" in asked.message) == (True, True)
    assert (added.retryable, "Resume the session" in added.message) == (False, True)
