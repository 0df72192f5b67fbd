"""Erasure: its receipt, its totals, and what happens when it is interrupted or overtaken."""

import asyncio
import json
import threading

import pytest

from store.db.tables.conversations import Call
from store.db.tables.retention import Sweep
from store.db.tables.usage import Tally
from store.errors import Erased, Unavailable
from store.records import ids
from store.records.callers import WORKER
from store.retention import cleanup, deletion
from store.simulator import Reply
from tests.retention.actions import command, hold, is_erased, release
from tests.support.api import eventually
from tests.support.messages import SETTINGS, user
from tests.support.traces import everywhere, in_memory
from tests.support.verified import findings
from tests.support.world import sqlite_only


async def usage_by(world, group):
    report = await world.get("/v1/usage", group_by=group)
    return {row["key"]: (row["calls"], row["cost_usd"]) for row in report["data"]}


async def is_swept(world):
    calls = await world.store.database.find(Call)
    return all(call.ended_at for call in calls) and not await world.store.database.find(Sweep)


async def left_of(world, *words):
    found = await everywhere(world)
    return [word for word in words if word.encode() in found]


async def test_the_receipt_says_what_went_and_totals_stand(world, backend):
    conversation, second = [await world.create(user="ann") for _ in range(2)]
    fallback = {"fallbacks": [{"model": "claude-opus-5"}]}
    mixed = await world.create(fallback, user="ann")
    world.sim.script(Reply("No.", stop_reason="refusal", category="bio", fallback="Yes."))
    await world.run(mixed, "Hi")
    call = (await world.run(conversation, "Hi"))["call_ids"][0]
    await world.run(second, "Hi")
    copy = (await world.post(f"/v1/conversations/{conversation}/fork"))["id"]
    copy_of_copy = (await world.post(f"/v1/conversations/{copy}/fork"))["id"]
    by_model, by_user = await usage_by(world, "model"), await usage_by(world, "user")
    assert len(by_model) == 2

    foreseen = await world.erase(conversation, dry_run=True)
    assert (foreseen["dry_run"], foreseen["complete"]) == (True, False)
    await world.get(f"/v1/conversations/{conversation}/receipt", status=404)
    assert not await is_erased(world, conversation)
    assert f"from {conversation}" in (await world.erase(copy, dry_run=True))["may_remain"][0]

    receipt = await world.erase(conversation)
    assert receipt["complete"]
    assert receipt["erased"] == [{"conversation_id": conversation, "messages": 2, "calls": 1}]
    assert [fork["conversation_id"] for fork in receipt["forks"]] == [copy, copy_of_copy]
    assert (foreseen["erased"], foreseen["forks"]) == (receipt["erased"], receipt["forks"])
    assert ("PostgreSQL" in str(receipt["may_remain"])) == (backend == "postgres")
    assert "Backups" in str(receipt["may_remain"])
    assert await world.erase(conversation, "Asked again") == receipt
    assert await world.get(f"/v1/conversations/{conversation}/receipt") == receipt

    for path in (f"/v1/calls/{call}", f"/v1/calls/{call}/request", f"/v1/calls/{call}/view"):
        await world.get(path, status=410)
    await world.run(conversation, "More", status=410)
    assert len(await world.messages(copy)) == 2
    assert sorted(calls for calls, _ in (await usage_by(world, "user")).values()) == [1, 2]

    everything = await world.erase_user("ann")
    assert (len(everything["erased"]), everything["forks"]) == (4, [])
    assert await usage_by(world, "model") == by_model
    assert list((await usage_by(world, "user")).values()) == [by_user["ann"]]
    assert await world.store.database.find(Tally, user="ann") == []
    logged = await world.all("/v1/access-log", kind="conversation_erased")
    assert [entry["detail"]["reason"] for entry in logged] == ["Request 17"] * 5
    assert await findings(world.store) == []


@sqlite_only
async def test_only_an_admin_of_the_tenant_erases_and_only_with_a_reason(world):
    conversation = await world.create(user="ann")
    for role in ("app", "auditor"):
        caller = await world.caller(role)
        await caller.erase(conversation, status=403)
        await caller.post("/v1/users/erase", {"user": "ann", "reason": "x"}, status=403)
        await hold(caller, tenant=True, status=403)
    stranger = await world.caller("admin", "other")
    await stranger.erase(conversation, status=404)
    await hold(stranger, conversation_id=conversation, status=404)
    assert (await stranger.erase_user("ann"))["erased"] == []
    for reason in ("", " ", "a\x00b", "x" * 2001, None):
        await world.erase(conversation, reason, status=400)
    await world.erase(conversation, status=400, dryrun=True)
    await world.post("/v1/users/erase", {"user": "", "reason": "x"}, status=400)
    assert not await is_erased(world, conversation)


