"""A word has one meaning."""

import re
from collections import defaultdict


def test_no_two_classes_have_one_name(request):
    root = request.config.rootpath
    modules = defaultdict(list)
    for path in root.glob("turnlog/**/*.py"):
        for name in re.findall(r"^class (\w+)", path.read_text(), re.MULTILINE):
            modules[name].append(str(path.relative_to(root)))
    assert modules["Store"] == ["turnlog/storage/contract.py"]
    assert {name: paths for name, paths in modules.items() if len(paths) > 1} == {}
