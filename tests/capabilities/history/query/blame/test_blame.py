"""Who wrote a line, from stored diffs and from the edit calls of imported runs."""

import difflib
import json
import os
from dataclasses import replace
from itertools import count

import pytest

from tests.capabilities.history.asking import TESTER, refused
from tests.capabilities.history.importers.history import History
from tests.capabilities.history.importers.logs import Pi
from tests.support import stores
from tests.support.stores import OWNER, T0
from turnlog.capabilities.history.query.arguments import ListArguments
from turnlog.capabilities.history.query.blame import works
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Scope
from turnlog.model.records import Change, FileChange, Part, Receipt, ToolKind
from turnlog.model.states import CallStatus
from turnlog.model.updates import Append
from turnlog.storage.memory import MemoryStore

TOP, MIDDLE, BOTTOM = (
    "def refund_of(order, tax):",
    "    total = order.paid - order.fees",
    "    return rounded(total, tax)",
)
NEW = "    total = max(total, MINIMUM_REFUND)"
OTHER = "    log.info('refunding %s', order)"
APP = "src/app.py"


class Shop:
    """A workspace, and a history to which runs are added as they change it."""

    def __init__(self, store, root):
        self.store, self.root, self._times = store, root / "shop", count(T0, 10_000)
        self.workspaces = {"shop": self.root}
        self.queries = Queries(store, None, Redactor(), workspaces=lambda: self.workspaces)
        self.write(TOP, MIDDLE, BOTTOM)

    def write(self, *lines, path=APP):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text("".join(f"{line}\n" for line in lines))

    def run(self, *lines, files=None, warnings=(), calls=(), trigger="subagent"):
        diff, files = "", files or {APP: lines}
        for path, after in files.items():
            before = (self.root / path).read_text().splitlines() if (self.root / path).exists() else []
            hunks = difflib.unified_diff(before, after, f"a/{path}", f"b/{path}", lineterm="")
            diff += "\n".join([f"diff --git a/{path} b/{path}", *hunks, ""])
            self.write(*after, path=path)
        receipt = Receipt(files=tuple(FileChange(path, Change.MODIFIED) for path in files), warnings=warnings)
        fields = {"trigger": trigger, "workspace": "shop", "prompt": "Never refund less", "end": {"receipt": receipt}}
        update = stores.whole_run(at=next(self._times), calls=calls, **fields)
        self.store.record(OWNER, [replace(update, appends=(Append(Part.DIFF, 0, diff),))])
        return update.run_id

    def imported(self, *calls, folder=None, **fields):
        where = {"at": next(self._times), "folder": str(folder or self.root)}
        return stores.add_run(self.store, trigger="import", calls=calls, **where, **fields).id

    def list(self, caller=TESTER, **arguments):
        return self.queries.list_runs(caller, ListArguments.parse(arguments))

    def authors(self, path=APP):
        """By the line's text. Each line must get the same answer when it is asked for alone."""
        lines = self.queries.blame(TESTER, (), path).lines
        for each in lines:
            alone = [row["id"] for row in self.list(path=path, line=each.number)["runs"]]
            assert alone == ([each.run.id] if each.run else [])
        return {each.text: each.run.id for each in lines if each.run}


def call(arguments, kind=ToolKind.EDIT, path=APP, **fields):
    return {"kind": kind, "paths": (path,), "arguments": json.dumps(arguments), **fields}


@pytest.fixture
def shop(tmp_path):
    return Shop(MemoryStore(), tmp_path)


def test_a_line_gives_the_run_that_introduced_it_with_its_prompt(store, tmp_path):
    shop = Shop(store, tmp_path)
    first = shop.run(TOP, MIDDLE, NEW, BOTTOM)
    second = shop.imported(call({"old_string": MIDDLE, "new_string": f"{OTHER}\n{MIDDLE}"}))
    shop.write("# A person's heading, which shifts all", TOP, OTHER, MIDDLE, f"\t{NEW}\r", BOTTOM)
    assert shop.authors() == {f"\t{NEW}\r": first, OTHER: second}
    reply = shop.list(path=str(shop.root / APP), line=5)
    assert (reply["total"], reply["runs"][0]["prompt"]) == (1, "Never refund less")
    assert shop.list(path=APP, line=5, status="failed")["runs"] == []
    assert "a person may have" in shop.list(path=APP, line=1)["next"]


