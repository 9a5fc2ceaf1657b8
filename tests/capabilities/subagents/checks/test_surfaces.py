"""A verdict at the command line and in `notify`."""

import json
import re


def test_a_command_exits_with_the_last_verdict_and_notify_tells_only_that(home):
    home.config["notify"] = ["sh", "-c", f"cat >> {home.root}/told"]
    task = "SAY All tests pass\nROUND 1 RUN echo 42 > answer"
    caught = home.command("agents", "run", "standin", task, "--isolation", "worktree")
    assert (caught.returncode, caught.stdout) == (1, "All tests pass\n") and "verdict failed" in caught.stderr
    assert "agents apply" not in caught.stderr  # which would be refused
    assert caught.stderr.splitlines().count("answer is 0") == 1 and "  answer is 0" not in caught.stderr
    assert "  answer is 0" in home.command("show", re.search(r"run_\w+", caught.stderr)[0]).stdout
    assert home.command("agents", "run", "standin", task, "--fix-rounds", 1).returncode == 0
    told = [json.loads(line) for line in (home.root / "told").read_text().splitlines()]
    assert [(each["event"], each["run"]["verdict"]) for each in told] == [("ended", "failed"), ("ended", "passed")]
    assert re.findall(r"completed\t(\w+)", home.command("runs", "--verdict", "failed").stdout) == ["failed"] * 2
    assert re.findall(r"completed\t(\w+)", home.command("agents", "ls").stdout) == ["passed", "failed"]
    transcript = home.command("export", told[0]["session"]["id"], "--format", "markdown").stdout
    assert "- Verdict: failed\n" in transcript and "- Check `tests`: failed\n" in transcript
