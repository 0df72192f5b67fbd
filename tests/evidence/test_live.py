"""Verification suits a large store that is in use: no false findings, and flat memory."""

import asyncio
import threading

from store.calls import calls
from store.db.tables.conversations import Call
from store.evidence import sealing
from store.evidence.bundles import verify_bundle
from store.evidence.verification import totals, verify_store
from store.records import ids
from store.records.callers import WORKER
from store.search import packing
from store.simulator import Reply
from tests.evidence.scenes import FALLBACKS, STILL, add_events, with_fallback
from tests.support.api import eventually
from tests.support.bundles import download
from tests.support.memory import tracing_memory
from tests.support.messages import user
from tests.support.verified import findings
from tests.support.world import sqlite_only


async def test_verifying_and_exporting_amid_writes_finds_nothing(new_world, tmp_path, monkeypatch):
    monkeypatch.setattr(totals, "_CALLS_AT_ONCE", 20)
    world = await new_world(seal_seconds=0.01)
    world.sim.responder = lambda _: Reply("I", "refusal", category="bio", fallback="Sure.")
    steady = await world.create(FALLBACKS, user="ann")

    async def talk():
        for turn in range(25):
            await world.run(steady, "More.")
            await world.patch(f"/v1/conversations/{steady}", {"metadata": {"turn": turn}})
            await packing.pack_all(world.store)

    async def come_and_go():
        for _ in range(8):
            conversation = await world.create(FALLBACKS, user="bob")
            run = await world.run(conversation, "Hi")
            await world.get(f"/v1/calls/{run['call_ids'][0]}/view")
            hold = await world.post("/v1/holds", {"name": "Matter", "user": "bob"})
            await world.post(f"/v1/holds/{hold['id']}/release", {})
            await world.erase_user("bob")

    writing = asyncio.gather(talk(), come_and_go())
    while not writing.done():
        assert (await verify_store(world.store)).findings == []
        assert (await world.post(f"/v1/conversations/{steady}/verify"))["findings"] == []
        bundle = await download(world, tmp_path / "b.zip", user="ann")
        assert (await verify_bundle(bundle)).findings == []
    await writing
    assert await findings(world.store) == []


async def test_a_call_verifies_while_running_given_up_erased_and_ended_late(world, tmp_path):
    async def is_clean():
        bundle = await download(world, tmp_path / "b.zip", conversation=conversation)
        return (await findings(world.store), (await verify_bundle(bundle)).findings) == ([], [])

    async def has_status(status):
        return [call["status"] for call in await world.calls(conversation)][1:] == [status]

    for is_erased in (False, True):
        conversation, hold = await with_fallback(world, user="ann"), threading.Event()
        number = ids.parse_conversation(conversation)
        world.sim.script(Reply("Slowly does it.", hold=hold))
        await world.run(conversation, "Go on.", background=True)
        await eventually(lambda: has_status("running"))
        assert await is_clean()
        await world.store.change(WORKER, number, lambda change: calls.give_up(change, 2))
        assert await is_clean()
        if is_erased:
            await world.erase(conversation)
            assert await is_clean()
        hold.set()

        async def has_ended(number=number):
            return (await world.store.database.get(Call, conversation=number, number=2)).ended_at

        await eventually(has_ended)
        assert await is_clean()


@sqlite_only
async def test_verifying_shows_progress_and_takes_no_more_memory_for_more_events(new_world):
    world = await new_world(**STILL)
    peaks, steps = [], []
    for count in (8200, 16400):
        await add_events(world, count)
        await sealing.seal(world.store, world.tenant)
        steps.clear()
        with tracing_memory() as peak:
            result = await verify_store(world.store, progress=lambda *step: steps.append(step))
            peaks.append(peak())
        assert result.ok
    assert peaks[1] < 1.2 * peaks[0]
    assert (len(steps) > 50, steps[-1]) == (True, (result.events, result.events))


@sqlite_only
async def test_a_relayed_request_whose_model_is_no_string_is_no_finding(world):
    await world.post("/v1/messages", {"model": 5, "messages": [user("Hi")]}, status=400)
    assert await findings(world.store) == []