def test_a_short_or_repeated_line_is_too_common(shop):
    shop.run(TOP, NEW, MIDDLE, NEW, "    return None", BOTTOM)
    assert shop.authors() == {}
    assert all("too common" in shop.list(path=APP, line=line)["next"] for line in (2, 5))


def test_a_line_that_is_moved_indented_or_put_back_keeps_its_author(shop):
    wrote = shop.run(TOP, MIDDLE, NEW, BOTTOM)
    shop.run(TOP, BOTTOM, f"  {NEW}", f"  {MIDDLE}")
    assert shop.authors() == {f"  {NEW}": wrote}
    shop.run(files={APP: [TOP, BOTTOM], "src/sums.py": [MIDDLE, NEW]})
    assert shop.authors("src/sums.py") == {NEW: wrote}
    shop.run(TOP)
    shop.run(TOP, BOTTOM)
    assert shop.authors() == {}


def test_a_file_that_a_person_renames_keeps_its_authors_and_a_copy_does_not(store, tmp_path):
    shop, lines = Shop(store, tmp_path), [TOP, OTHER, MIDDLE, NEW, BOTTOM]
    written = call({"content": "\n".join(lines)}, path="old/sums.py")
    run = shop.run(files={"old/sums.py": lines}, calls=[written])
    shop.write(*lines, path="sums.py")
    assert shop.authors("sums.py") == {}
    (shop.root / "old/sums.py").unlink()
    assert shop.authors("sums.py") == dict.fromkeys(lines, run)
    shop.write(*lines, *(f"unrelated_name_{number} = 1" for number in range(7)), path="alike.py")
    assert shop.authors("alike.py") == {}


def test_what_a_person_writes_again_is_not_the_runs(shop):
    shop.run(TOP, MIDDLE, NEW, BOTTOM)
    shop.write(TOP, MIDDLE, BOTTOM, *(f"unrelated_name_{number} = 1" for number in range(7)), NEW)
    assert shop.authors() == {}
    shop.write(TOP, MIDDLE, NEW, BOTTOM)
    shop.run(TOP, MIDDLE, BOTTOM)
    shop.write(TOP, MIDDLE, NEW, BOTTOM)
    assert shop.authors() == {}


STEPS = [f"step_number_{number}()" for number in range(12)]


def test_a_line_that_a_person_puts_a_few_lines_away_is_not_the_runs(shop):
    shop.write(*STEPS)
    run = shop.run(*STEPS[:3], NEW, *STEPS[3:])
    shop.write(*STEPS[:3], OTHER, NEW, *STEPS[3:])
    assert shop.authors() == {NEW: run}
    shop.write(*STEPS[:6], NEW, *STEPS[6:])
    assert shop.authors() == {}
    shop.run(*STEPS[:6], NEW, "pass", *STEPS[6:])
    assert shop.authors() == {}


def test_a_line_that_a_run_saw_elsewhere_is_not_the_runs_when_a_person_puts_it_back(shop):
    shop.write(*STEPS)
    shop.run(*STEPS[:3], NEW, *STEPS[3:])
    shop.write(*STEPS[:9], NEW, *STEPS[9:])
    shop.run(*STEPS[:9], NEW, "pass", *STEPS[9:])
    shop.write(*STEPS[:3], NEW, *STEPS[3:])
    assert shop.authors() == {}


def test_a_line_that_a_run_found_missing_is_not_the_runs_when_a_person_types_it_again(shop):
    shop.write(*STEPS)
    run = shop.run(*STEPS[:3], NEW, *STEPS[3:9], OTHER, *STEPS[9:])
    shop.write(*STEPS[:9], OTHER, *STEPS[9:])
    shop.run(*STEPS[:4], "pass", *STEPS[4:9], OTHER, *STEPS[9:])
    shop.write(*STEPS[:3], NEW, STEPS[3], "pass", *STEPS[4:9], OTHER, *STEPS[9:])
    assert shop.authors() == {OTHER: run}
    shop.run(*STEPS[:3], NEW, "pass", STEPS[3], "pass", *STEPS[4:9], OTHER, *STEPS[9:])
    assert shop.authors() == {OTHER: run}


