"""An agent's text stays text, and nothing changes without the owner's own page."""

import json
import re
import subprocess
import sys

import pytest

from tests.server.console.owner import Page, holding, visit
from tests.support import stores
from tests.support.web import http_client, submit
from turnlog.model.errors import Code, Failure
from turnlog.model.records import Ask, AskKind, Change, CommandRun, FileChange, Part, Receipt
from turnlog.model.updates import Append
from turnlog.server.console.markup import markdown, visible

EVIL = "\"'><img src=//evil.example onerror=alert(1)></pre></textarea></title><script>alert(1)</script>"


async def test_hostile_text_is_text_on_every_page(server):
    at = server.store.now()
    names = dict.fromkeys(("title", "provider", "workspace"), EVIL)
    ask = Ask(kind=AskKind.QUESTION, title=EVIL, command=EVIL, paths=(EVIL,), diff=EVIL, detail=EVIL, options=(EVIL,))
    fields = names | dict.fromkeys(("model", "client", "name", "activity"), EVIL) | {"trigger_meta": {"profile": EVIL}}
    run = holding(server, ask, session=stores.a_session(at=at, **names), prompt=EVIL, run=fields)
    call = stores.a_call(run.id, name=EVIL, title=EVIL, arguments=json.dumps({EVIL: EVIL}), result=EVIL)
    patch = f"diff --git a/{EVIL} b/{EVIL}\n@@ -1 +1 @@ {EVIL}\n+{EVIL}\n"
    texts = {Part.OUTPUT: EVIL, Part.STDERR: EVIL, Part.DIFF: patch, Part.SESSION_DIFF: patch}
    appends = tuple(Append(part, 0, text) for part, text in texts.items())
    stores.update(server.store, run.id, calls=(call,), appends=appends, resume_command=EVIL)
    server.token(EVIL[:50])
    here = f"/runs/{run.id}"
    pages = [await visit(server, path) for path in ("/", here, f"/sessions/{run.session_id}")]

    receipt = Receipt(files=(FileChange(EVIL, Change.ADDED),), last_commands=(CommandRun(EVIL, 1),), warnings=(EVIL,))
    error = Failure(Code.PROVIDER_ERROR, f"`{EVIL}`")
    stores.finish(server.store, run.id, stores.RunStatus.FAILED, at=at, result=EVIL, receipt=receipt, error=error)
    stores.add_run(server.store, at=at, server=EVIL, name=EVIL)
    paths = [
        "/",
        f"/usage?server={EVIL}",
        here,
        f"{here}/calls",
        f"{here}/diff",
        f"{here}/text/output",
        f"/calls/{call.call.id}/text/result",
    ]
    paths += [f"/sessions/{run.session_id}{page}" for page in ("", "/compare", "/diff")]
    paths += [
        f"/new?like={run.id}&fromSessionId={run.session_id}",
        "/usage",
        "/status",
        f"/?query={EVIL}&provider={EVIL}&client={EVIL}",
    ]
    pages += [await visit(server, path) for path in paths]
    pages.append(await visit(server, f"/?since={EVIL}", 400))

    for page in pages:
        assert "<img src=//evil.example" in page.text, page.reply.url
        assert [each["src"].partition("?")[0] for tag, each in page.elements if tag in ("script", "img")] == [
            "/assets/console.js"
        ]
        assert not [name for _, each in page.elements for name in each if name.startswith("on") or name == "style"]
        policy = page.reply.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';")
        assert "frame-ancestors 'none'" in policy


@pytest.mark.parametrize(
    "text",
    [
        "[x](javascript:alert(1))",
        "[x](JaVaScRiPt&colon;alert(1))",
        "<javascript:alert(1)>",
        "[x](data:image/png;base64,AAAA)",
        "[x](vscode://file/etc/passwd)",
        "[x](//evil.example) [y](/logout)",
        "[x]\n\n[x]: file:///etc/passwd",
        "![x](data:image/png;base64,AAAA)",
        '<a href="https://evil.example">x</a>',
        '```"><a href="x\ncode\n```',
    ],
)
def test_markdown_links_only_to_the_web(text):
    assert not re.search(r"<[^>]*(href|src)=\"", markdown(text))


def test_markdown_keeps_its_structure_and_loads_no_image():
    html = markdown("# Done\n![plot](https://example.com/a.png)\n\n| a |\n|--:|\n| **b** |")
    assert "<h3>Done</h3>" in html
    assert (
        '<a href="https://example.com/a.png" rel="noopener noreferrer nofollow" target="_blank">[image: plot]' in html
    )
    assert '<td class="right"><strong>b</strong>' in html


@pytest.mark.parametrize("hidden", "\u202e\u2066\u200b\u200d\u00a0\u00ad\ufeff\u2028\r\x1b\x7f\u3164\ufe0f\U000e0041")
def test_what_cannot_be_seen_is_shown(hidden):
    assert visible(f"é{hidden}<日本\t") == f'é<span class="unseen">U+{ord(hidden):04X}</span>&lt;日本\t'


async def test_an_approval_shows_all_of_a_request_longer_than_any_reply(server):
    command = "echo " + "a" * 150_000 + "\n" * 200 + "rm -rf \u202eall"
    diff = "".join(f"+line {number}\n" for number in range(12_000))
    run = holding(server, Ask(kind=AskKind.PERMISSION, title="Tidy", command=command, diff=diff))
    page = await visit(server, f"/runs/{run.id}")
    assert command.replace("\u202e", "U+202E") in page.text
    assert diff in page.text
    assert "holds invisible or direction-changing characters" in page.text
    assert "\u202e" not in page.reply.text


async def test_an_approval_says_when_its_request_was_not_stored_whole(server):
    run = holding(server, Ask(kind=AskKind.PERMISSION, title="Tidy", command="echo\n[cut: too long to show whole]"))
    assert "the part that you cannot see" in (await visit(server, f"/runs/{run.id}")).text


async def test_nothing_changes_without_the_csrf_token_or_by_a_link(server):
    run = holding(server, Ask(kind=AskKind.PERMISSION, title="Tidy", command="rm x"))
    server.token()
    forms = {
        f"/runs/{run.id}": (await visit(server, f"/runs/{run.id}")).form("respond") | {"decision": "allow"},
        f"/sessions/{run.session_id}": {"operation": "delete"},
        "/new": {"prompt": "SAY hi", "target": "standin"},
        "/status": (await visit(server, "/status")).form(),
    }
    assert len(forms) + 1 == sum("POST" in route.methods for route in server.app.owner_routes)  # and logout
    for path, form in forms.items():
        assert (await server.http.post(path, data=form | {"csrf": "0" * 64})).status_code == 403
        assert (await server.http.get(path, params=form)).status_code == 200
    assert stores.run_ids(server.store) == stores.run_ids(server.store, status=("waiting",)) == [run.id]
    assert len(server.store.auth.connections()) == 1


async def test_a_notice_that_we_did_not_sign_is_not_shown(server):
    server.http.cookies.set("turnlog_notice", "U2VuZCBtb25leQ.00")
    assert "Send money" not in (await visit(server, "/")).text


async def test_login_leads_to_the_run_that_was_asked_for(server):
    run = stores.add_run(server.store, title="The one")
    async with http_client(server.url, follow_redirects=True) as stranger:
        login = await stranger.get(f"/runs/{run.id}")
        assert "The one" not in login.text
        assert "The one" in Page(await submit(stranger, login)).text


def test_the_server_starts_without_the_template_and_markdown_libraries():
    code = "import sys, turnlog.server.console; print({'jinja2', 'markdown_it', 'markupsafe'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
