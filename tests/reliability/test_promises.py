import re


def test_each_test_that_the_docs_name_exists(request):
    root = request.config.rootpath
    named = set(re.findall(r"`(test_\w+)`", (root / "docs/internals/reliability.md").read_text()))
    sources = "".join(path.read_text() for path in root.glob("tests/**/test_*.py"))
    assert named
    assert named - set(re.findall(r"def (test_\w+)", sources)) == set()
