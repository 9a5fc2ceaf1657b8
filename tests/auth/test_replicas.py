"""Servers on one database, behind one URL, are interchangeable."""

from contextlib import AsyncExitStack

import pytest

from tests.support.stores import BACKENDS, fresh_url
from tests.support.web import PASSWORD, Form, answer_of, register, served, submit
from turnlog.model.clock import HOUR
from turnlog.storage.auth import Pace


@pytest.fixture(params=[backend for backend in BACKENDS if backend != "memory"])
async def replicas(request, tmp_path, monkeypatch, uncached):
    async with AsyncExitStack() as stack:
        url, started = stack.enter_context(fresh_url(request.param, tmp_path)), []
        for name in ("one", "other"):
            monkeypatch.setenv("TURNLOG_HOME", str(tmp_path / name))
            replica = served(database_url=url, public_url="https://desk.example", machine=name)
            started.append(await stack.enter_async_context(replica))
        yield started


async def test_each_step_of_a_sign_in_may_reach_another_replica(replicas):
    one, other = replicas
    host = await register(other.http)
    host.http = one.http
    form = Form((await host.ask()).text)
    code = answer_of(await other.http.post(form.action, data=form.fields | {"password": PASSWORD}))["code"]
    tokens = (await host.trade(code)).json()
    assert await other.accepts(tokens["access_token"])
    host.http = other.http
    tokens = (await host.refresh(tokens)).json()
    assert await one.accepts(tokens["access_token"])
    other.store.auth.revoke_client(host.client_id)
    assert not await one.accepts(tokens["access_token"])


async def test_logins_and_wrong_passwords_count_on_every_replica(replicas, monkeypatch):
    one, other = replicas
    cookie = (await submit(one.http, await one.http.get("/login"))).headers.get_list("set-cookie")[0].split(";")[0]
    assert (await other.http.get("/", headers={"Cookie": cookie})).status_code == 200
    monkeypatch.setattr("turnlog.auth.owner.ONE_SOURCE", Pace(free=2, shortest=HOUR, longest=HOUR, patience=0))
    tries = [await submit(each.http, await each.http.get("/login"), password="guess") for each in (one, other, one)]
    assert [each.status_code for each in tries] == [403, 403, 429]
