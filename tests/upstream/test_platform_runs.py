"""Runs, preview, measuring, repair and the self-test, on each platform."""

import json
from contextlib import suppress
from decimal import Decimal

import httpx2
import pytest

from store.cli import selftest
from store.context.platforms.bedrock import Bedrock
from store.simulator import Fault, Replay, Reply
from store.simulator.frames import MEDIA_TYPE, pack
from tests.evidence import stranger
from tests.runs import test_main_job as main_job
from tests.support.api import code_of
from tests.support.bundles import download
from tests.support.edits import BINDING, clearing, edits
from tests.support.messages import MODEL, SETTINGS, TOOLS, assistant, tool_result, tool_use, user
from tests.support.platforms import OLD_ON_BEDROCK, PROFILE, each_platform, model_on, world_on
from tests.support.verified import findings
from tests.support.world import sqlite_only

pytestmark = sqlite_only

BY_URL = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}


async def last_call(world, run):
    return await world.get(f"/v1/calls/{run['call_ids'][-1]}")


@each_platform
async def test_the_main_job(new_world, platform):
    world = await world_on(new_world, platform, upstream_models=f"{model_on(platform)}={MODEL}")
    await main_job.test_a_run_answers_and_another_process_reads_it_all(world)
    await main_job.test_clearing_shows_in_the_view_and_leaves_the_transcript_intact(world)
    await main_job.test_compaction_is_billed_and_the_next_request_starts_at_the_summary(world)

    for conversation in await world.all("/v1/conversations"):
        await world.assert_requests_rebuild(conversation["id"])
        for call in await world.calls(conversation["id"]):
            assert (call["platform"], call["model"]) == (platform, model_on(platform))
            assert not call["lower_bound"]
    assert {each.platform for each in world.sent} == {platform}
    assert await findings(world.store) == []


@each_platform
async def test_preview_measuring_repair_and_the_selftest(new_world, platform):
    world = await world_on(new_world, platform, {"context_tokens": 40_000})
    settings = {"model": model_on(platform), "tools": TOOLS, **edits(clearing(after=1, keep=1))}
    history = [user("Look.")]
    for name, size in (("t0", 1), ("t1", 200), ("t2", 200)):
        history += [assistant([tool_use(name)]), user([tool_result(name, "fact " * size)])]
    conversation = await world.create(settings, messages=history)
    path = f"/v1/conversations/{conversation}"

    preview = await world.post(f"{path}/preview", {})
    assert preview["tokens"]["before_edits"] > preview["tokens"]["after_edits"] + 200
    context = await world.get(f"{path}/context")
    assert context["request"]["model"] == model_on(platform)
    assert not {"stream", "anthropic_version", "anthropic_beta"} & context["request"].keys()
    call = await last_call(world, await world.run(conversation))
    assert call["request_sha256"] == preview["request_sha256"] == world.sent[-1].sha256
    measured = await world.post(f"/v1/calls/{call['id']}/measure")
    cleared = [row for row in measured["blocks"] if row["state"] == "cleared"]
    assert [(row["tool_use_id"], row["basis"]) for row in cleared] == [("t1", "measured")]

    await world.append(conversation, *[user("word " * 9_000), assistant("Noted.")] * 4)
    assert (await world.run(conversation, "And now?"))["status"] == "failed"
    assert (await world.get(f"{path}/repair"))["problem"]["code"] == "too_long"
    await world.post(f"{path}/repair", {})
    assert (await world.run(conversation, "Again?"))["status"] == "completed"

    model = selftest.usual_model(world.config)
    assert "about $" in selftest.notice(world.config, model)
    assert selftest.conclude(await selftest.perform(world.config, model)) == 0


async def test_older_bedrock_models_get_only_what_they_take_and_are_still_cached(
    new_world, tmp_path
):
    world = await world_on(new_world, "bedrock")
    conversation = await world.create({"model": OLD_ON_BEDROCK, "system": "Be brief. " * 900})
    await world.run(conversation, "word " * 5_000)
    call = await last_call(world, await world.run(conversation, [{"type": "text", "text": "More"}]))

    sent = json.loads(world.sent[-1].body)
    assert world.sent[-1].path == f"/model/{OLD_ON_BEDROCK}/invoke-with-response-stream"
    assert (sent["anthropic_version"], sent["anthropic_beta"]) == ("bedrock-2023-05-31", [BINDING])
    assert not {"cache_control", "context_management", "model", "stream"} & sent.keys()
    assert not {"anthropic-version", "anthropic-beta"} & world.sent[-1].headers.keys()
    assert call["usage"]["cache_read_input_tokens"] > 7_000
    usage = call["usage"]
    listed = 3 * usage["input_tokens"] + 15 * usage["output_tokens"]
    listed += Decimal("3.75") * usage["cache_creation_input_tokens"]
    listed += Decimal("0.3") * usage["cache_read_input_tokens"]
    assert Decimal(call["cost_usd"]) == listed * Decimal("1.1") / 10**6
    assert (await world.messages(conversation))[0]["content"] == "word " * 5_000
    await world.assert_requests_rebuild(conversation)
    assert await findings(world.store) == []
    key = (await world.get("/v1/checkpoint"))["key"]
    rebuilt = stranger.verify(
        await download(world, tmp_path / "bundle.zip", conversation=conversation), key
    )
    assert sorted(rebuilt.values()) == sorted(each.body for each in world.sent)
    (row,) = (await world.get("/v1/usage", group_by="model"))["data"]
    assert row["key"] == "claude-sonnet-4-5"


