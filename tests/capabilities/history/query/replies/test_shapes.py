"""What mypy cannot check about replies: keys in templates, and keys that are only asked for with `get` or `in`."""

import ast
import re
from pathlib import Path
from typing import is_typeddict

import turnlog
from turnlog.capabilities.history.query.replies import shapes
from turnlog.capabilities.subagents.operations import reading

ROOT = Path(turnlog.__file__).parent
SHAPES = [shape for module in (shapes, reading) for shape in vars(module).values() if is_typeddict(shape)]
KEYS = {key for shape in SHAPES for key in shape.__annotations__}
READERS = ("cli/agents/*.py", "cli/history/*.py", "cli/output/*.py", "server/console/*.py", "server/tools/tasks.py")
NO_REPLY = re.compile(r"\.(form|given|environ|headers|cookies|attrs|query_params)$|^(form|given|filters|sections)$")


def asked_keys(path):
    """Each `KEY` of `subject.get("KEY")` and `"KEY" in subject`."""
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Call(ast.Attribute(subject, "get"), [ast.Constant(str(key)), *_]) | ast.Compare(
                ast.Constant(str(key)), [ast.In() | ast.NotIn()], [subject]
            ) if key.isidentifier() and not NO_REPLY.search(ast.unparse(subject)):
                yield key


def test_code_asks_only_for_keys_that_a_reply_can_have():
    asked = {key for pattern in READERS for path in ROOT.glob(pattern) for key in asked_keys(path)}
    assert len(asked) > 40 and not asked - KEYS


def test_templates_read_only_keys_that_a_reply_can_have():
    """A `detail` holds records, which are no replies."""
    views = "run|session|call|ask|receipt|usage|described|error|worktree|section"
    templates = "".join(path.read_text() for path in ROOT.glob("server/console/templates/*.html"))
    read = set(re.findall(rf"(?<!detail\.)\b(?:{views})\.(?!html)(?=(\w+))", templates))
    assert len(read) > 40 and not read - KEYS
