"""Import takes files as they are saved, says what it left out, and can be repeated."""

import asyncio
import io
import json
import threading

from store.ingest import logs
from tests.support.api import eventually, parse_events
from tests.support.commands import onrecord
from tests.support.gateway import Chat, count_conversations
from tests.support.memory import tracing_memory
from tests.support.messages import SETTINGS, assistant, text, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

HISTORY = [user("Où est la gare ?"), assistant([text("Tout droit. [")]), user('"Merci" \\')]


def pair(messages, answer, **fields):
    usage = {"input_tokens": 10, "output_tokens": 2}
    response = {"id": f"msg_{answer}", "content": [text(answer)], "usage": usage}
    response |= {"model": SETTINGS["model"], "stop_reason": "end_turn"}
    return {"request": SETTINGS | {"messages": messages}, "response": response, **fields}


PAIRS = [pair(HISTORY[:1], "Tout droit. ["), pair(HISTORY, "De rien.")]


def lines(records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records).encode()


def as_saved(data):
    yield b"\xef\xbb\xbf" + data
    yield data.replace(b"\n", b"\r\n")
    yield b"\n \n" + data.replace(b"\n", b"\n\n")
    yield data.rstrip()


def indented(value):
    return json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n"


async def test_logged_pairs_yield_calls_and_views_and_go_on_through_the_gateway(world):
    refusal = {"status": 429, "body": {"type": "error", "error": {"type": "rate_limit_error"}}}
    refused = {"request": PAIRS[1]["request"], "response": refusal}
    exact = json.dumps(PAIRS[0]["request"], indent=1)
    first = PAIRS[0] | {"request": {"body": exact}, "timestamp": "2026-11-05T10:00:00Z"}
    log = lines([first, refused, refused, PAIRS[1], PAIRS[1]])
    other = await world.another(with_worker=False)
    reports = await asyncio.gather(*(api.post("/v1/imports?user=u", log) for api in (world, other)))
    assert sum(report["calls"] for report in reports) == 4

    (conversation,) = await world.all("/v1/conversations")
    assert (conversation["source"], conversation["user"]) == ("import", "u")
    calls = await world.calls(conversation["id"])
    assert sorted(call["http_status"] for call in calls) == [200, 200, 429, 429]
    assert {call["source"] for call in calls} == {"import"}
    assert calls[0]["started_at"].startswith("2026-11-05T10:00:00")
    assert await world.rebuilt(calls[0]["id"]) == exact.encode()
    assert (await world.get(f"/v1/calls/{calls[-1]['id']}/view"))["messages"] == HISTORY
    assert {each["origin"] for each in await world.messages(conversation["id"])} == {"import"}

    chat = Chat(world, user="u")
    chat.history = [*HISTORY, assistant("De rien.")]
    assert await chat.say("Encore une chose.") == conversation["id"]
    assert await findings(world.store) == []


@sqlite_only
async def test_files_as_they_are_saved_give_the_same_result_as_clean_ones(world):
    body = SETTINGS | {"system": "Be brief.", "messages": HISTORY}
    cleans = [indented(HISTORY), lines(HISTORY), lines([HISTORY]), indented(body), lines([body])]
    cleans += [lines(PAIRS), indented(PAIRS), indented({"exchanges": PAIRS})]

    async def result(data, name):
        report = await world.post(f"/v1/imports?user={name}", data)
        (conversation,) = report.pop("conversation_ids")
        digests = [call["request_sha256"] for call in await world.calls(conversation)]
        transcript = [each["content"] for each in await world.messages(conversation)]
        assert transcript[:3] == [message["content"] for message in HISTORY]
        return report, digests, transcript

    for number, clean in enumerate(cleans):
        expected = await result(clean, number)
        for variant, data in enumerate(as_saved(clean)):
            assert await result(data, f"{number}-{variant}") == expected
            assert (await world.post(f"/v1/imports?user={number}", data))["messages"] == 0

    (conversation,) = (await world.post("/v1/imports", indented(body)))["conversation_ids"]
    assert (await world.run(conversation))["status"] == "completed"
    (bare,) = (await world.post("/v1/imports", indented(HISTORY)))["conversation_ids"]
    await world.patch(f"/v1/conversations/{bare}", {"settings": SETTINGS})
    assert (await world.run(bare))["status"] == "completed"
    assert (await world.post("/v1/imports", indented([HISTORY[:1], HISTORY[:2]])))["messages"] == 3


