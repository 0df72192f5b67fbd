"""The gateway, with the plain client and with each platform's own."""

import asyncio
import base64
import json
import threading
from urllib.parse import quote

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import pytest

from store.api import relay
from store.simulator import Fault, Replay, Reply
from store.simulator.frames import MEDIA_TYPE, binary_frame
from tests.project.test_docs import ROOT, blocks
from tests.support.api import code_of, eventually
from tests.support.edits import BINDING, COMPACTING, clearing, edits
from tests.support.messages import TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.platforms import PROFILE, each_platform, model_on, world_on
from tests.support.recordings import exchanges_in, true_totals
from tests.support.world import sqlite_only

pytestmark = sqlite_only

GUIDE = ROOT / "docs/guides/use-bedrock-vertex-or-foundry.md"
BETAS = ["context-management-2025-06-27", "compact-2026-01-12"]
SETTINGS = {"max_tokens": 1024, "tools": TOOLS, **edits(clearing(after=1, keep=1), COMPACTING)}
HELLO = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [user("Hi")]}


def own_client(world, platform):
    key, url, region = world.key, world.url, {"aws_region": "us-east-1"}
    kind, base, options = {
        "bedrock": (anthropic.AsyncAnthropicBedrock, "/bedrock", {"api_key": key, **region}),
        "bedrock-messages": (anthropic.AsyncAnthropicBedrockMantle, "", {"api_key": key, **region}),
        "vertex": (
            anthropic.AsyncAnthropicVertex,
            "/vertex",
            {"access_token": key, "project_id": "acme", "region": "us-east5"},
        ),
        "foundry": (anthropic.AsyncAnthropicFoundry, "/foundry", {"api_key": key}),
        "aws": (
            anthropic.AsyncAnthropicAWS,
            "",
            {"api_key": key, "workspace_id": "wrkspc_1", **region},
        ),
        "google-cloud": (anthropic.AsyncAnthropicGoogleCloud, "", {"token_provider": lambda: key}),
    }[platform]
    return kind(base_url=url + base, max_retries=0, **options)


def plain_client(world):
    return anthropic.AsyncAnthropic(base_url=world.url, api_key=world.key, max_retries=0)


def boto3_client(world, key=None):
    session = boto3.Session(key or world.key, "unused", region_name="us-east-1")
    config = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={})
    return session.client("bedrock-runtime", endpoint_url=f"{world.url}/bedrock", config=config)


async def tool_loop(world, answer, opening):
    """Have `answer` go through a loop in which results are cleared, and the history compacted."""
    world.sim.script(*([tool_use(f"{opening}{n}")] for n in range(3)), "Done.", "Bye.")
    history = [user(opening)]
    for size in (300, 300, 60_000):
        content = await answer(history)
        result = tool_result(content[-1]["id"], "word " * size)
        history += [assistant(content), user([result])]
    history += [assistant(await answer(history)), user("Thanks.")]
    assert (await answer(history))[0]["text"] == "Bye."

    conversation = (await world.all("/v1/conversations"))[0]["id"]
    calls = await world.calls(conversation)
    assert [call["status"] for call in calls] == ["completed"] * 5
    assert [call["compacted"] for call in calls] == [False, False, False, True, False]
    assert calls[2]["cleared_blocks"] == 1
    for call, received in zip(calls, world.sent[-5:], strict=True):
        assert await world.rebuilt(call["id"]) == received.body
        assert (call["request_id"], call["betas"]) == (received.request_id, BETAS)
        assert true_totals(received.response["usage"]).items() <= call["usage"].items()
        assert received.headers.get("authorization") in ("Bearer dummy", None)
    assert len(await world.messages(conversation)) == 10
    return conversation


@each_platform
async def test_the_plain_client_and_the_platforms_own_run_a_streamed_loop(new_world, platform):
    world, model = await world_on(new_world, platform), model_on(platform)
    for name, client in (("plain", plain_client(world)), ("own", own_client(world, platform))):

        async def answer(history, messages=client.beta.messages):
            options = {"model": model, "messages": history, "betas": BETAS, **SETTINGS}
            async with messages.stream(**options) as stream:
                final = await stream.get_final_message()
            return [block.to_dict(exclude_none=True) for block in final.content]

        async with client:
            conversation = await tool_loop(world, answer, name)
            whole = await client.messages.create(model=model, max_tokens=9, messages=[user("Hi")])
            assert whole.id == world.sent[-1].response["id"]
            bare = model.removeprefix("us.") if name == "own" else model
            counted = await client.messages.count_tokens(model=bare, messages=[user("Hi")])
            assert counted.input_tokens == whole.usage.input_tokens
        run = await world.run(conversation, "A native run goes on from here.")
        assert run["status"] == "completed", run["error"]


