import json

from tests.server.console.owner import serving, visit
from tests.support import stores
from turnlog.model.records import Receipt, ToolKind, Usage


async def test_the_pages_show_who_wrote_a_line_its_commit_and_an_estimate(home):
    home.config["prices"] = {"gpt-5": {"input": 1, "output": 10}}
    line, path = "refund = never_less_than(minimum)", f"{home.shop}/app.py"
    (home.shop / "app.py").write_text(f"{line}\nby_hand = something_else()\n")
    edit = {"kind": ToolKind.EDIT, "title": path, "paths": ("app.py",), "arguments": json.dumps({"new_string": line})}
    fields = {"provider": "codex", "model": "gpt-5", "usage": Usage(1_000_000, 0, 100_000), "folder": str(home.shop)}
    async with serving(home) as server:
        end = {"receipt": Receipt(commits=("9f8e7d6",))}
        run = stores.add_run(server.store, at=server.store.now(), trigger="import", calls=[edit], end=end, **fields)
        assert (await visit(server, "/?path=app.py&line=1")).ids("run_") == [run.id]
        assert "a person may have" in (await visit(server, "/?path=app.py&line=2")).text
        shown = (await visit(server, f"/runs/{run.id}")).text
        assert "9f8e7d6" in shown and "Estimated cost$2.00" in shown and path not in shown
        usage = (await visit(server, "/usage")).text
        assert "$2.00" in usage and "The estimated cost is for 1 of those" in usage
