"""Gateway calls are recorded when their process stops, and noticed when it dies."""

import asyncio
import signal

import pytest

from store.calls import calls
from store.db.tables.conversations import Call
from store.records import clock
from tests.support.api import Api, eventually
from tests.support.commands import Process
from tests.support.messages import SETTINGS, user
from tests.support.streams import held
from tests.support.verified import findings

HELLO = SETTINGS | {"messages": [user("Hello")]}


async def start_calls(world, api, count):
    bodies = [HELLO | {"stream": bool(number % 2)} for number in range(count)]
    tasks = [asyncio.create_task(api.request("POST", "/v1/messages", body)) for body in bodies]
    await eventually(lambda: len(world.sent) == count)
    return asyncio.gather(*tasks, return_exceptions=True)


async def statuses(world):
    return [call.status for call in await world.store.database.find(Call)]


async def test_on_sigterm_every_call_that_outlasts_the_drain_is_recorded(new_world):
    world = await new_world(with_worker=False)
    async with Process(world.variables, "serve", "--port", "0") as process:
        with held(world, count=20):
            answers = await start_calls(world, Api(await world.connect(process.url), world.key), 20)
            assert await process.stop() == 0
            assert await statuses(world) == ["cancelled"] * 20
            assert {answer.status_code for answer in (await answers)[::2]} == {503}
    assert (await world.get("/v1/usage"))["total"]["calls"] == 20
    assert await findings(world.store) == []


@pytest.mark.parametrize("backend", ["postgres"])
async def test_after_kill_9_a_concurrency_limit_is_freed(new_world, quick_changes):
    world = await new_world(lease_seconds=2)
    await world.set_policy(limits={"concurrency": 2})
    async with Process(world.variables, "serve", "--port", "0", "--no-worker") as process:
        with held(world, count=2):
            answers = await start_calls(world, Api(await world.connect(process.url), world.key), 2)
            await process.stop(signal.SIGKILL)
            await answers

    async def are_given_up():
        return await statuses(world) == ["unknown"] * 2

    await eventually(are_given_up)
    await world.post("/v1/messages", HELLO)


async def test_heartbeats_keep_calls_that_outlast_the_lease(new_world, monkeypatch):
    """The clock moves only between heartbeats, so a busy machine cannot make one late."""
    lease, now = 0.2, clock.now()
    monkeypatch.setattr(clock, "now", lambda: now)
    world = await new_world(lease_seconds=lease)

    async def are_renewed():
        deadlines = [call.deadline for call in await world.store.database.find(Call)]
        return all(clock.after(lease / 2, now) < at < clock.after(lease, now) for at in deadlines)

    with held(world, count=2):
        answers = await start_calls(world, world, 2)
        for _ in range(4):
            now = clock.after(lease / 2, now)
            await calls.give_up_overdue(world.store)
            await eventually(are_renewed)
        assert await statuses(world) == ["running"] * 2
    await answers
    assert await statuses(world) == ["completed"] * 2
