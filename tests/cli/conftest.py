import json
import os
from contextlib import closing

import pytest
from click.testing import CliRunner

from turnlog.cli import main
from turnlog.cli.agents import prompts
from turnlog.storage.open import open_store


class Shell:
    """Runs `turnlog ...` in this process, in the scratch home, with no terminal."""

    def __init__(self, home):
        self._home = home

    def __call__(self, *words, code=0, stdin=None):
        self._home.save()
        environment = dict.fromkeys(os.environ) | self._home.environment
        result = CliRunner().invoke(main, list(map(str, words)), input=stdin, env=environment, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def turn(self, prompt, *words, who="standin", **options):
        """The run of one turn."""
        return self.json("agents", "run", who, prompt, *words, **options)["run"]


@pytest.fixture
def turnlog(home, monkeypatch):
    monkeypatch.chdir(home.root)
    monkeypatch.setattr(prompts, "_DESCRIPTORS", ())  # the terminal of whoever runs the tests
    return Shell(home)


@pytest.fixture
def store(home):
    home.save()
    with closing(open_store(home.settings().store_url)) as opened:
        yield opened
