"""Nothing that a release offered is gone. Additions and new wording pass."""

import re

import pytest

from . import printed, replies, surface
from .releases import VERSIONS, load


def assert_kept(name, current):
    assert VERSIONS
    for version in VERSIONS:
        broken = surface.breaks(load(version, name), current)
        assert not broken, "\n".join([f"This breaks programs that were written against {version}:", *broken])


async def test_the_servers_tools_and_their_replies(home):
    assert_kept("server", await replies.of_server(home))


async def test_the_plugins_tools_and_their_replies():
    assert_kept("plugin", await replies.of_plugin("memory://"))


def test_commands_arguments_and_flags():
    assert_kept("commands", surface.commands())


def test_what_commands_print_as_json(tmp_path):
    assert_kept("printed", printed.of_commands(tmp_path))


def test_settings_and_variables(tmp_path):
    assert_kept("settings", surface.settings(tmp_path))


async def test_routes(tmp_path):
    assert_kept("routes", await surface.routes(tmp_path))


def test_python_names_and_signatures():
    items = (re.fullmatch(r"python (\S+:\w+)", item) for version in VERSIONS for item in load(version, "python"))
    assert_kept("python", surface.python(item[1] for item in items if item))


@pytest.mark.parametrize(
    ("old", "breaking", "harmless"),
    [
        ({}, None, {"type": "string"}),
        ({"type": "string"}, {"type": "array"}, {"type": "string"}),
        ({"default": 1}, {}, {"default": 1}),
        ({"enum": ["a", "b"]}, {"enum": ["a"]}, {"enum": ["c", "b", "a"]}),
        ({}, {"enum": ["a"]}, {}),
        ({"required": ["a"]}, {"required": ["a", "b"]}, {}),
        ({}, {"required": ["a"]}, {}),
        ({"minimum": 1}, {"minimum": 2}, {"minimum": 0}),
        ({"maximum": 9}, {"maximum": 8}, {"maximum": 10}),
        ({"abstract": ["a", "b"]}, {"abstract": ["a", "b", "c"]}, {"abstract": ["a"]}),
        ({"positional": ["a", "b"]}, {"positional": ["a", "c", "b"]}, {"positional": ["a", "b", "c"]}),
        ({"fields": ["a", "b"]}, {"fields": ["a"]}, {"fields": ["c", "a", "b"]}),
    ],
)
def test_what_counts_as_a_break(old, breaking, harmless):
    assert len(surface.breaks({"item": old}, {"item": breaking})) == 1
    assert surface.breaks({"item": old}, {"item": harmless, "added": {}}) == []
