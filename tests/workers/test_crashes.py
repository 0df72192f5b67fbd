"""Whatever dies, the transcript gets one reply and every attempt stays on the record."""

import asyncio
import signal
import threading

import pytest

from store.errors import Unavailable
from store.records import clock
from store.runs import leases, steps
from store.runs.steps import MAX_CRASHES
from store.simulator import Reply
from tests.support.api import Api, eventually
from tests.support.commands import Process
from tests.support.messages import text_of
from tests.support.servers import Postgres
from tests.support.streams import held
from tests.support.verified import findings
from tests.support.world import sqlite_only
from workers.driver import Driver


async def statuses(world, conversation):
    return [call["status"] for call in await world.calls(conversation)]


async def test_a_conversation_continues_in_another_process_after_kill_9(new_world):
    world, hold = await new_world(with_worker=False, lease_seconds=1), threading.Event()
    world.sim.script("First.", Reply("Never finished.", hold=hold), "Second.", "Third.")
    async with Process(world.variables, "serve", "--port", "0") as first:
        api = Api(await world.connect(first.url), world.key)
        conversation = await api.create()
        await api.run(conversation, "One")
        run = await api.run(conversation, "Two", background=True)
        await eventually(lambda: len(world.sent) == 2)
    hold.set()
    async with Process(world.variables | {"ONRECORD_LEASE_SECONDS": "30"}, "worker"):
        assert (await world.ended(run))["lower_bound"]
        await world.run(conversation, "Three")
    assert await world.said(conversation) == ["One", "First.", "Two", "Second.", "Three", "Third."]
    assert await statuses(world, conversation) == ["completed", "unknown", "completed", "completed"]
    assert (await world.get("/v1/usage"))["total"]["lower_bound"]
    await world.assert_requests_rebuild(conversation)
    assert await findings(world.store) == []


@pytest.mark.parametrize("backend", ["postgres"])
async def test_a_suspended_worker_cannot_append_but_its_cost_is_recorded(new_world):
    world, hold = await new_world(with_worker=False, lease_seconds=1), threading.Event()
    conversation = await world.create()
    world.sim.script(Reply("Too late.", hold=hold), "In time.")
    async with Process(world.variables, "worker") as sleeper:
        run = await world.run(conversation, "Hi", background=True)
        await eventually(lambda: world.sent)
        sleeper.send(signal.SIGSTOP)
        hold.set()  # The reply has to be there when it wakes, or it rightly cancels the call.
        await world.serve()
        await world.ended(run)
        sleeper.send(signal.SIGCONT)

        async def reported():
            return await statuses(world, conversation) == ["completed", "completed"]

        await eventually(reported)
    late, _ = await world.calls(conversation)
    assert (late["message_id"], late["cost_usd"] != "0") == (None, True)
    assert text_of(await world.get(f"/v1/calls/{late['id']}/response")) == "Too late."
    assert await world.said(conversation) == ["Hi", "In time."]
    total = (await world.get("/v1/usage"))["total"]
    assert (total["calls"], total["lower_bound"]) == (2, False)
    assert await findings(world.store) == []


async def test_heartbeats_keep_a_call_that_outlasts_the_lease(new_world, monkeypatch):
    """The clock moves only between heartbeats, so a busy machine cannot make one late."""
    lease, now = 0.2, clock.now()
    monkeypatch.setattr(clock, "now", lambda: now)
    world = await new_world(lease_seconds=lease)
    assert world.service.worker._heartbeat_seconds() < lease / 2
    await world.serve()
    conversation = await world.create()

    async def is_renewed():
        return await leases.seconds_until_due(world.store) == lease

    with held(world):
        run = await world.run(conversation, "Hi", background=True)
        await eventually(lambda: world.sent)
        for _ in range(4):
            now = clock.after(lease * 0.9, now)
            assert await leases.claim(world.store, 1, 1, ()) == []
            await eventually(is_renewed)
    await world.ended(run)
    assert await statuses(world, conversation) == ["completed"]


