"""Budgets and concurrency limits hold for a tenant and for each user, through any process."""

import asyncio
from decimal import Decimal

from store.records.ids import conversation_id
from store.runs import leases
from store.simulator import Fault, Reply
from tests.support.api import code_of, eventually
from tests.support.edits import COMPACTING, edits
from tests.support.messages import SETTINGS, TOOLS, text, tool_result, tool_use, user
from tests.support.streams import held
from tests.support.travel import travel
from tests.support.world import sqlite_only


async def start(api, conversation):
    body = {"messages": [user("Hi")], "background": True}
    return await api.request("POST", f"/v1/conversations/{conversation}/runs", body)


async def test_a_budget_counts_true_usage_for_the_tenant_and_for_each_user(world, monkeypatch):
    await world.set_policy(user_limits={"budget_tokens": 50_000, "period": "day"})
    ann = await world.create(edits(COMPACTING), user="ann")
    bob = await world.create(user="bob")
    # Nearly all of this is read by the summariser, which the API's top-level usage leaves out.
    spent = Decimal((await world.run(ann, "word " * 60_000))["cost_usd"])
    refused = await start(world, ann)
    assert (refused.status_code, refused.headers["x-should-retry"]) == (429, "false")
    assert "This user's budget of 50,000 tokens a day" in refused.json()["error"]["message"]
    shown = await (await world.mint("ann")).run(ann, "Hi", status=429)
    assert (code_of(shown), "50,000" in str(shown)) == ("budget_exceeded", False)
    assert (len(world.sent), len(await world.messages(ann))) == (1, 2)
    spent += Decimal((await world.run(bob, "Hi"))["cost_usd"])

    await world.set_policy(limits={"budget_usd": str(spent)})
    refused = await world.run(bob, "Hi", status=429)
    assert f"The tenant's budget of ${spent} a month" in refused["error"]["message"]
    stranger = await world.caller("app", "other")
    await stranger.run(await stranger.create(user="ann"), "Hi")

    travel(monkeypatch, 31)
    assert (await world.run(ann, "Hi"))["status"] == "completed"


@sqlite_only
async def test_a_run_stops_between_calls_once_the_budget_is_spent(world):
    await world.set_policy(limits={"budget_tokens": 500})
    pause = Reply([text("word " * 200)], stop_reason="pause_turn")
    world.sim.script(*[pause] * 5)
    run = await world.run(await world.create(), "Go on and on.")
    assert (run["status"], run["error"]["type"]) == ("failed", "budget_exceeded")
    # The second call was made: the first one's estimate had given way to its true usage.
    assert len(run["messages"]) == len(world.sent) == 2


@sqlite_only
async def test_calls_in_flight_and_calls_with_no_known_outcome_count_at_their_estimate(new_world):
    world = await new_world(max_attempts=1)
    # 1,024 tokens of output are estimated at about a cent, and the real replies cost far less.
    await world.set_policy(user_limits={"budget_usd": "0.01"})
    await world.post("/v1/user_limits", {"user": "bob", "limits": {"budget_tokens": 1000}})
    for name in ("ann", "bob"):
        first, second = await world.create(user=name), await world.create(user=name)
        with held(world):
            run = (await start(world, first)).json()
            refused = await start(world, second)
            assert (code_of(refused.json()), refused.headers["retry-after"]) == (
                "budget_exceeded",
                "1",
            )
        await world.ended(run)
        world.sim.script(Fault("disconnect"))
        await world.run(second, "Hi")
        assert [call["status"] for call in await world.calls(second)] == ["unknown"]
        assert code_of(await world.run(first, "Hi", status=429)) == "budget_exceeded"


@sqlite_only
async def test_an_unpriced_model_is_refused_under_a_money_budget(world):
    unpriced = "claude-opus-9-9"
    advisor = {"type": "advisor_20260301", "name": "advisor", "model": unpriced}
    uses = ({"model": unpriced}, {"fallbacks": [{"model": unpriced}]}, {"tools": [advisor]})
    conversations = [await world.create(settings) for settings in uses]
    await world.set_policy(limits={"budget_usd": 100})
    for conversation in conversations:
        refused = await world.run(conversation, "Hi", status=429)
        assert (code_of(refused), unpriced in str(refused)) == ("model_unpriced", True)
    assert world.sent == []
    await world.set_policy(limits={"budget_usd": None, "budget_tokens": 10**6})
    assert (await world.run(conversations[0], "Hi"))["status"] == "completed"


