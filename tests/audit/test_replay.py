"""Replays, judged by what the simulator really had in view."""

import asyncio
import json
import threading

import pytest

from store.records import ids
from store.records.callers import WORKER
from store.simulator import Fault, Reply
from tests.audit.scenes import ALLERGY, CLEARING, FILLER, part, ranges, tool_loop
from tests.support import logs
from tests.support.api import code_of, eventually
from tests.support.edits import COMPACTING, edits
from tests.support.gateway import Chat
from tests.support.messages import MODEL, TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.platforms import each_platform, model_on, world_on
from tests.support.travel import travel
from tests.support.verified import findings
from tests.support.world import sqlite_only

WEIGHT = "Weighs 61 kg"
RESULTS = [ALLERGY + FILLER, WEIGHT + FILLER, "Lives alone" + FILLER]
THINKING = {"type": "thinking", "thinking": ""}
LONG = "All work and no play. " * 10_000


async def replay(api, call, restore="all", status=200, headers=None, **fields):
    body = {"restore": restore, "samples": 1, **fields}
    return await api.post(f"/v1/calls/{call}/replay", body, status=status, headers=headers)


async def received(world, report):
    """What the simulator got for the first as-was sample, and for the first restored one."""
    by_id, found = {each.request_id: each for each in world.sent}, []
    for call in (report["as_was"][0], report["restored"][0]):
        assert call["status"] == "completed", call["error"]
        assert await world.rebuilt(call["id"]) == by_id[call["request_id"]].body
        await world.get(f"/v1/calls/{call['id']}/view")
        found.append(by_id[call["request_id"]])
    return found


async def read(world, report):
    return [each.passes[-1].text for each in await received(world, report)]


def block(conversation, message, index=0):
    return {"message_id": part("msg", conversation, message), "index": index}


def differences(report, side):
    return {each["type"] for each in report["differences"][side]}


async def forgetful(world, **fields):
    """A conversation, and its fourth call, in which the first two results were cleared."""
    conversation = await tool_loop(world, RESULTS, **fields)
    return conversation, part("call", conversation, 4)


async def test_a_replay_is_billed_and_linked_but_leaves_the_conversation_as_it_was(world):
    conversation, call = await forgetful(world)
    path, original = f"/v1/conversations/{conversation}", world.sent[-1].body
    before, transcript = await world.get(path), await world.messages(conversation)
    asked = await world.get(f"{path}/ask", phrase=ALLERGY)
    history = await world.get(f"{path}/messages/{part('msg', conversation, 3)}/history")
    world.sim.responder = lambda seen: "No penicillin." if ALLERGY in seen.text else "Penicillin."

    report = await replay(world, call, samples=2)

    as_was, _ = await received(world, report)
    assert as_was.body == original
    assert [each["content"] for each in report["as_was"]] == [[text("Penicillin.")]] * 2
    assert [each["content"] for each in report["restored"]] == [[text("No penicillin.")]] * 2
    samples = report["as_was"] + report["restored"]
    assert {(each["replay_of"], each["source"], each["message_id"]) for each in samples} == {
        (call, "replay", None)
    }
    assert [[b["state"] for b in each["blocks"]] for each in (report["original"], *samples)] == [
        *[["cleared"] * 2] * 3,
        *[["seen"] * 2] * 2,
    ]
    assert len(report["caveats"]) == 1
    assert "evidence, not proof" in report["caveats"][0]
    after = await world.get(path)
    assert float(after["cost_usd"]) == pytest.approx(
        float(before["cost_usd"]) + float(report["cost_usd"])
    )
    assert float(report["cost_usd"]) > 0
    assert (after["head"], after["updated_at"]) == (before["head"], before["updated_at"])
    assert await world.messages(conversation) == transcript
    assert await world.get(f"{path}/ask", phrase=ALLERGY) == asked
    assert await world.get(f"{path}/messages/{part('msg', conversation, 3)}/history") == history
    await world.run(conversation, "And now?")
    assert ranges(await world.get(f"{path}/ask", phrase=ALLERGY))[-2:] == [(4, 4), (9, 9)]
    assert await findings(world.store) == []
    await world.erase(conversation)
    await replay(world, call, status=410)
    assert await findings(world.store) == []