async def test_boto3_runs_a_streamed_loop_and_understands_refusals(new_world):
    world = await world_on(new_world, "bedrock")
    client = await asyncio.to_thread(boto3_client, world)

    def streamed(history):
        body = json.dumps(HELLO | SETTINGS | {"anthropic_beta": BETAS, "messages": history})
        stream = client.invoke_model_with_response_stream(modelId=PROFILE, body=body)["body"]
        content = []
        for event in (json.loads(each["chunk"]["bytes"]) for each in stream):
            content += [event["content_block"]] if "content_block" in event else []
            for name in event.get("delta", {}).keys() & {"text", "content"}:
                content[-1][name] = (content[-1][name] or "") + event["delta"][name]
        assert world.sent[-1].body == body.encode()
        return content

    def refusal(method, **arguments):
        with pytest.raises(botocore.exceptions.ClientError) as raised:
            method(modelId=model_on("bedrock"), **arguments)
        return raised.value.response["Error"]

    await tool_loop(world, lambda history: asyncio.to_thread(streamed, history), "boto3")
    guarded = {"modelId": PROFILE, "guardrailIdentifier": "g1", "guardrailVersion": "2"}
    answer = await asyncio.to_thread(client.invoke_model, body=json.dumps(HELLO), **guarded)
    assert json.load(answer["body"]) == world.sent[-1].response
    call = await world.get(
        f"/v1/calls/{answer['ResponseMetadata']['HTTPHeaders']['onrecord-call-id']}"
    )
    for headers in (call["headers"], world.sent[-1].headers):
        assert headers["x-amzn-bedrock-guardrailidentifier"] == "g1"
    assert world.key not in str(world.sent[-1].headers)

    said = [{"role": "user", "content": [{"text": "Hi"}]}]
    for method in (client.converse, client.converse_stream):
        error = await asyncio.to_thread(refusal, method, messages=said)
        assert (error["Code"], "invoke_model" in error["Message"]) == (
            "AccessDeniedException",
            True,
        )
    world.sim.script(Fault("429", message="Too many tokens"))
    error = await asyncio.to_thread(refusal, client.invoke_model, body=json.dumps(HELLO))
    assert error == {"Code": "ThrottlingException", "Message": "Too many tokens"}
    stranger = await asyncio.to_thread(boto3_client, world, "onr_unknown")
    error = await asyncio.to_thread(refusal, stranger.invoke_model, body=json.dumps(HELLO))
    assert error["Code"] == "UnrecognizedClientException"
    client.close()
    stranger.close()


async def test_every_bedrock_recording_goes_through_byte_for_byte(new_world, recordings):
    world, checked = await world_on(new_world, "bedrock"), 0
    for path in sorted((recordings / "bedrock").glob("*.json")):
        for exchange, replay in zip(exchanges_in(path), Replay.load(path), strict=True):
            target, body = (
                exchange["request"]["path"],
                json.dumps(exchange["request"]["body"]).encode(),
            )
            step = replay
            if target.endswith("/converse"):  # It is refused, so its error answers InvokeModel.
                await world.post(f"/bedrock{target}", body, status=403)
                target = target.replace("/converse", "/invoke")
                step = Replay(replay.status, replay.headers, replay.body)
            world.sim.script(step)
            response = await world.request("POST", f"/bedrock{target}", body)
            assert (response.status_code, response.content) == (replay.status, replay.body)
            assert replay.headers.items() <= dict(response.headers).items()
            assert world.sim.requests[-1].body == body
            checked += 1
            if target.endswith("/count-tokens"):
                continue
            call = await world.get(f"/v1/calls/{response.headers['onrecord-call-id']}")
            assert await world.rebuilt(call["id"]) == body
            if replay.status != 200:
                assert call["error"]["message"] == json.loads(replay.body)["message"]
                continue
            assert call["request_id"] == replay.headers["x-amzn-requestid"]
            assert billed_by_bedrock(replay).items() <= call["usage"].items()
            assert float(call["cost_usd"]) > 0
    assert checked == 8


def billed_by_bedrock(replay):
    """Bedrock's own figures, which it gives apart from the model's `usage`."""
    if "eventstream" in replay.headers["content-type"]:
        last = replay.body.rpartition(b'{"bytes":"')[2].partition(b'"')[0]
        counts = json.loads(base64.b64decode(last))["amazon-bedrock-invocationMetrics"]
        return {f"{side}_tokens": counts[f"{side}TokenCount"] for side in ("input", "output")}
    names = {"input": "input", "output": "output", "cache_read_input": "cache-read-input"}
    names["cache_creation_input"] = "cache-write-input"
    return {
        f"{ours}_tokens": int(replay.headers.get(f"x-amzn-bedrock-{theirs}-token-count", 0))
        for ours, theirs in names.items()
    }


