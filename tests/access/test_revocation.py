"""What is open when its key or token ends, ends too. The run goes on."""

import asyncio
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from store.access import revocation, tokens
from store.access.keys import ApiKeys
from store.access.revocation import RevocationWatcher
from store.context.settings import Settings
from store.context.wire import encode
from store.records.callers import COMMAND_LINE
from tests.support.api import Api, code_of, eventually
from tests.support.messages import SETTINGS
from tests.support.streams import STORY, events_of, following, held, names, streamed_text
from tests.support.travel import travel
from tests.support.world import sqlite_only


async def test_a_stream_in_any_process_gets_nothing_once_a_revocation_has_answered(world):
    app = await world.caller("app")
    key_id = (await world.all("/v1/keys"))[-1]["id"]
    conversation = await world.create(user="ann")
    elsewhere = Api((await world.another(with_worker=False)).http, app.key)
    by_key, by_user = await app.mint(), await world.mint()
    with held(world, STORY) as release:
        run = await world.run(conversation, "Count.", background=True)
        async with (
            following(world, run) as bystander,
            following(elsewhere, run) as server,
            following(by_key, run) as first,
            following(by_user, run) as second,
        ):
            so_far = streamed_text(await first.until_text())
            await second.until_text()
            await asyncio.gather(
                world.delete(f"/v1/keys/{key_id}"), world.delete("/v1/tokens?user=ann")
            )
            release.set()
            assert streamed_text(await bystander.until("run_end")) == STORY
            for reader in (server, first, second):
                events = await reader.until("error")
                assert events[-1][2]["error"]["type"] == "authentication_error"
                assert so_far.startswith(streamed_text(events))
                assert "message_stored" not in names(events)
    *begun, (_, _, error) = second.events
    assert code_of(error) == "token_expired"
    assert streamed_text(begun + await events_of(await world.mint(), run, begun[-1][0])) == STORY


@sqlite_only
@pytest.mark.parametrize("ending", ["expiry", "revocation"])
async def test_a_wait_for_a_run_is_broken_off_and_names_the_run(world, monkeypatch, ending):
    conversation = await world.create(user="ann")
    app = await world.caller("app")
    api = await app.mint(expires_in=60) if ending == "expiry" else app
    with held(world, STORY):
        waiting = asyncio.create_task(api.run(conversation, "Count.", status=401))
        await eventually(lambda: world.sent)
        if ending == "expiry":
            travel(monkeypatch, seconds=60)
        else:
            await world.store.shared(ApiKeys).revoke(
                COMMAND_LINE, (await world.all("/v1/keys"))[-1]["id"]
            )
        refused = await asyncio.wait_for(waiting, 20)
    (run,) = await world.all(f"/v1/conversations/{conversation}/runs")
    assert f"{run['id']} was accepted" in refused["error"]["message"]
    assert (await world.ended(run))["status"] == "completed"


@sqlite_only
async def test_a_token_expires_while_the_database_does_not_answer(world, monkeypatch):
    keys, watch = world.store.shared(ApiKeys), world.store.shared(RevocationWatcher)
    told, asked = [], asyncio.Event()
    caller = await keys.authenticate((await world.mint(expires_in=60)).key)
    back = asyncio.Event()

    async def hanging(*_, **__):
        asked.set()
        await back.wait()
        return []

    monkeypatch.setattr(watch, "_database", SimpleNamespace(fetch=hanging))
    with watch.watch(caller, told.append):
        await asked.wait()
        travel(monkeypatch, seconds=60)
        (error,) = await eventually(lambda: told, seconds=5)
    back.set()
    assert error.code == "token_expired"


async def test_among_many_tokens_just_those_that_ended_are_told_and_only_once(world, monkeypatch):
    monkeypatch.setattr(revocation, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(tokens, "wait_for_cache_expiry", lambda: asyncio.sleep(0))
    keys, watch = map(world.store.shared, (ApiKeys, RevocationWatcher))
    admin, settings, told = await keys.authenticate(world.key), Settings(encode(SETTINGS)), []
    with ExitStack() as stack:
        for number in range(110):
            minted = await tokens.mint(
                world.store, admin, f"u{number % 50}", settings, 60, keep_settings=False
            )
            caller = await keys.authenticate(minted.token)
            stack.enter_context(watch.watch(caller, lambda _, n=number: told.append(n)))
        await tokens.revoke(world.store, world.tenant, "u3")
        await eventually(lambda: len(told) >= 3)
        await tokens.revoke(world.store, world.tenant, "u49")
        await eventually(lambda: len(told) >= 5)
    assert sorted(told) == [3, 49, 53, 99, 103]