@sqlite_only
async def test_only_the_chosen_result_comes_back(world):
    conversation, call = await forgetful(world)
    report = await replay(world, call, [block(conversation, 5)])
    as_was, restored = await read(world, report)
    assert (WEIGHT in as_was, WEIGHT in restored, ALLERGY in restored) == (False, True, False)
    assert differences(report, "restored") == {"replay_restored", "replay_blanked", "replay_edits"}
    (gone,) = (await world.get(f"/v1/calls/{report['restored'][0]['id']}/cleared"))["data"]
    assert (gone["message_id"], gone["cause"]) == (part("msg", conversation, 3), "replay")
    assert await findings(world.store) == []


@sqlite_only
@pytest.mark.parametrize("kind", ["in this call", "earlier", "on demand"])
async def test_compacted_content_comes_back_and_no_new_summary_is_written(world, kind):
    is_threshold = kind != "on demand"
    conversation = await tool_loop(world, RESULTS[:2], [COMPACTING] if is_threshold else [])
    world.sim.script(Reply([THINKING, text("Noted.")], summary="They asked for things."))
    run = await world.run(conversation, LONG if is_threshold else "Thanks.")
    if not is_threshold:
        await world.ended(await world.post(f"/v1/conversations/{conversation}/compact", {}))
    if kind != "in this call":
        run = await world.run(conversation, "What can they take?")
    call, original = run["call_ids"][-1], world.sent[-1].passes[-1].text

    one = await replay(world, call, [block(conversation, 3)])
    as_was, restored = await received(world, one)
    assert [each.kind for each in (*as_was.passes, *restored.passes)] == ["message"] * 2
    assert as_was.passes[0].text == original
    assert (ALLERGY in restored.passes[0].text, WEIGHT in restored.passes[0].text) == (True, False)
    (carrier,) = [each for each in restored.passes[0].shown if ALLERGY in each.text]
    assert carrier.type == "tool_result"
    assert len(one["caveats"]) == 1

    last = await replay(world, call, [block(conversation, 7)])
    summary = "They asked for things." if is_threshold else "Simulated summary"
    for phrase in (summary, "What can they take?")[: 1 + (kind == "earlier")]:
        view = await world.get(f"/v1/calls/{last['restored'][0]['id']}/ask", phrase=phrase)
        assert view["answer"] in ("seen", "summary_only")

    whole = await replay(world, call)
    _, restored = await received(world, whole)
    assert not any(each.is_summary for each in restored.passes[0].blocks)
    assert ALLERGY in restored.passes[0].text
    assert WEIGHT in restored.passes[0].text
    assert await findings(world.store) == []


def blanking(history):
    return [
        user([tool_result("t0", "[gone]")])
        if ALLERGY in json.dumps(each) and len(history) > 3
        else each
        for each in history
    ]


def trimming(history):
    return history[4:] if len(history) > 5 else history


@sqlite_only
@pytest.mark.parametrize("shape", [blanking, trimming])
@pytest.mark.parametrize("is_all", [True, False])
async def test_what_a_gateway_client_removed_itself_comes_back(world, shape, is_all):
    chat = Chat(world, name="ward", shape=shape, tools=TOOLS)
    await chat.say("Look the patient up.", [THINKING, tool_use("t0")])
    await chat.say([tool_result("t0", RESULTS[0])], "Found them in the register.")
    chat.shape = shape if shape is trimming else list
    await chat.say("Thank you for that.", "You are welcome, as ever.")
    chat.shape, chat.settings["model"] = shape, "claude-sonnet-5"
    conversation = await chat.say("What can they take?")

    report = await replay(world, chat.call, "all" if is_all else [block(conversation, 3)])

    as_was, restored = await read(world, report)
    assert (ALLERGY in as_was, ALLERGY in restored) == (False, True)
    assert ("Look the patient up." in restored) == (is_all or shape is blanking)
    assert {each["cause"] for each in report["as_was"][0]["blocks"]} == {"client"}
    assert {each["state"] for each in report["restored"][0]["blocks"]} <= {"seen", "unknown"}
    length = len(await chat.transcript())
    assert await chat.say("Anything else?") == conversation
    assert len(await chat.transcript()) == length + 2
    assert await findings(world.store) == []