@sqlite_only
@pytest.mark.parametrize(
    ("seconds", "expected"), [(30, ["completed"]), (0, ["cancelled", "completed"])]
)
async def test_on_sigterm_a_worker_finishes_its_call_or_hands_it_over(new_world, seconds, expected):
    world = await new_world(with_worker=False, drain_seconds=seconds)
    conversation, hold = await world.create(), threading.Event()
    world.sim.script(Reply("A slow answer.", delay=0.1, hold=hold), "A slow answer.")
    async with Process(world.variables, "worker") as worker:
        run = await world.run(conversation, "Hi", background=True)
        await eventually(lambda: world.sent)
        worker.send(signal.SIGTERM)
        if seconds:
            hold.set()
        assert await worker.process.wait() == 0
    await world.serve()  # The lease is 30 seconds, so only a handover lets this one start.
    await world.ended(run)
    assert await statuses(world, conversation) == expected
    assert await world.said(conversation) == ["Hi", "A slow answer."]


@sqlite_only
async def test_a_run_that_keeps_losing_its_worker_fails(new_world, monkeypatch):
    world = await new_world(lease_seconds=0.05)
    conversation = await world.create()

    async def vanish(driver, step):
        return None

    with monkeypatch.context() as patch:
        patch.setattr(Driver, "_send", vanish)
        run = await world.run(conversation, "Hi")
    assert run["error"]["type"] == "worker_lost"
    assert await statuses(world, conversation) == ["unknown"] * MAX_CRASHES


@pytest.mark.parametrize("is_kept", [False, True])
async def test_a_commit_that_fails_or_only_seems_to_leaves_one_reply(
    new_world, monkeypatch, is_kept
):
    world = await new_world(lease_seconds=1, seal_seconds=1000, pack_after_seconds=1000)
    commit = world.store.database.commit
    for failing in range(3):
        conversation, commits = await world.create(), iter(range(100))

        async def unreliable(*batch, failing=failing, commits=commits):
            fails = next(commits) == failing
            if is_kept or not fails:
                await commit(*batch)
            if fails:
                raise Unavailable("The connection was lost.")

        world.sim.script(Reply("Pausing.", "pause_turn"), "Done.")
        body, key = {"messages": [{"role": "user", "content": "Hi"}]}, f"key {failing}"
        with monkeypatch.context() as patch:
            patch.setattr(world.store.database, "commit", unreliable)
            for _ in range(2):
                path = f"/v1/conversations/{conversation}/runs"
                answer = await world.request("POST", path, body, headers={"idempotency-key": key})
        assert answer.json()["status"] == "completed"
        assert await world.said(conversation) == ["Hi", "Pausing.", "Done."]
        assert "running" not in await statuses(world, conversation)
    assert await findings(world.store) == []


@sqlite_only
async def test_a_finished_answer_waits_for_the_database(new_world, postgres):
    with Postgres(durable=True) as own:
        url, hold = own.create_database(), threading.Event()
        world = await new_world(database_url=url, lease_seconds=1)
        conversation = await world.create()
        world.sim.script(Reply("Worth keeping.", hold=hold))
        run = await world.run(conversation, "Hi", background=True)
        await eventually(lambda: world.sent)
        await asyncio.to_thread(own.stop)
        hold.set()
        await eventually(lambda: world.sent[0].completed)
        await world.get(f"/v1/runs/{run['id']}", status=503)
        await asyncio.sleep(1.2)  # The lease lapses meanwhile.
        await asyncio.to_thread(own.start)
        await world.ended(run)
        assert await world.said(conversation) == ["Hi", "Worth keeping."]
        assert await statuses(world, conversation) == ["completed"]


@sqlite_only
@pytest.mark.parametrize(("can_report", "kind"), [(True, "api_error"), (False, "worker_lost")])
async def test_a_fault_before_any_call_ends_the_run_too(new_world, monkeypatch, can_report, kind):
    world = await new_world(with_worker=False, lease_seconds=0.05)
    await world.serve()
    conversation = await world.create()
    with monkeypatch.context() as patch:
        patch.setattr(steps, "_step", None)
        patch.setattr(steps, "abort", steps.abort if can_report else None)
        run = await world.run(conversation, "Hi")
    assert (run["error"]["type"], len(run["waiting_input"])) == (kind, 1)
    assert (await world.run(conversation, "Hi again"))["status"] == "completed"
