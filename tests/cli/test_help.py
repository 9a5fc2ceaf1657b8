"""Help, completion, and what each kind of command may import."""

import re
import shlex
import subprocess
import sys
from typing import get_args

import click
import pytest

from scripts.docgen.commands import walk
from tests.support.stores import add_run
from turnlog.capabilities.history.query.arguments import GetArguments
from turnlog.cli import main
from turnlog.cli.history import show
from turnlog.model.access import LOCAL_OWNER


def check_example(command, words):
    """Its commands and options exist, and each has its values. Nothing is run."""
    context = click.Context(command, **main.context_settings)
    context.allow_interspersed_args = not isinstance(command, click.Group)
    given, rest, _ = command.make_parser(context).parse_args(list(words))
    for parameter in command.params:
        value = given.get(parameter.name)
        assert not parameter.required or isinstance(value, str | tuple | list), parameter.name
        if isinstance(parameter.type, click.Choice) and isinstance(value, str):
            parameter.type.convert(value, parameter, context)
    if rest:
        check_example(command.get_command(context, rest[0]), rest[1:])


@pytest.mark.parametrize("path", [context.command_path for context in walk()])
def test_each_help_has_an_example_that_parses(turnlog, path):
    examples = re.split(r"Examples?:", turnlog(*path.split()[1:], "--help").stdout)[1].partition("\n\n")[0]
    assert path in examples
    for example in re.findall(r"(?:^\s*|[|(] ?)turnlog ([^|>#)\n]*)", examples, re.MULTILINE):
        check_example(main, shlex.split(example))


def test_a_misspelt_command_gets_the_nearest(turnlog):
    assert "'runs'" in turnlog("rnus", code=2).stderr


def test_the_parts_are_the_tools_own():
    """They are spelt out in the command's module, which must not import what holds them."""
    assert get_args(get_args(GetArguments.model_fields["part"].annotation)[0]) == show.PARTS


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        ("--help", r"turnlog\.(?!cli$)|pydantic|sqlalchemy|rich|anyio"),
        ("agents run --help", r"turnlog\.(server|storage|capabilities)|pydantic|sqlalchemy|rich|anyio"),
        ("runs --help", r"turnlog\.(server|storage|capabilities|model\.records)|pydantic|sqlalchemy|rich|anyio"),
        (
            "runs",
            r"mcp|alembic|authlib|starlette|psutil|yaml|rich|turnlog\.auth"
            r"|.*\.subagents\.(?!machines$|machines\.location)",
        ),
    ],
)
def test_a_command_imports_only_what_it_needs(home, store, words, unwanted):
    add_run(store, owner=LOCAL_OWNER)
    program = "import sys, turnlog.cli as c; c.main(standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", program, *words.split()], env=home.environment, capture_output=True)
    modules = done.stderr.decode().split()
    assert "click" in modules and not [name for name in modules if re.match(unwanted, name)]


def test_a_command_leaves_its_memory_to_the_system_as_it_exits(home):
    program = "import atexit, gc, turnlog.cli as c; atexit.register(lambda: print(gc.get_freeze_count())); c.main()"
    done = subprocess.run([sys.executable, "-c", program, "runs"], env=home.environment, capture_output=True)
    assert int(done.stdout) > 10_000


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_its_script(turnlog, shell):
    assert f"_TURNLOG_COMPLETE={shell}_complete" in turnlog("completion", shell).stdout


def test_commands_names_and_ids_are_completed(home, store, turnlog):
    run = add_run(store, owner=LOCAL_OWNER, title="Fix\x1b[2J\nit")

    def offered(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        home.environment |= words | {"_TURNLOG_COMPLETE": "zsh_complete"}
        lines = turnlog().stdout.splitlines()
        return dict(zip(lines[1::3], lines[2::3], strict=True))

    assert list(offered("turnlog ag")) == ["agents"]
    assert list(offered("turnlog agents re")) == ["respond", "revert"]
    assert list(offered("turnlog agents run st")) == ["standin"]
    assert list(offered("turnlog runs --workspace ")) == ["shop"]
    assert offered("turnlog show r") == {f"run_{run.id[-8:]}": r"Fix\x1b[2J it"}
    home.config["port"] = "wrong"
    assert offered("turnlog show r") == {}