async def test_what_a_platform_lacks_is_refused_by_name_and_nothing_is_stored(
    new_world, monkeypatch
):
    world = await world_on(new_world, "bedrock")
    usual = SETTINGS | {"model": model_on("bedrock")}
    for settings, named in (
        ({"tools": [{"type": "web_search_20260209", "name": "web_search"}]}, "server tools"),
        ({"mcp_servers": [{"type": "url", "name": "a", "url": "https://a.example"}]}, "MCP"),
        ({"fallbacks": "default"}, "server-side fallback"),
        ({"model": OLD_ON_BEDROCK, "cache_control": {"type": "ephemeral"}}, "top-level cache"),
    ):
        request = usual | settings | {"messages": [user("Hi")]}
        for path, body in (
            ("conversations", {"settings": usual | settings}),
            ("messages", request),
        ):
            answer = await world.post(f"/v1/{path}", body, status=400)
            assert code_of(answer) == "unsupported_on_platform"
            assert named in answer["error"]["message"]
            assert "Amazon Bedrock" in answer["error"]["message"]
    await world.post("/v1/messages", usual | {"messages": [user([BY_URL])]}, status=400)
    assert code_of(await world.get("/v1/models", status=404)) == "unsupported_on_platform"
    monkeypatch.setattr(Bedrock, "max_body_bytes", 5_000)
    await world.post("/v1/messages", usual | {"messages": [user("a" * 5_000)]}, status=413)
    assert await world.all("/v1/conversations") == []

    conversation = await world.create(usual)
    answer = await world.run(conversation, [BY_URL], status=400)
    assert "messages.0.content.0.source: Amazon Bedrock has no URL" in answer["error"]["message"]
    await world.run(conversation, "a" * 5_000, status=413)
    assert (await world.messages(conversation), world.sim.requests) == ([], [])


def exception(kind, message):
    headers = {":message-type": "exception", ":exception-type": kind}
    frame = pack(headers, json.dumps({"message": message}).encode())
    return Replay(200, {"content-type": MEDIA_TYPE}, frame)


@pytest.mark.parametrize("is_run", [True, False])
async def test_bedrock_may_be_silent_only_for_as_long_as_a_think_can_take(new_world, is_run):
    world = await world_on(new_world, "bedrock", stall_seconds=0.5, max_attempts=1)
    errors = []
    for max_tokens, fault in (
        (64_000, Fault("stall", after=0)),
        (1, Fault("stall", after=1)),
        (64_000, Fault("stall", after=1, seconds=0.7)),
    ):
        world.sim.script(fault)
        settings = {"model": model_on("bedrock"), "max_tokens": max_tokens}
        if is_run:
            await world.run(conversation := await world.create(settings), "Hi")
        else:
            body = settings | {"stream": True, "messages": [user(f"Hi {len(errors)}")]}
            with suppress(httpx2.RemoteProtocolError):  # A broken stream reaches it broken.
                await world.request("POST", "/v1/messages", body)
            conversation = (await world.all("/v1/conversations"))[0]["id"]
        errors += [(call["error"] or {}).get("type") for call in await world.calls(conversation)]
    assert errors == ["timeout_error", "timeout_error", None]


async def test_a_service_tier_of_bedrocks_makes_the_cost_a_lower_bound(new_world):
    world, header = await world_on(new_world, "bedrock"), "x-amzn-bedrock-service-tier"
    usage = {"input_tokens": 1_000, "output_tokens": 100}
    reply = json.dumps(
        assistant([{"type": "text", "text": "Hi"}]) | {"model": MODEL, "usage": usage}
    )
    bills = []
    for asked, served in (("priority", "default"), ("priority", None), ("default", "flex")):
        world.sim.script(Replay(200, {header: served} if served else {}, reply))
        body = SETTINGS | {"model": model_on("bedrock"), "messages": [user("Hi")]}
        response = await world.request("POST", "/v1/messages", body, headers={header: asked})
        call = await world.get(f"/v1/calls/{response.headers['onrecord-call-id']}")
        bills.append((Decimal(call["cost_usd"]), call["lower_bound"]))
    listed = bills[0][0]
    assert listed > 0
    assert bills == [(listed, False), (listed, True), (listed / 2, True)]