@sqlite_only
async def test_an_imported_call_is_replayed_though_its_log_kept_no_headers(world):
    history = [user("Look things up.")]
    for number, content in enumerate(RESULTS):
        history += [assistant([tool_use(f"t{number}")]), user([tool_result(f"t{number}", content)])]
    request = logs.request(*history) | {"tools": TOOLS, "temperature": 0.2} | edits(CLEARING)
    answered = world.sim.answer(request, ["context-management-2025-06-27"], version="2023-06-01")
    pair = {"request": request, "response": answered.response}
    (conversation,) = (await world.post("/v1/imports", logs.lines([pair])))["conversation_ids"]
    as_was, restored = await read(world, await replay(world, part("call", conversation, 1)))
    assert (ALLERGY in as_was, ALLERGY in restored) == (False, True)


@sqlite_only
@each_platform
async def test_every_platform_replays_in_its_own_form(new_world, platform):
    world = await world_on(new_world, platform)
    conversation, call = await forgetful(world, settings={"model": model_on(platform)})
    original = world.sent[-1].body
    report = await replay(world, call, [block(conversation, 3)])
    as_was, restored = await received(world, report)
    assert as_was.body == original
    assert ALLERGY in restored.passes[-1].text
    assert report["restored"][0]["platform"] == platform
    assert float(report["restored"][0]["cost_usd"]) > 0


@sqlite_only
@pytest.mark.parametrize("platform", ["anthropic", "vertex"])
async def test_a_call_from_another_platform_goes_to_the_tenants_own(new_world, platform):
    world = await (new_world() if platform == "anthropic" else world_on(new_world, platform))
    request = logs.request(user("Hello")) | {"model": model_on("bedrock")}
    pair = {"request": request | {"anthropic_version": "bedrock-2023-05-31"}}
    imported = await world.post("/v1/imports", logs.lines([pair | {"response": logs.reply("Hi")}]))
    report = await replay(world, part("call", imported["conversation_ids"][0], 1))
    assert await read(world, report) == ["Hello"] * 2
    assert (report["as_was"][0]["platform"], report["as_was"][0]["model"]) == (platform, MODEL)
    assert "replay_platform" in differences(report, "as_was")


@sqlite_only
async def test_a_call_whose_request_is_not_on_record_is_refused(world):
    entries = [
        {"type": "user", "uuid": "a", "parentUuid": None, "message": user("Hello")},
        {"type": "assistant", "uuid": "b", "parentUuid": "a", "message": logs.reply("Hi")},
    ]
    session = {"sessionId": "s", "timestamp": "2026-03-01T10:00:00Z"}
    imported = await world.post("/v1/imports", logs.lines([each | session for each in entries]))
    refused = await replay(world, part("call", imported["conversation_ids"][0], 1), status=409)
    assert (code_of(refused), world.sent) == ("request_unrecorded", [])


@sqlite_only
async def test_the_api_is_left_nothing_to_run_and_no_tool_is_run_here(world):
    tools = [
        TOOLS[0] | {"allowed_callers": ["direct", "code_execution_20260120"]},
        {"type": "code_execution_20260120", "name": "code_execution"},
        {"type": "web_fetch_20260209", "name": "web_fetch"},
        {"type": "send_money_20990101", "name": "send_money"},
        {"type": "mcp_toolset", "mcp_server_name": "crm"},
    ]
    server = {
        "type": "url",
        "name": "crm",
        "url": "https://crm.example",
        "authorization_token": "s",
    }
    settings = {"tools": tools, "mcp_servers": [server]}
    conversation = await world.create(settings, options={"memory": "user"}, user="ann")
    container = {"id": "container_1", "expires_at": "2099-01-01T00:00:00Z"}
    world.sim.script(Reply([THINKING, text("Ready.")], container=container))
    await world.run(conversation, "Start.")
    run = await world.run(conversation, "Go on.")
    assert "container" in world.sent[-1].json
    saving = tool_use("m1", "memory", command="create", path="/memories/a", file_text="x")
    world.sim.script([saving], [saving])

    report = await replay(world, run["call_ids"][-1])

    for each in await received(world, report):
        assert not {"container", "mcp_servers"} & each.json.keys()
        assert {tool.get("type") for tool in each.json["tools"]} == {None, "memory_20250818"}
        assert b"allowed_callers" not in each.body
    assert differences(report, "as_was") == {
        f"replay_{name}" for name in ("server_tools", "mcp", "container", "thinking_dropped")
    }
    assert report["as_was"][0]["content"][0]["name"] == "memory"
    assert (await world.get("/v1/memory", user="ann"))["data"] == []
    assert len(world.sent) == 4


