"""What a budget counts for a call whose cost is not known yet, or never will be."""

import asyncio
import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from store.calls import calls
from store.db.tables.conversations import Call
from tests.support.api import code_of, eventually
from tests.support.messages import MODEL, SETTINGS, text, user
from tests.support.streams import following, held
from tests.support.travel import travel
from tests.support.world import sqlite_only

LONG = {"max_tokens": 100_000}  # A dollar's worth.


async def gateway(api, **settings):
    body = SETTINGS | {"stream": True, "messages": [user("Hi")]} | settings
    return await api.request("POST", "/v1/messages", body, headers={"onrecord-user": "ann"})


@pytest.mark.parametrize("seed", range(2))
async def test_only_the_last_of_many_calls_at_once_can_overshoot(world, seed):
    apis = [world, await world.another(), await world.another(with_worker=False)]
    await world.set_policy(limits={"budget_tokens": 10**9}, user_limits={"budget_usd": 2})
    sizes = random.Random(seed).choices([1, 1_000, 30_000, 64_000], k=36)

    async def run(api, size):
        conversation = await api.create({"max_tokens": size}, user="ann")
        body = {"messages": [user("Hi")]}
        return await api.request("POST", f"/v1/conversations/{conversation}/runs", body)

    with held(world, count=len(sizes)):
        tasks = [
            asyncio.create_task(run(api, size) if n % 2 else gateway(api, max_tokens=size))
            for n, (api, size) in enumerate(zip(apis * 12, sizes, strict=True))
            if size > 1 or not n % 2
        ]

        async def are_all_decided():
            # The shortest calls end at once, and give their places back.
            waiting = await world.store.database.find(Call, status="running")
            return len(waiting) + sum(task.done() for task in tasks) == len(tasks) and waiting

        admitted = await eventually(are_all_decided)
        asked = [json.loads(each.body)["max_tokens"] for each in world.sent]
        assert sum(asked) - max(asked) < 200_000
        assert sum(each.estimate for each in admitted) >= 1.99 * 10**12, "refused too early"
    assert {each.status_code for each in await asyncio.gather(*tasks)} == {200, 429}


@sqlite_only
@pytest.mark.parametrize(
    ("settings", "dollars"),
    [
        ({}, "2.04"),
        ({"speed": "fast"}, "4.08"),
        ({"inference_geo": "us"}, "2.244"),
        ({"cache_control": {"type": "ephemeral"}}, "2.05"),
        ({"messages": [user([text("x" * 40_000) | {"cache_control": {"ttl": "1h"}}])]}, "2.08"),
    ],
)
async def test_a_call_in_flight_counts_at_the_rates_that_it_asks_for(world, settings, dollars):
    request = LONG | {"model": "claude-opus-5-5", "messages": [user("x" * 40_000)]} | settings
    ended = []
    end = calls.end

    async def noting(change, call, *rest):
        ended.append(Decimal(call.row.estimate) / 10**12)
        return await end(change, call, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "end", noting)
        await gateway(world, **request)
        await eventually(lambda: ended)
    assert 0 <= ended[0] - Decimal(dollars) < Decimal("0.001")


@sqlite_only
async def test_stopping_a_few_replies_does_not_use_up_a_budget(world):
    await world.set_policy(user_limits={"budget_usd": "0.5"})
    conversation = await world.create(LONG, user="ann")
    for _ in range(15):
        with held(world):
            run = await world.run(conversation, "Go", background=True)
            async with following(world, run) as follower:
                await follower.until_text()
            await world.post(f"/v1/runs/{run['id']}/cancel")
            assert (await world.ended(run))["status"] == "cancelled"
    assert (await world.run(conversation, "Go"))["status"] == "completed"


@sqlite_only
async def test_a_reply_that_is_stopped_late_counts_for_the_time_that_it_ran(new_world, monkeypatch):
    world = await new_world(lease_seconds=3000)
    await world.set_policy(user_limits={"budget_usd": "0.5"})
    conversation = await world.create(LONG, user="ann")
    with held(world):
        run = await world.run(conversation, "Think in silence", background=True)
        async with following(world, run) as follower:
            await follower.until_text()
        travel(monkeypatch, seconds=600)
        await world.post(f"/v1/runs/{run['id']}/cancel")
        await world.ended(run)
    assert code_of(await world.run(conversation, "Go", status=429)) == "budget_exceeded"


@sqlite_only
async def test_a_run_can_wait_behind_a_call_that_holds_the_whole_budget(world):
    await world.set_policy(user_limits={"budget_usd": "0.5"})
    conversation = await world.create(LONG, user="ann")
    with held(world):
        await world.run(conversation, "One", background=True)
        await eventually(lambda: world.sent)
        assert (await gateway(world)).status_code == 429
        behind = await world.run(conversation, "Two", background=True)
    assert (await world.ended(behind))["status"] == "completed"


@sqlite_only
async def test_a_call_whose_process_is_lost_gives_back_most_of_what_it_held(world, monkeypatch):
    await world.set_policy(user_limits={"budget_usd": "0.5"})
    with held(world):
        lost = asyncio.create_task(gateway(world, **LONG))
        await eventually(lambda: world.sent)
        (call,) = await world.store.database.find(Call)
        await world.store.change(
            calls.WORKER, call.conversation, lambda change: calls.give_up(change, call.number)
        )
        (call,) = await world.store.database.find(Call)
        assert (call.status, round(call.estimate / 10**12, 2)) == ("unknown", 0.04)
        assert (await gateway(world)).status_code == 200
    await lost


@sqlite_only
@pytest.mark.parametrize("period", ["day", "month"])
async def test_a_call_dated_in_the_future_counts_from_that_day(world, monkeypatch, period):
    await world.set_policy(limits={"budget_usd": 1, "period": period})
    usage = {"input_tokens": 10**6, "output_tokens": 0}
    entry = {
        "timestamp": (datetime.now(UTC) + timedelta(2)).isoformat(),
        "request": SETTINGS | {"messages": [user("Later")]},
        "response": {"model": MODEL, "content": [text("Yes")], "usage": usage},
    }
    assert (await world.post("/v1/imports", json.dumps(entry).encode()))["calls"] == 1
    assert (await gateway(world)).status_code == 200
    travel(monkeypatch, 2)
    assert code_of((await gateway(world)).json()) == "budget_exceeded"