async def test_concurrency_limits_hold_under_simultaneous_requests(world):
    apis = [world, await world.another(), await world.another(with_worker=False)]
    await world.set_policy(limits={"concurrency": 5}, user_limits={"concurrency": 2})
    users = ["ann"] * 9 + [f"user {number}" for number in range(12)]
    conversations = [await world.create(user=name) for name in users]
    for _ in range(2):  # Every place is free again once its run has ended.
        with held(world, count=5):
            runs = []
            for group, allowed in ((conversations[:9], 2), (conversations[9:], 3)):
                answers = await asyncio.gather(*map(start, apis * 4, group))
                runs += [each.json() for each in answers if each.status_code == 200]
                refused = [each for each in answers if each.status_code == 429]
                assert len(refused) == len(group) - allowed
                assert {code_of(each.json()) for each in refused} == {"concurrency_limit"}
                assert refused[0].headers["retry-after"] == "1"
            behind = await world.run(runs[0]["conversation_id"], "Queued", background=True)
            assert len(runs) == 5
        for run in (*runs, behind):
            await world.ended(run)


async def test_a_burst_of_requests_does_not_slip_under_a_budget_together(world):
    apis = [world, await world.another(), await world.another(with_worker=False)]
    await world.set_policy(user_limits={"budget_tokens": 3000})  # Room for three estimates.
    conversations = [await world.create(user="ann") for _ in range(12)]
    with held(world, count=12):
        answers = await asyncio.gather(*map(start, apis * 4, conversations))
        paths = [f"/v1/runs/{each.json()['id']}" for each in answers if each.status_code == 200]

        async def all_have_been_tried():
            return all([(await world.get(path))["status"] != "queued" for path in paths])

        await eventually(all_have_been_tried)
        assert sum([len(await world.calls(each)) for each in conversations]) == 3


@sqlite_only
async def test_a_run_held_back_by_tool_calls_needs_a_place_to_go_on(world):
    await world.set_policy(limits={"concurrency": 1})
    conversation = await world.create({"tools": TOOLS})
    with held(world, [text("Let me see."), tool_use("t1")]):
        first = await world.run(conversation, "Look it up.", background=True)
        waiting = await world.run(conversation, "And then this.", background=True)
    await world.ended(first)
    with held(world):
        other = await world.run(await world.create(), "Hi", background=True)
        await world.append(conversation, user([tool_result("t1")]), status=429)
    await world.ended(other)
    await world.append(conversation, user([tool_result("t1")]))
    assert (await world.ended(waiting))["status"] == "completed"


@sqlite_only
async def test_the_gateway_is_under_the_same_limits(world):
    await world.set_policy(limits={"concurrency": 2})
    request = ("POST", "/v1/messages", SETTINGS | {"messages": [user("Hi")]})
    with held(world, count=2):
        calls = [asyncio.create_task(world.request(*request)) for _ in range(6)]
        await eventually(lambda: sum(call.done() for call in calls) == 4)
        assert (await start(world, await world.create())).status_code == 429
    statuses = sorted(each.status_code for each in await asyncio.gather(*calls))
    assert statuses == [200] * 2 + [429] * 4
    await world.set_policy(limits={"budget_tokens": 1})
    assert code_of(await world.post(*request[1:], status=429)) == "budget_exceeded"
    assert len(world.sent) == 2


@sqlite_only
async def test_a_gateway_call_beside_a_run_is_judged_by_itself(world):
    conversation = await world.create()
    body, named = SETTINGS | {"messages": [user("Hi")]}, {"onrecord-conversation": conversation}
    with held(world):
        run = (await start(world, conversation)).json()
        await eventually(lambda: world.sent)
        for limits, extra, code in (
            ({"budget_usd": 100}, {"fallbacks": [{"model": "claude-opus-9-9"}]}, "model_unpriced"),
            ({"concurrency": 1}, {}, "concurrency_limit"),
        ):
            await world.set_policy(limits=limits)
            refused = await world.post("/v1/messages", body | extra, headers=named, status=429)
            assert code_of(refused) == code
    await world.ended(run)


@sqlite_only
async def test_without_limits_nothing_is_counted(world, monkeypatch):
    database, statements = world.store.database, []
    fetch = database.fetch

    async def noting(query, /, **params):
        statements.append(query.compiled(database.dialect).sql)
        return await fetch(query, **params)

    monkeypatch.setattr(database, "fetch", noting)
    conversation = await world.create(user="ann")
    for is_limited in (False, True):
        await world.run(conversation, "Hi")
        for table in ("tallies", "gates"):
            assert any(f"FROM {table}" in each for each in statements) == is_limited
        await world.set_policy(user_limits={"budget_usd": 5, "concurrency": 5})


async def test_one_tenants_backlog_does_not_starve_another(new_world):
    world = await new_world(with_worker=False)
    for _ in range(12):
        await start(world, await world.create())
    small = await world.caller("app", "small")
    assert len(await leases.claim(world.store, 1, 2, ())) == 2
    latecomers = {await small.create() for _ in range(2)}
    for conversation in latecomers:
        await start(small, conversation)
    claimed = [await leases.claim(world.store, 1, 1, ()) for _ in latecomers]
    assert {conversation_id(each) for (each,) in claimed} == latecomers