@sqlite_only
async def test_all_tool_use_is_forbidden_where_a_message_defines_a_server_tool(world):
    fetch = {"type": "web_fetch_20250910", "name": "web_fetch"}
    adding = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": fetch}}
    run = await world.run(await world.create(), "Hello", {"role": "system", "content": [adding]})
    for each in await received(world, await replay(world, run["call_ids"][0])):
        assert each.json["tool_choice"] == {"type": "none"}


@sqlite_only
async def test_what_the_tenants_platform_lacks_is_refused(new_world):
    world = await world_on(new_world, "bedrock")
    pair = {
        "request": logs.request(user("Hello")) | {"speed": "fast"},
        "response": logs.reply("Hi"),
    }
    imported = await world.post("/v1/imports", logs.lines([pair]))
    refused = await replay(world, part("call", imported["conversation_ids"][0], 1), status=400)
    assert code_of(refused) == "unsupported_on_platform"


@sqlite_only
async def test_samples_that_end_after_an_erasure_are_billed_and_not_kept(world):
    conversation, call = await forgetful(world)
    release = threading.Event()
    world.sim.script(Reply(hold=release), Reply(hold=release))
    replaying = asyncio.create_task(replay(world, call, status=410))
    await eventually(lambda: len(world.sent) == 6)
    await world.erase(conversation)
    release.set()
    await replaying
    total = (await world.get("/v1/usage"))["total"]
    assert (total["calls"], total["lower_bound"]) == (6, False)
    assert await findings(world.store) == []


@sqlite_only
async def test_a_thread_is_replayed_with_what_the_api_had_held(world):
    chat = Chat(world, betas="message-threads-2026-08-12")
    first = await chat.send([user(ALLERGY)], thread={"type": "create"}, system="Be brief.")
    thread = {"type": "continue", "previous_message_id": first.json()["id"]}
    await chat.send([user("What can they take?")], thread=thread)
    original = world.sent[-1].passes[-1].text
    world.sim.forget()
    assert await read(world, await replay(world, chat.call)) == [original] * 2


