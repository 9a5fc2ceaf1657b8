"""The page of a session's files."""

from html import unescape

from tests.capabilities.subagents.files.machine import REPOSITORY, sh
from tests.server.console.owner import press, serving, settled, visit


async def test_links_lead_from_a_session_to_each_file_and_its_text_stays_text(home):
    sh(home.shop, REPOSITORY)
    (home.shop / "src" / '"<b>&\n.html').write_text("<script>alert(1)</script>\r\n❤️\u202e")
    (home.shop / "src/shot.png").write_bytes(b"\x89PNG\r\n\x1a\n\0")
    (home.shop / ".env").write_text("A=1")
    async with serving(home) as server:
        started = await press(server, await visit(server, "/new"), target="standin", prompt="SAY ok")
        session = f"/sessions/{(await settled(server, started))['sessionId']}"
        assert f'href="{session}/files"' in (await visit(server, session)).reply.text

        async def entries(address):
            return [unescape(each) for each in (await visit(server, address)).all(r'<li><a href="([^"]*path=[^"]*)"')]

        *_, src = await entries(f"{session}/files")
        odd, _, shot = await entries(src)
        page = await visit(server, odd)
        assert "<script>alert(1)</script>" in page.text and "<script>alert" not in page.reply.text
        assert page.all(r'class="unseen">(.*?)<') == ["U+202E"]
        assert 'src="data:image/png;base64,iVBOR' in (await visit(server, shot)).reply.text
        refused = await visit(server, f"{session}/files?path=.env", 403)
        assert "may hold secrets" in refused.text
        assert refused.all(r'class="back" href="(.*?)"') == [f"{session}/files?path=."]
