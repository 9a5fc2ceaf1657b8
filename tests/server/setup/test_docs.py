import re
import runpy

import pytest

from tests.support.agents import ROOT
from turnlog.model.errors import Code

MAKE_DOCS = runpy.run_path(str(ROOT / "scripts/make-docs"))


def test_the_generated_blocks_are_up_to_date(capsys):
    assert MAKE_DOCS["main"](check=True) == 0, capsys.readouterr().out


def test_every_generator_has_a_block():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/**/*.md"))
    assert set(MAKE_DOCS["START"].findall(pages)) == {path.stem for path in ROOT.glob("scripts/docgen/*.py")}


def test_a_block_is_replaced_and_the_text_around_it_stays():
    fresh = MAKE_DOCS["regenerated"]("before\n<!-- generated: settings -->\nstale\n<!-- end generated -->\nafter\n")
    assert re.fullmatch(r"before\n<!-- generated: settings -->\n###.*`max_running`.*-->\nafter\n", fresh, re.DOTALL)
    assert "stale" not in fresh
    with pytest.raises(ValueError, match="end generated"):
        MAKE_DOCS["regenerated"]("<!-- generated: settings -->\nthe rest of the page\n")


def test_every_error_code_is_explained():
    page = (ROOT / "docs/reference/tools.md").read_text()
    assert [code for code in Code if f"| `{code}` |" not in page] == []