@sqlite_only
async def test_what_cannot_be_replayed_is_refused_before_anything_is_spent(world):
    conversation, call = await forgetful(world)
    sample = (await replay(world, call))["as_was"][0]["id"]
    summary = await world.post(f"/v1/conversations/{conversation}/compact", {})
    searching = await world.create(
        {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    )
    world.sim.script([{"type": "server_tool_use", "name": "web_search", "input": {}}], "Found.")
    resumed = (await world.run(searching, "Search."))["call_ids"][-1]
    world.sim.script(Fault("400"))
    failed = (await world.run(await world.create(), "Hello"))["call_ids"][0]
    count = len(world.sent)

    for each in (sample, summary["call_ids"][0], resumed, failed):
        assert code_of(await replay(world, each, status=409)) == "not_replayable"
    for wrong in (block(conversation, 7), block(conversation, 3, 1), block(conversation, 99)):
        assert code_of(await replay(world, call, [wrong], status=400)) == "not_restorable"
    await replay(world, call, [block(searching, 1)], status=404)
    for fields in ({"restore": []}, {"restore": "some"}, {"samples": 0}, {"samples": 11}):
        await replay(world, call, status=400, **fields)
    assert len(world.sent) == count


@sqlite_only
async def test_a_dry_run_estimates_and_spends_nothing(world):
    conversation, call = await forgetful(world)
    planned = await replay(world, call, samples=3, dry_run=True)
    assert (planned["as_was"], planned["restored"], len(world.sent)) == ([], [], 4)
    assert len(await world.calls(conversation)) == 4
    made, estimate = await replay(world, call, samples=3), planned["estimate"]
    assert estimate["calls"] == 6
    assert 0 < float(made["cost_usd"]) < float(estimate["max_cost_usd"])
    assert 0.5 < float(made["cost_usd"]) / float(estimate["cost_usd"]) < 2
    assert made["differences"] == planned["differences"]


@sqlite_only
async def test_an_auditor_needs_the_policy_and_a_user_never_may(world, quick_changes):
    _, call = await forgetful(world, user="ann")
    auditor = await world.caller("auditor")
    assert code_of(await replay(auditor, call, status=403)) == "replay_not_allowed"
    await world.set_policy(auditors_may_replay=True)
    await replay(await world.mint("ann"), call, status=403)
    await replay(await world.caller("admin", "other"), call, status=404)
    await replay(auditor, call)
    await replay(await world.caller("app"), call)
    assert len(await world.all("/v1/access-log", kind="replay")) == 2


async def test_it_counts_against_the_tenants_budget_and_not_the_users(world, quick_changes):
    conversation, call = await forgetful(world, user="ann")

    async def spent():
        return sum((await world.get("/v1/usage"))["total"]["usage"].values())

    own = await spent()
    await world.set_policy(user_limits={"budget_tokens": own + 1, "concurrency": 1})
    release = threading.Event()
    world.sim.script(Reply(hold=release), Reply(hold=release))
    replaying = asyncio.create_task(replay(world, call))
    await eventually(lambda: len(world.sent) == 6)
    assert (await world.run(conversation, "Still here?"))["status"] == "completed"
    release.set()
    await replaying
    calls = await world.calls(conversation)
    own += sum(calls[-1]["usage"].values())
    await world.set_policy(user_limits={"budget_tokens": own + 1})
    assert (await world.run(conversation, "And now?"))["status"] == "completed"
    await world.run(conversation, "Once more?", status=429)

    await world.set_policy(limits={"budget_tokens": await spent() + 3000})
    assert code_of(await replay(world, call, samples=5, status=429)) == "budget_exceeded"
    assert len(world.sent) == 8
    await replay(world, call)


@sqlite_only
async def test_it_does_not_restart_retention(world, quick_changes, monkeypatch):
    conversation, call = await forgetful(world)
    await world.set_policy(retention={"minimum_days": 10})
    travel(monkeypatch, days=11)
    await replay(world, call)
    assert len((await world.erase(conversation))["erased"]) == 1


async def test_a_repeated_request_spends_once_even_through_another_process(world):
    _, call = await forgetful(world)
    headers, other = {"idempotency-key": "once"}, await world.another()
    world.sim.delay = 0.05
    one, two = await asyncio.gather(*(replay(api, call, headers=headers) for api in (world, other)))
    assert one == two
    assert len(world.sent) == 6


@sqlite_only
async def test_a_failed_sample_is_reported_and_is_no_reason_for_a_repair(world):
    conversation, call = await forgetful(world)
    world.sim.script(Fault("400", message="prompt is too long: 2000000 tokens > 1000000 maximum"))
    report = await replay(world, call)
    statuses = sorted(each["status"] for each in report["as_was"] + report["restored"])
    assert statuses == ["completed", "failed"]
    assert any("Not every sample" in each for each in report["caveats"])
    world.sim.script(*[Fault("400", message="prompt is too long: 2 tokens > 1 maximum")] * 2)
    await replay(world, call)
    assert (await world.get(f"/v1/conversations/{conversation}/repair"))["problem"] is None


@sqlite_only
async def test_a_replay_adds_nothing_to_what_the_conversation_is_said_to_have_forgotten(world):
    conversation, call = await forgetful(world)

    async def counts():
        row = (await world.store.read(WORKER, ids.parse_conversation(conversation))).row
        return row.cleared_calls, row.compacted_calls, row.uncertain_calls

    before = await counts()
    await replay(world, call)
    world.sim.script(*[Fault("cut", after=1)] * 2)
    await replay(world, call)
    assert await counts() == before
    assert await findings(world.store) == []


@sqlite_only
async def test_a_call_that_handed_a_later_result_to_running_code_is_refused(world):
    code = {"type": "code_execution_20260120", "name": "code_execution"}
    running = {"type": "server_tool_use", "id": "srv", "name": "code_execution", "input": {}}
    caller = {"caller": {"type": code["type"], "tool_id": "srv"}}
    chat = Chat(world, name="chat", tools=[TOOLS[0] | {"allowed_callers": [code["type"]]}, code])
    await chat.say("Add them up.", [running, tool_use("a") | caller])
    await chat.say([tool_result("a", "1")], [tool_use("b") | caller])
    await chat.say([tool_result("b", "2")], "Three.")
    assert code_of(await replay(world, chat.call, status=409)) == "not_replayable"