@sqlite_only
async def test_helper_fields_are_imported_but_left_out_of_the_next_request(world):
    blocks = [text("One.") | {"parsed": None}, text("Two.") | {"parsed_output": {}, "future": 1}]
    body = SETTINGS | {"messages": [user("Hi"), assistant(blocks)]}
    (conversation,) = (await world.post("/v1/imports", body))["conversation_ids"]
    await world.run(conversation, "Go on.")
    assert world.sent[0].json["messages"][1]["content"] == [
        text("One."),
        text("Two.") | {"future": 1},
    ]
    assert (await world.messages(conversation))[1]["content"] == blocks
    (call,) = await world.calls(conversation)
    assert "helper_fields" in [each["type"] for each in call["adjustments"]]


@sqlite_only
async def test_a_bad_line_is_named_and_the_rest_is_imported(world):
    orphan = pair([user("More")], "x")
    orphan["request"]["thread"] = {"type": "continue", "previous_message_id": "msg_0"}
    log = b'{"request": \n\n' + lines([PAIRS[0], {"note": 1}, orphan, {"messages": [7]}, PAIRS[1]])
    log += rb'{"messages": [{"role": "user", "content": "\ud83d"}]}'
    events = parse_events((await world.request("POST", "/v1/imports?stream=true", log)).text)
    report = events[-1][2]
    assert (events[0][1], report["calls"], report["conversations"]) == ("progress", 2, 1)
    assert report["left_out"] == {"bad_line": 4, "unknown_thread": 1}
    assert [bad["line"] for bad in report["bad_lines"]] == [1, 4, 6, 8]
    assert "lone surrogate" in report["bad_lines"][-1]["message"]

    searched = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    for data, cause in [
        (
            indented([HISTORY[0], {"role": "tool", "content": "x"}, HISTORY[2]]),
            "line 6: message.role",
        ),
        (indented(HISTORY)[:-3], "before its array is closed"),
        (lines(HISTORY[:1]) + b"{\n" + lines(HISTORY[1:]), "line 2"),
        (b"{\n" + lines(HISTORY), "line 1"),
        (indented(HISTORY).decode().encode("utf-16"), "UTF-8"),
        (b"\n", "empty"),
        (lines(PAIRS[:1]).replace(b": 10,", b": 10.0,"), "input_tokens is 10.0"),
        (lines(PAIRS[:1]).replace(b'"user"', b'"User"'), "messages.0.role"),
        (lines(PAIRS[:1]).replace(b": 10,", b": -10,"), "input_tokens is -10"),
        (lines([PAIRS[0] | {"timestamp": "0001-01-01T00:00:00+02:00"}]), "timestamp"),
        (lines([PAIRS[0] | {"timestamp": "9999-12-31T23:59:59-02:00"}]), "timestamp"),
        (lines([PAIRS[0] | {"response": {"content": [searched] * 1001}}]), "more than 1,000"),
        (lines([PAIRS[0] | {"timestamp": 0}]), "timestamp"),
    ]:
        assert cause in (await world.post("/v1/imports", data, status=400))["error"]["message"]
    assert await count_conversations(world) == 1


@sqlite_only
async def test_a_bad_exchange_does_not_take_the_others_with_it(world):
    exchanges = [PAIRS[0] | {"response": {"note": 1}}, PAIRS[0], {"note": 1}, PAIRS[1]]
    report = await world.post("/v1/imports", indented({"exchanges": exchanges}))
    assert (report["calls"], report["left_out"]) == (2, {"bad_line": 2})
    named = [bad["message"].partition(":")[0] for bad in report["bad_lines"]]
    assert named == ["exchanges.0", "exchanges.2"]


@sqlite_only
async def test_the_command_imports_what_it_can_and_fails_on_a_bad_line(world, tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_bytes(lines(PAIRS) + b"oops\n")
    assert "log.jsonl, line 3: " in await onrecord(world.variables, "import", str(log), code=1)
    (conversation,) = await world.all("/v1/conversations")
    assert conversation["call_count"] == 2


@sqlite_only
async def test_other_requests_are_answered_while_a_file_is_being_read(world, monkeypatch):
    is_reading, is_answered, records = threading.Event(), threading.Event(), logs.records

    def slowly(file):
        is_reading.set()
        assert is_answered.wait(20)
        yield from records(file)

    monkeypatch.setattr(logs, "records", slowly)
    importing = asyncio.create_task(world.post("/v1/imports", lines(PAIRS)))
    await eventually(is_reading.is_set)
    await world.get("/healthz")
    is_answered.set()
    assert (await importing)["calls"] == 2


def test_reading_takes_memory_for_a_record_and_not_for_the_file():
    record = json.dumps(pair([user("x" * 20_000)], "y")).encode()
    for data in (b"[%b]" % b",".join([record] * 2000), b"\n".join([record] * 2000)):
        file = io.BytesIO(data)
        with tracing_memory() as peak:
            assert sum(each.data == record for each in logs.records(file)) == 2000
            assert peak() < len(data) / 4