async def test_bedrocks_failures_are_retried_as_the_first_partys_are(new_world):
    world = await world_on(new_world, "bedrock", max_attempts=9)
    conversation = await world.create({"model": model_on("bedrock")})
    world.sim.script(
        Fault("429", message="Too many tokens"),
        Fault("529"),
        Fault("error_event"),
        exception("throttlingException", "Slow down"),
        exception("modelStreamErrorException", "Broke"),
        Replay(424, {}, b'{"message":"The model failed"}'),
        Replay(200, {"content-type": MEDIA_TYPE}, b"\0\0\0\x20" + b"damaged!" * 4),
        Fault("cut"),
    )
    assert (await world.run(conversation, "Hi"))["status"] == "completed"
    calls = await world.calls(conversation)
    assert [(call["http_status"], (call["error"] or {}).get("type")) for call in calls] == [
        (429, "rate_limit_error"),
        (503, "overloaded_error"),
        (200, "overloaded_error"),
        (200, "rate_limit_error"),
        (200, "api_error"),
        (424, "api_error"),
        (200, "api_error"),
        (200, "api_error"),
        (200, None),
    ]
    assert calls[0]["error"]["message"] == "Too many tokens"
    assert [call["request_id"] for call in calls] == [each.request_id for each in world.sent]

    signed = "Expected 'host:h\nx-amz-security-token:IQo/Jb3+J==\n\nhost'"
    for refusal in (Fault("403", message=signed), exception("validationException", "Not this")):
        world.sim.script(refusal)
        run = await world.run(conversation, "Again")
        assert (run["status"], len(run["call_ids"])) == ("failed", 1)
    assert "Jb3" not in str(await world.calls(conversation))
    assert run["error"] == {"type": "invalid_request_error", "message": "Not this"}


async def test_googles_own_errors_are_read_and_retried(new_world):
    world = await world_on(new_world, "vertex")
    world.sim.script(Fault("429", message="Quota exceeded"))
    conversation = await world.create()
    assert (await world.run(conversation, "Hi"))["status"] == "completed"
    error = (await world.calls(conversation))[0]["error"]
    assert error == {"type": "rate_limit_error", "message": "Quota exceeded"}


@pytest.mark.parametrize("refused", [(), ("compact-2026-01-12",), (BINDING,)])
async def test_compaction_is_on_without_a_models_api_unless_it_is_refused(new_world, refused):
    world = await world_on(new_world, "bedrock", {"refused_betas": refused})
    conversation = await world.create({"model": "global.anthropic.claude-opus-5-6"})
    assert (await world.run(conversation, "Hi"))["status"] == "completed"
    run = await world.run(conversation, "Again")
    assert len(run["call_ids"]) == 1
    compacts = "compaction_enabled" in await world.adjustments(run)
    assert compacts == ("compact-2026-01-12" not in refused)
    assert world.sim.requests == world.sent


@pytest.mark.parametrize(("platform", "model"), [("foundry", "support-chat"), ("bedrock", PROFILE)])
async def test_the_response_tells_which_model_an_id_stands_for(new_world, platform, model):
    world = await world_on(new_world, platform)
    conversation = await world.create({"model": model})
    first = await world.run(conversation, "Hi")
    call = await last_call(world, first)
    assert (call["model"], call["served_by"]) == (model, MODEL)
    assert Decimal(call["cost_usd"]) > 0
    assert call["lower_bound"] == (platform == "bedrock")  # The profile's region is not known.
    assert "compaction_enabled" not in await world.adjustments(first)

    other = await world.another(with_worker=False)
    preview = await other.post(
        f"/v1/conversations/{conversation}/preview", {"messages": [user("A")]}
    )
    assert preview["compaction"]["kind"] == "threshold"
    assert "compaction_enabled" in await world.adjustments(await world.run(conversation, "A"))
    assert await findings(world.store) == []


@pytest.mark.parametrize("mapping", ["", "support-chat=claude-haiku-4-5"])
async def test_where_the_response_does_not_tell_either_the_mapping_does(new_world, mapping):
    world = await world_on(new_world, "foundry", upstream_models=mapping)
    thinking = {"type": "thinking", "thinking": "Hm."}
    world.sim.script([thinking, {"type": "text", "text": "Yes."}])
    world.sim.script(Reply("No.", extra={"model": "support-chat"}))
    history = [user("Hi")]
    request = {"model": "support-chat", "max_tokens": 9, "messages": history}
    history += [assistant((await world.post("/v1/messages", request))["content"]), user("Well?")]
    world.store.tenants.endpoints.service._served.clear()
    name = (await world.request("POST", "/v1/messages", request)).headers["onrecord-call-id"]

    call, view = await world.get(f"/v1/calls/{name}"), await world.get(f"/v1/calls/{name}/view")
    (state,) = [row["state"] for row in view["blocks"] if row["type"] == "thinking"]
    assert (call["lower_bound"], call["cost_usd"] == "0") == (not mapping, not mapping)
    assert (state == "unknown") == (not mapping)
