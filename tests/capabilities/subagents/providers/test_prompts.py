from pathlib import Path

import pytest

from turnlog.capabilities.subagents.providers.base import AttachedFile
from turnlog.capabilities.subagents.providers.common import with_files


@pytest.mark.parametrize("prompt", ["Fix it", "An earlier turn.\n\nTask:\nFix it"])
def test_attached_files_are_named_before_the_task(prompt):
    text = with_files(prompt, [AttachedFile("a.txt", "text/plain", Path("/files/a.txt"))])
    told, task = text.split("\n\nTask:\n")
    assert ("/files/a.txt" in told, task) == (True, "Fix it")
