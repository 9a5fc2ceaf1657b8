"""Short ids in addresses, and what a search says besides its hits."""

import anyio

from tests.server.console.owner import serving, visit
from tests.support import stores
from turnlog.model.ids import Prefix, new_id, short
from turnlog.storage.open import open_store


async def test_a_short_id_leads_to_its_page_and_a_miss_of_whole_words_offers_prefixes(server):
    session = stores.a_session(new_id(Prefix.SESSION, stores.T0))
    run = stores.add_turn(server.store, session, new_id(Prefix.RUN, stores.T0), prompt="We decided")
    assert (await visit(server, f"/sessions/{short(session.id)}")).ids("run_") == [run.id]
    for path in (f"/runs/{short(run.id)}", f"/runs/{short(run.id)}/text/prompt"):
        assert "We decided" in (await visit(server, path)).text
    assert "Not found" in (await visit(server, "/runs/run_0123abcd", 404)).text
    assert (await visit(server, f"/?query={short(run.id)}")).ids("run_") == [run.id]

    assert 'href="/?query=decide"' in (await visit(server, "/?query=decide&match=words")).reply.text
    assert "start with" not in (await visit(server, "/?query=marzipan&match=words")).text
    assert (await visit(server, "/?query=decide")).ids("run_") == [run.id]
    assert (await visit(server, "/?query=decide&match=prefix")).ids("run_") == [run.id]


async def test_a_server_backfills_once_it_has_started_and_says_so_until_then(home):
    earlier = open_store(home.settings().store_url)
    stores.add_run(earlier, prompt="Tidy")
    earlier.restart_backfill()
    earlier.close()
    async with serving(home) as server:
        with anyio.fail_after(30):
            while "may be incomplete" in (await visit(server, "/?query=tidy")).text:
                pass
        server.store.restart_backfill()
        assert "may be incomplete" in (await visit(server, "/?query=tidy")).text
        assert "may be incomplete" not in (await visit(server, "/")).text