async def test_the_plain_client_gets_anthropics_errors_and_pings_from_bedrock(
    new_world, monkeypatch
):
    world = await world_on(new_world, "bedrock")
    request = {"model": model_on("bedrock"), "max_tokens": 9, "messages": [user("Hi")]}
    async with plain_client(world) as client:
        world.sim.script(Fault("429", message="Too many tokens"), Fault("error_event"))
        with pytest.raises(anthropic.RateLimitError) as raised:
            await client.messages.create(**request)
        assert raised.value.body["error"] == {
            "type": "rate_limit_error",
            "message": "Too many tokens",
        }
        assert raised.value.request_id == world.sent[0].request_id
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
            async with client.messages.stream(**request) as stream:
                await stream.get_final_message()
        with pytest.raises(anthropic.BadRequestError, match="model identifier is invalid"):
            await client.messages.count_tokens(model="nobody", messages=[user("Hi")])

    monkeypatch.setattr(relay, "PING_SECONDS", 0.01)
    world.sim.script(Reply("After a long think.", hold=(thought := threading.Event())))
    options = {"json": request | {"stream": True}, "headers": {"x-api-key": world.key}}
    async with world.http.stream("POST", "/v1/messages", **options) as response:
        async for line in response.aiter_lines():
            if line == "event: ping":
                thought.set()
    assert (await world.get(f"/v1/calls/{response.headers['onrecord-call-id']}"))["stop_reason"]


async def test_a_bedrock_client_that_hangs_up_cancels_its_call(new_world, quick_changes):
    world = await world_on(new_world, "bedrock")
    await world.set_policy(gateway_binding_report=True)
    world.sim.script(Reply("Never finished.", hold=threading.Event()))
    path = f"/bedrock/model/{quote(PROFILE, safe='')}/invoke-with-response-stream"
    async with world.http.stream(
        "POST", path, json=HELLO, headers={"x-api-key": world.key}
    ) as response:
        name = response.headers["onrecord-call-id"]

    async def ended():
        call = await world.get(f"/v1/calls/{name}")
        return call["ended_at"] and call

    call = await eventually(ended)
    assert (call["status"], call["betas"], world.sent[0].betas) == (
        "cancelled",
        [BINDING],
        [BINDING],
    )
    assert await world.rebuilt(name) == world.sent[0].body


async def test_a_client_that_is_set_up_wrongly_is_told_how(new_world):
    world = await world_on(new_world, "vertex")
    elsewhere = "/projects/other/locations/us-east5/publishers/anthropic/models/m:rawPredict"
    for path, status, way_out in (
        ("/messages", 404, "lacks `/v1`"),
        ("/v1/v1/messages", 404, "twice"),
        (elsewhere, 404, "ends with `/vertex`"),
        (f"/vertex{elsewhere}", 403, "project acme in us-east5"),
        ("/bedrock/model/m/invoke", 400, "platform is vertex"),
        ("/v1/messages", 400, "model: must be"),
    ):
        answer = await world.post(path, HELLO, status=status)
        assert way_out in answer["error"]["message"]
    assert code_of(await world.post("/foundry/v1/messages", HELLO, status=400)) == "wrong_platform"
    assert (world.sim.requests, await world.all("/v1/conversations")) == ([], [])


@pytest.mark.parametrize("action", ["invoke", "invoke-with-response-stream"])
async def test_after_a_guardrail_nothing_is_said_to_have_been_seen(new_world, action):
    world = await world_on(new_world, "bedrock")
    intervened, blocked = {"amazon-bedrock-guardrailAction": "INTERVENED"}, text("Blocked.")
    events = [
        {"type": "message_start", "message": assistant([])},
        {"type": "content_block_start", "index": 0, "content_block": text("")},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_delta", "index": 0, "delta": blocked | {"type": "text_delta"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_stop"} | intervened,
    ]
    whole = Replay(200, {}, json.dumps(assistant([blocked]) | intervened).encode())
    stream = Replay(200, {"content-type": MEDIA_TYPE}, b"".join(map(binary_frame, events)))
    world.sim.script(replay := whole if action == "invoke" else stream)
    response = await world.request("POST", f"/bedrock/model/{model_on('bedrock')}/{action}", HELLO)
    assert response.content == replay.body

    call = f"/v1/calls/{response.headers['onrecord-call-id']}"
    assert (await world.get(f"{call}/response"))["content"] == [blocked]
    (row,) = (await world.get(f"{call}/view"))["blocks"]
    assert (row["state"], row["cause"]) == ("unknown", "guardrail")
    assert (await world.get(f"{call}/ask", phrase="Hi"))["answer"] == "cannot_tell"


@pytest.mark.parametrize("platform", ["bedrock", "vertex", "foundry"])
async def test_the_guides_examples_run(new_world, monkeypatch, platform):
    world = await world_on(new_world, platform)
    monkeypatch.setenv("ONRECORD_URL", world.url)
    monkeypatch.setenv("ONRECORD_API_KEY", world.key)
    opening, *examples = (code for _, code in blocks(GUIDE, "python"))
    own, names = [code for code in examples if f"/{platform}" in code], {}
    await asyncio.to_thread(exec, "\n".join([opening, *own]), names)
    for name in names.keys() & {"client", "runtime"}:
        names[name].close()
    assert [each.status for each in world.sent] == [200] * len(own) != []