def test_an_edit_that_ends_inside_a_line_does_not_show_it_missing(shop):
    shop.write(*STEPS)
    run = shop.run(*STEPS[:3], NEW, *STEPS[3:])
    shown = "\n".join([*STEPS[1:3], "    total = "])
    shop.imported(call({"old_string": shown, "new_string": f"pass\n{shown}"}))
    shop.write(STEPS[0], "pass", *STEPS[1:3], NEW, *STEPS[3:])
    assert shop.authors() == {NEW: run}


def test_a_short_line_is_unknown_once_a_person_rewrites_the_next_one(shop):
    longer = "    total = min(total, order.paid - order.fees, MAXIMUM_REFUND)"
    shop.write(*STEPS)
    run = shop.run(*STEPS[:3], NEW, *STEPS[3:9], longer, *STEPS[9:])
    shop.write(*STEPS[:3], NEW, "pass", *STEPS[4:9], longer, "pass", *STEPS[10:])
    assert shop.authors() == {longer: run}


def test_a_run_that_moves_a_persons_line_does_not_give_it_to_one_that_wrote_the_same(shop):
    shop.write(*STEPS)
    shop.run(*STEPS[:3], NEW, *STEPS[3:])
    shop.write(*STEPS[:9], NEW, *STEPS[9:])
    shop.run(*STEPS[:6], NEW, *STEPS[6:])
    assert shop.authors() == {}


def test_a_line_that_leaves_one_file_and_enters_another_alone_is_unknown(shop):
    shop.write(*STEPS, path="src/steps.py")
    shop.run(TOP, MIDDLE, NEW, BOTTOM)
    shop.run(files={APP: [TOP, MIDDLE, BOTTOM], "src/steps.py": [*STEPS[:3], NEW, *STEPS[3:]]})
    assert shop.authors("src/steps.py") == {}


def test_a_renamed_file_is_known_by_what_later_runs_saw_of_it(shop):
    lines = [*STEPS, TOP, MIDDLE, NEW, BOTTOM]
    first = shop.imported(call({"content": "\n".join(lines)}, path="old.py", result="Created file old.py"))
    shop.write(*lines)
    shop.run(*lines[-4:])
    assert shop.authors() == dict.fromkeys(lines[-4:], first)


@pytest.mark.parametrize("has_old_name", [False, True])
def test_a_file_that_a_person_merges_into_another_is_not_its_earlier_name(shop, has_old_name):
    def created(path, lines):
        return call({"content": "\n".join(lines)}, path=path, result="Created file")

    own = [f"own_line_number_{number}()" for number in range(12)]
    first = shop.imported(created("old.py" if has_old_name else APP, own))
    shop.imported(created("steps.py", STEPS))
    shop.imported(call({"old_string": "x", "new_string": "y"}, path="old.py" if has_old_name else APP))
    shop.write(*own, *STEPS)
    assert shop.authors() == dict.fromkeys(own, first)


def test_an_edit_that_shows_none_of_a_lines_known_neighbours_does_not_give_it_new_ones(shop):
    longer = "    total = min(total, order.paid - order.fees, MAXIMUM_REFUND)"
    shop.write(*STEPS)
    shop.run(longer, *STEPS)
    shown = "\n".join([*STEPS[7:9], longer])
    shop.imported(call({"old_string": shown, "new_string": f"pass\n{shown}"}))
    shop.write(*STEPS[:7], "pass", *STEPS[7:9], longer, *STEPS[9:])
    assert shop.authors() == {}


def test_a_line_that_no_run_added_costs_one_reading_of_each_diff(shop, monkeypatch):
    runs = [shop.run(TOP, *STEPS[:count]) for count in (1, 2, 3)]
    read, read_part = [], shop.store.read_part
    monkeypatch.setattr(shop.store, "read_part", lambda *given: read.append(given[1]) or read_part(*given))
    assert shop.list(path=APP, line=1)["runs"] == []
    assert sorted(read) == runs


def test_a_line_keeps_its_author_when_runs_change_all_around_it(shop):
    shop.write(*STEPS)
    run = shop.run(*STEPS[:6], NEW, *STEPS[6:])
    shop.run("a", "b", "c", NEW, *STEPS[6:])
    shop.imported(call({"old_string": "\n".join([NEW, *STEPS[6:]]), "new_string": f"{NEW}\nd\ne\nf"}))
    shop.write("a", "b", "c", NEW, "d", "e", "f")
    assert shop.authors() == {NEW: run}


