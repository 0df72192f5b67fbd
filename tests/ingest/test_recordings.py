"""Real traffic, through the gateway and through import."""

import json
import re

from store.context.credentials import MASK
from store.context.responses.stream import Fold
from store.simulator import Replay
from tests.support.recordings import TOKENS, exchanges_in, true_totals
from tests.support.verified import findings
from tests.support.world import sqlite_only


def message_of(response):
    if "event-stream" not in response["headers"]["content-type"]:
        return json.loads(response["body"])
    fold = Fold()
    fold.feed(response["body"].encode())
    return json.loads(fold.message())


def true_usage(response):
    return true_totals(message_of(response)["usage"] if response["status"] == 200 else {})


def opening(body):
    content = body["messages"][0]["content"]
    return content if isinstance(content, str) else content[0].get("text")


def grows(earlier, later):
    """Judged without the store's own matching: the same start, then a reply where it belongs."""
    count = len(earlier["messages"])
    roles = [message["role"] for message in later["messages"][count:]]
    is_threaded = later.get("thread", {}).get("type") == "continue"
    return is_threaded or (roles[:1] == ["assistant"] and opening(earlier) == opening(later))


@sqlite_only
async def test_every_exchange_passes_unchanged_and_is_recorded_exactly(world, recordings):
    split, steps = [], 0
    for path in sorted(recordings.glob("*.json")):
        previous = None
        for exchange, replay in zip(exchanges_in(path), Replay.load(path), strict=True):
            request, recorded = exchange["request"], exchange["response"]
            if request["body"] is None:
                continue
            body = json.dumps(request["body"], ensure_ascii=False).encode()
            world.sim.script(replay)
            headers = request["headers"] | {"onrecord-user": path.stem}
            response = await world.request("POST", request["path"], body, headers=headers)
            assert world.sim.requests[-1].body == body, path.name
            assert request["headers"].items() <= world.sim.requests[-1].headers.items()
            assert (response.status_code, response.content) == (replay.status, replay.body)
            assert recorded["headers"].items() <= dict(response.headers).items()
            if "count_tokens" in request["path"]:
                continue
            call = await world.get(f"/v1/calls/{response.headers['onrecord-call-id']}")
            masked = re.sub(rb'("authorization_token": )"[^"]+"', rb'\1"%b"' % MASK.encode(), body)
            assert await world.rebuilt(call["id"]) == masked, path.name
            assert call["usage"] == true_usage(recorded), path.name
            await world.get(f"/v1/calls/{call['id']}/view")
            if previous and grows(previous[0], request["body"]):
                steps += 1
                if previous[1] != call["conversation_id"]:
                    split.append(path.name)
            previous = (request["body"], call["conversation_id"]) if replay.status == 200 else None
    # This one opens twice with the very same exchange, so its third request matches both.
    assert (split, steps > 80) == (["citations-stream-1.json"], True)
    assert await findings(world.store) == []


@sqlite_only
async def test_the_recordings_import_as_calls_once(world, recordings):
    files = [path.read_bytes() for path in sorted(recordings.glob("*.json"))]
    exchanges = [each for file in files for each in json.loads(file)["exchanges"]]
    with_request = [each for each in exchanges if each["request"]["body"]]
    made = [each for each in with_request if "count_tokens" not in each["request"]["path"]]

    report = await world.post("/v1/imports", b"\n".join(files))
    assert (report["calls"], report["bad_lines"]) == (len(made), [])
    assert report["left_out"] == {
        "no_request": len(exchanges) - len(with_request),
        "not_a_message_call": len(with_request) - len(made),
    }
    totals = {name: sum(true_usage(each["response"])[name] for each in made) for name in TOKENS}
    assert (await world.get("/v1/usage"))["total"]["usage"] == totals
    again = await world.post("/v1/imports", b"\n".join(files))
    assert (again["calls"], again["already_imported"]) == (0, len(made))
