"""Every recorded reply goes through the worker, and comes out as it went in."""

import json

import pytest

from store.context import wire
from store.simulator import Replay
from tests.support.messages import tool_result
from tests.support.recordings import exchanges_in, true_totals
from tests.support.world import sqlite_only

DONE = {
    "type": "message",
    "role": "assistant",
    "model": "claude-sonnet-5-5",
    "content": [{"type": "text", "text": "Done."}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 1, "output_tokens": 1},
}
# Recorded replies that the API would not take back whole.
MAY_BE_CUT = {"empty_reply", "empty_block", "unfinished_block", "abandoned_server_call"}


def expected(body):
    """The message's content and usage, folded here in the plainest way."""
    if body.lstrip().startswith("{"):
        message = json.loads(body)
        return message["content"], message["usage"]
    inputs = {}
    for event in (json.loads(line[5:]) for line in body.splitlines() if line.startswith("data:")):
        delta = event.get("delta", {})
        if event["type"] == "message_start":
            content, usage = event["message"]["content"], event["message"]["usage"]
        elif event["type"] == "content_block_start":
            content.append(event["content_block"])
        elif event["type"] == "message_delta":
            usage |= {name: value for name, value in event["usage"].items() if value is not None}
        elif "partial_json" in delta:
            inputs[len(content) - 1] = inputs.get(len(content) - 1, "") + delta["partial_json"]
        elif "citation" in delta:
            content[-1]["citations"] = [*(content[-1].get("citations") or []), delta["citation"]]
        elif event["type"] == "content_block_delta":
            (name,) = delta.keys() - {"type"}
            content[-1][name] = (content[-1].get(name) or "") + delta[name]
    for index, text in inputs.items():
        if text.endswith("}"):
            content[index]["input"] = json.loads(text)
    return content, usage


@sqlite_only
@pytest.mark.parametrize("part", range(2))
async def test_every_recorded_reply_is_stored_and_resent_exactly(world, recordings, part):
    done = Replay(200, {"content-type": "application/json"}, json.dumps(DONE).encode())
    world.sim.responder = lambda seen: done
    checked = cut = 0
    for path in sorted(recordings.glob("*.json"))[part::2]:
        exchanges = exchanges_in(path)
        for exchange, replay in zip(exchanges, Replay.load(path), strict=True):
            if replay.status != 200 or "count_tokens" in exchange["request"]["path"]:
                continue
            content, usage = expected(exchange["response"]["body"])
            conversation = await world.create()
            world.sim.script(replay, done)
            start = len(world.sim.requests)
            run = await world.run(conversation, "Hi")
            assert run["status"] in ("completed", "requires_action"), (path.name, run["error"])
            assert run["messages"][0]["content"] == content, path.name
            call = await world.get(f"/v1/calls/{run['call_ids'][0]}")
            assert call["usage"] == true_totals(usage), path.name
            assert call["iterations"] == usage.get("iterations")

            if len(run["call_ids"]) == 1:
                results = [tool_result(each, "ok") for each in run["pending_tool_use_ids"]]
                run = await world.run(conversation, results or "Thanks")
            later = await world.get(f"/v1/calls/{run['call_ids'][-1]}")
            response = await world.request("GET", f"/v1/calls/{call['id']}/response")
            if MAY_BE_CUT & {each["type"] for each in later["adjustments"]}:
                cut += 1
            else:
                assert (
                    bytes(wire.fields(response.content)["content"]) in world.sim.requests[-1].body
                )
            assert len(world.sim.requests) == start + 2
            checked += 1
    assert checked > 120
    assert cut < 10