def test_after_a_warning_only_what_the_runs_own_calls_hold_counts(shop):
    typed = "    notify(order.customer, total)"
    calls = [call({"old_string": "x", "new_string": NEW}), call({"command": f"echo '{typed}' >> f"}, ToolKind.EXECUTE)]
    run = shop.run(TOP, OTHER, MIDDLE, NEW, typed, BOTTOM, warnings=("HEAD was moved.",), calls=calls)
    assert shop.authors() == {NEW: run, typed: run}


PATCH = f"*** Begin Patch\n*** Update File: {APP}\n@@\n {MIDDLE}\n+{NEW}\n*** End Patch"
WHOLE = {"content": "\n".join([TOP, MIDDLE, NEW, BOTTOM])}
ADDS = "".join([f"*** Add File: {APP}\n", *(f"+{line}\n" for line in (TOP, MIDDLE, NEW, BOTTOM))])
REPLACEMENT = {"oldText": MIDDLE, "newText": f"{MIDDLE}\n{NEW}"}
SEEN = f"1\t{TOP}\n2\t{MIDDLE}\n3\t{BOTTOM}"


@pytest.mark.parametrize(
    ("calls", "found"),
    [
        ([call({"oldString": MIDDLE, "newString": f"{MIDDLE}\n{NEW}"})], [NEW]),
        ([call({"old_str": MIDDLE, "new_str": f"{MIDDLE}\n{NEW}"})], [NEW]),
        ([call({"edits": [REPLACEMENT]})], [NEW]),
        ([call({"edits": json.dumps([REPLACEMENT])})], [NEW]),
        ([call({"edits": REPLACEMENT})], [NEW]),
        ([call({"edits": [{"oldText": "a", "newText": "b"}], **REPLACEMENT})], [NEW]),
        ([call({"old_string": "order.fees", "new_string": f"order.fees\n{NEW}"})], [NEW]),
        ([call({"old_string": "    return rounded", "new_string": f"{NEW}\n    return rounded"})], [NEW]),
        ([call(PATCH)], [NEW]),
        ([call({"patchText": PATCH})], [NEW]),
        ([call(f"text(await tools.apply_patch({json.dumps(PATCH)}))")], [NEW]),
        ([call({"changes": [{"path": APP, "kind": {"type": "update"}, "diff": f"@@ -2 +2 @@\n+{NEW}"}]})], [NEW]),
        ([call(WHOLE, result="File created successfully at: app.py")], [TOP, MIDDLE, NEW, BOTTOM]),
        ([call({}, ToolKind.READ, result=SEEN), call(WHOLE)], [NEW]),
        ([call({}, ToolKind.READ, "old.py", result=SEEN), call(WHOLE, result="Created file app.py")], [NEW]),
        ([call({"limit": 1}, ToolKind.READ, result=TOP), call(WHOLE)], []),
        ([call({}, ToolKind.READ, result="File unchanged since last read."), call(WHOLE)], []),
        ([call(WHOLE)], []),
        ([call(WHOLE, provider="pi")], []),
        ([call(WHOLE, new_file=True)], [TOP, MIDDLE, NEW, BOTTOM]),
        ([call(WHOLE | {"modified_by_user": True}, result="Successfully created and wrote to new file")], []),
        ([call(f"*** Begin Patch\n{ADDS}")], [TOP, MIDDLE, NEW, BOTTOM]),
        ([call({}, ToolKind.EXECUTE, result=SEEN), call(f"*** Begin Patch\n{ADDS}")], [NEW]),
        ([call(f"*** Begin Patch\n*** Delete File: {APP}\n{ADDS}")], []),
        ([call(PATCH, status=CallStatus.DENIED)], []),
        ([call({"old_string": NEW, "new_string": ""}), call(PATCH)], []),
    ],
)
def test_an_imported_run_wrote_what_its_edits_show_to_be_new(shop, calls, found):
    run = shop.imported(*calls)
    shop.write(TOP, MIDDLE, NEW, BOTTOM)
    assert shop.authors() == dict.fromkeys(found, run)


