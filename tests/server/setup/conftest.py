import os

import pytest
from click.testing import CliRunner

from turnlog.cli import main


class Shell:
    """A new user's shell in this process. Its PATH holds only `bin`, so no real CLI or service manager is found."""

    def __init__(self, root, monkeypatch):
        self.root, self.home, self.bin, self.set = root, root / "home", root / "bin", monkeypatch.setenv
        self.config = self.home / "turnlog/config.toml"
        self.bin.mkdir()
        self.config.parent.mkdir(mode=0o700, parents=True)
        for name in [name for name in os.environ if not name.startswith("PYTEST")]:
            monkeypatch.delenv(name)
        for name, value in {"HOME": self.home, "PATH": self.bin, "TURNLOG_HOME": self.config.parent}.items():
            self.set(name, str(value))
        monkeypatch.chdir(self.home)

    def program(self, name, script, interpreter="/bin/sh"):
        path = self.bin / name
        path.write_text(f"#!{interpreter}\n{script}\n")
        path.chmod(0o755)
        return path

    def repository(self, name):
        (self.home / name / ".git").mkdir(parents=True)
        return self.home / name

    def run(self, *arguments, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result


@pytest.fixture
def shell(tmp_path, monkeypatch):
    return Shell(tmp_path, monkeypatch)