async def test_erasing_a_user_names_what_is_held_and_resumes_after_a_failure(world, monkeypatch):
    held, hidden, third = [await world.create(user="ann") for _ in range(3)]
    await world.delete(f"/v1/conversations/{hidden}")
    await world.post("/v1/user_limits", {"user": "ann", "limits": {"concurrency": 5}})
    await world.get("/v1/search", q="rash", user="ann")
    placed = await hold(world, conversation_id=held)
    foreseen = await world.erase_user("ann", dry_run=True)
    assert [each["conversation_id"] for each in foreseen["erased"]] == [hidden, third]

    conversation = deletion.delete_conversation

    async def fail_at_the_third(store, caller, row, reason, **options):
        if f"{row.id:016x}" in third:
            raise Unavailable("The database went away.")
        return await conversation(store, caller, row, reason, **options)

    with monkeypatch.context() as patch:
        patch.setattr(deletion, "delete_conversation", fail_at_the_third)
        await world.post("/v1/users/erase", {"user": "ann", "reason": "x"}, status=503)
    receipt = await world.erase_user("ann")
    assert [each["conversation_id"] for each in receipt["erased"]] == [third]
    assert (receipt["complete"], receipt["kept"]) == (False, foreseen["kept"])
    named = [{"id": placed["id"], "name": "Matter 1"}]
    assert [(each["conversation_id"], each["holds"]) for each in receipt["kept"]] == [
        (held, named),
        (None, named),
    ]
    assert [await is_erased(world, each) for each in (held, hidden, third)] == [False, True, True]
    assert "rash" not in str(await world.all("/v1/access-log"))
    assert await findings(world.store) == []

    await release(world, placed)
    receipt = await world.erase_user("ann")
    assert (receipt["complete"], receipt["user_data"]) == (True, {"user_limits": 1})
    assert await world.all("/v1/access-log", user="ann") == []
    assert await findings(world.store) == []


@pytest.mark.parametrize(("work", "eraser"), [("runs", "command"), ("compact", "service")])
async def test_a_call_in_flight_brings_nothing_back(new_world, work, eraser):
    world = await new_world(seal_seconds=0.05, lease_seconds=60)
    conversation = await world.create(user="someone-in-flight")
    await world.run(conversation, "earlier-words")
    gate = threading.Event()
    world.stack.callback(gate.set)
    world.sim.script(Reply("late-words and more", hold=gate))
    body = {"messages": [user("asked-words")]} if work == "runs" else {}
    waiting = asyncio.create_task(
        world.request("POST", f"/v1/conversations/{conversation}/{work}", body)
    )
    await eventually(lambda: len(world.sent) == 2)

    if eraser == "command":
        printed = await command(world, "erase", conversation, "--reason", "x", "--yes", "--json")
        assert json.loads(printed)["complete"]
    else:
        await (await world.another(with_worker=False)).erase(conversation)
    gate.set()
    assert (await waiting).status_code == 410
    await eventually(lambda: is_swept(world))
    assert await left_of(world, "earlier-w", "asked-w", "late-w", "someone-in") == []
    assert (await world.get("/v1/usage"))["total"]["calls"] == 2
    assert await findings(world.store) == []


async def test_a_gateway_call_in_flight_brings_nothing_back(new_world):
    world = await new_world(seal_seconds=0.05)
    gate = threading.Event()
    world.stack.callback(gate.set)
    world.sim.script(Reply("late-words and more", hold=gate))
    body = SETTINGS | {"messages": [user("asked-words")], "stream": True}
    headers = {"onrecord-user": "someone-in-flight", "onrecord-conversation": "named-words"}
    waiting = asyncio.create_task(world.request("POST", "/v1/messages", body, headers=headers))
    await eventually(lambda: world.sent)
    receipt = await (await world.another(with_worker=False)).erase_user("someone-in-flight")
    assert len(receipt["erased"]) == 1
    gate.set()
    await waiting
    await eventually(lambda: is_swept(world))
    assert await left_of(world, "asked-w", "late-w", "someone-in", "named-w") == []
    assert await findings(world.store) == []


@sqlite_only
async def test_a_step_that_fails_is_on_the_receipt_and_a_repeat_finishes_it(new_world, monkeypatch):
    world = await new_world(seal_seconds=3600)
    conversation = await world.create()
    world.sim.script("live-words")
    await world.run(conversation, "Hi")

    async def fail(*_):
        return False

    with monkeypatch.context() as patch:
        patch.setattr(world.store.bus, "forget", fail)
        patch.setattr(world.store.database, "scrub", fail)
        receipt = await world.erase(conversation)
        await cleanup.sweep_waiting(world.store)
    assert receipt["pending"] == [cleanup.LIVE_EVENTS, cleanup.LOG]
    assert not receipt["complete"]
    assert b"live-words" in in_memory(world.store)
    assert (await world.erase(conversation))["complete"]
    assert await left_of(world, "live-words") == []


async def test_a_change_that_an_erasure_overtakes_is_told_so(world):
    conversation = await world.create()
    elsewhere = await world.another(with_worker=False)
    number = ids.parse_conversation(conversation)
    world.store.cache.forget(number)

    async def rename(change):
        await elsewhere.erase(conversation)
        world.store.database.encryption.forget_all()
        change.row.title = "late-words"

    with pytest.raises(Erased):
        await world.store.change(WORKER, number, rename)
    assert await left_of(world, "late-words") == []