@pytest.mark.parametrize(
    ("prompt", "calls", "found"),
    [
        (f"Use `{NEW}`", [], [TOP, MIDDLE, NEW, BOTTOM]),
        (f'<file name="{APP}">\n{TOP}\n{MIDDLE}\n{BOTTOM}\n</file>', [], [NEW]),
        ("Look", [call({"limit": 2}, ToolKind.READ, result=f"{TOP}\n{MIDDLE}")], [NEW, BOTTOM]),
        ("Look", [call({}, ToolKind.EXECUTE, result=SEEN, status=CallStatus.FAILED)], [NEW]),
        ("Look", [call({}, ToolKind.SEARCH, result=f"app.py:1: {TOP}")], [MIDDLE, NEW, BOTTOM]),
    ],
)
def test_pi_wrote_the_lines_of_a_whole_file_that_its_conversation_had_not_shown(shop, prompt, calls, found):
    earlier = shop.imported(*calls, prompt=prompt)
    read_back = call({}, ToolKind.READ, result=WHOLE["content"])
    run = shop.imported(call(WHOLE, context_kept=True), read_back, prompt="Write it", parent_run_id=earlier)
    shop.imported(call(WHOLE, context_kept=True), prompt="Once more", parent_run_id=run)
    shop.write(TOP, MIDDLE, NEW, BOTTOM)
    assert shop.authors() == dict.fromkeys(found, run)


@pytest.mark.parametrize(("path", "parent"), [("AGENTS.md", None), (APP, "run_deleted")])
def test_pi_wrote_nothing_of_a_whole_file_that_it_may_have_seen_unrecorded(shop, path, parent):
    shop.imported(call(WHOLE, path=path, context_kept=True), prompt="Write it", parent_run_id=parent)
    shop.write(TOP, MIDDLE, NEW, BOTTOM, path=path)
    assert shop.authors(path) == {}


SHOWN = "\n".join([TOP, MIDDLE, BOTTOM])


@pytest.mark.parametrize(
    ("entry", "known"),
    [
        ({"type": "compaction", "summary": "Of the turns so far"}, True),
        ({"message": {"role": "system", "content": "", "sections": {"cwd": "/"}}}, True),
        ({"message": {"role": "bashExecution", "output": SHOWN, "excludeFromContext": True}}, True),
        ({"message": {"role": "bashExecution", "output": SHOWN}}, False),
        ({"message": {"role": "custom", "content": SHOWN}}, False),
        ({"message": {"role": "system", "content": "", "sections": {"notes": SHOWN}}}, False),
        ({"message": {"role": "user", "content": f'<skill name="a" location="b">\n{SHOWN}\n</skill>'}}, False),
        ({"message": {"role": "user", "content": [{"type": "image"}]}}, False),
        ({"type": "custom_message", "content": SHOWN}, False),
        ({"type": "context_edit", "replacement": {"content": SHOWN}}, False),
        ({"type": "compaction", "summary": SHOWN, "fromHook": True}, False),
        ({"type": "branch_summary", "summary": SHOWN}, False),
        ({"type": "of_a_later_pi"}, False),
    ],
)
def test_pi_wrote_nothing_of_a_whole_file_once_it_was_given_what_is_not_imported(shop, tmp_path, entry, known):
    history, log = History(shop.store, tmp_path / "logs"), Pi(folder=str(shop.root)).turn("Hello")
    history.take(log.row(entry.get("type", "message"), **entry).turn("Wait"))
    write = {"type": "toolCall", "id": "w", "name": "write", "arguments": WHOLE | {"path": APP}}
    written = {"role": "toolResult", "toolCallId": "w", "toolName": "write", "content": "Successfully wrote"}
    history.take(log.user("Write it").reply(write, "toolUse").row("message", message=written).say("Done"))
    shop.write(TOP, MIDDLE, NEW, BOTTOM)
    assert shop.authors() == dict.fromkeys([TOP, MIDDLE, NEW, BOTTOM] * known, history.runs()[-1].id)


def test_an_imported_runs_paths_are_from_its_own_folder(shop):
    shop.write(TOP, OTHER, MIDDLE, NEW, BOTTOM)
    below = shop.imported(call({"old_string": "", "new_string": NEW}, path="app.py"), folder=shop.root / "src")
    shop.imported(call({"old_string": "", "new_string": OTHER}), folder=shop.root.parent / "another")
    assert shop.authors() == {NEW: below}


@pytest.mark.parametrize(
    ("command", "printed", "found"),
    [
        ("git add -A && git commit -qm 'Fix a; b || c' && git rev-parse --short HEAD", "9f8e7d6\n", True),
        ('git commit -q -m "$(cat <<EOF\nFix\nEOF\n)" && git log -1 --oneline', "ok\n9f8e7d6 Fix", True),
        ("git commit -qm Fix && git log --oneline -2", "9f8e7d6 (HEAD -> main) Fix\n1a2b3c4 Begin", True),
        ("git commit -qm Fix && git log --oneline -2", "1a2b3c4 Fix\n9f8e7d6 Fix", False),
        ("cat notes; git commit -qm Fix && git log --oneline -2", "9f8e7d6 Noted\n1a2b3c4 Fix", False),
        ("git commit -qm Fix; git rev-parse HEAD", "9f8e7d6", False),
        ("git commit -qm Fix | tail && git rev-parse HEAD", "9f8e7d6", False),
        ("git diff --quiet || cd . && git commit -qm Fix && git rev-parse HEAD", "9f8e7d6", False),
        ("git commit --dry-run && git rev-parse HEAD", "9f8e7d6", False),
        ("git commit -qm Fix && git pull -q && git rev-parse HEAD", "9f8e7d6", False),
        ("git commit -qm Fix && git rev-parse HEAD~", "9f8e7d6", False),
    ],
)
def test_a_quiet_commit_is_known_if_its_command_went_on_to_print_it(shop, command, printed, found):
    run = shop.imported(call({}, ToolKind.EXECUTE, title=command, result=printed))
    shop.imported(call({}, ToolKind.EXECUTE, title=command, result=printed, status=CallStatus.FAILED))
    assert [each["id"] for each in shop.list(commit="9f8e7d6" + "0" * 33)["runs"]] == [run] * found


def test_it_says_when_it_may_be_incomplete(shop, monkeypatch):
    shop.run(TOP, MIDDLE, NEW, BOTTOM)
    live = stores.open_run(shop.store, at=T0 + 5000, trigger="subagent", workspace="shop")
    stores.update(shop.store, live.id, calls=(stores.a_call(live.id, **call({})),))
    assert f"{live.id} is still live" in shop.list(path=APP, line=3)["next"]
    monkeypatch.setattr(works, "MOST_RUNS", 1)
    assert "too many runs" in shop.list(path=APP, line=3)["next"]


def test_it_reads_only_text_files_inside_one_workspace_and_needs_both_scopes(shop, tmp_path):
    (tmp_path / "outside.txt").write_text(NEW)
    (shop.root / "link").symlink_to(tmp_path / "outside.txt")
    (shop.root / "image").write_bytes(b"\0\1")
    os.mkfifo(shop.root / "pipe")
    for path in ("../outside.txt", str(tmp_path / "outside.txt"), "link", "../missing"):
        with refused("forbidden", "only inside a workspace"):
            shop.list(path=path, line=1)
    for path, saying in (("src", "not a file"), ("pipe", "not a file"), ("image", "binary"), (None, "needs the")):
        with refused("invalid_request", saying):
            shop.list(path=path, line=1)
    with refused("invalid_request", "has 3 lines"):
        shop.list(path=APP, line=4)
    with refused("not_found", "relative to the workspace"):
        shop.list(path="app.py", line=1)
    with refused("not_found", "shop"):
        shop.list(path=APP, line=1, workspace="shpo")
    for has, lacks in ((Scope.HISTORY_READ, "agents:read"), (Scope.AGENTS_READ, "history:read")):
        with refused("forbidden", lacks):
            shop.list(replace(TESTER, scopes=frozenset({has})), path="missing", line=1)
    shop.workspaces["twin"] = tmp_path / "twin"
    shop.write(TOP, path=f"../twin/{APP}")
    with refused("invalid_request", "shop, twin"):
        shop.list(path=APP, line=1)
    assert shop.list(path=APP, line=3, workspace="shop")["total"] == 0
    with refused("unsupported", "has none"):
        Queries(shop.store, None, Redactor()).list_runs(TESTER, ListArguments.parse({"path": APP, "line": 1}))
