"""The logs of other programs."""

import base64
import gzip
import io
import json
import zipfile

from store.context.responses.replay import unfold
from tests.support.logs import USAGE, lines, refusal, reply, request, stored
from tests.support.messages import SETTINGS, text, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

pytestmark = sqlite_only

MODEL = SETTINGS["model"]
URL = "https://api.anthropic.com/v1/messages?beta=true"
ASKED, ANSWER = request(user("Open?")), reply("Until six.")
STREAM = b"".join(unfold(json.dumps(ANSWER).encode())).decode()
SAID = ["Open?", "Until six."]


def archive(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as opened:
        for name, data in files.items():
            opened.writestr(name, data)
    return file.getvalue()


async def only_call(world, data, owner=""):
    report = await world.post("/v1/imports", data)
    assert (report["bad_lines"], await stored(world)) == ([], [(owner, SAID)])
    (call,) = await world.calls(report["conversation_ids"][0])
    assert {name: call["usage"][name] for name in USAGE} == USAGE
    return report, call


def har_entry(url=URL, method="POST", content=None):
    body = {"text": json.dumps(ASKED, indent=1)}
    headers = [{"name": "X-Api-Key", "value": "sk-ant-secret"}]
    return {
        "startedDateTime": "2026-03-05T11:00:00.000+01:00",
        "time": 2500,
        "request": {"method": method, "url": url, "headers": headers, "postData": body},
        "response": {"status": 200, "headers": [], "content": content or {"text": STREAM}},
    }


def har(*entries, indent=1):
    log = {"version": "1.2", "pages": [{"title": '"entries": ['}], "entries": entries, "z": [{}]}
    return json.dumps({"log": log}, indent=indent).encode()


async def test_har(world):
    others = har_entry(method="OPTIONS"), har_entry("https://example.com/app.js")
    report, call = await only_call(world, har(*others, har_entry()))
    assert report["left_out"] == {"not_a_message_call": 2}
    assert await world.rebuilt(call["id"]) == json.dumps(ASKED, indent=1).encode()
    times = [each["created_at"][11:21] for each in await world.messages(call["conversation_id"])]
    assert times == ["10:00:00Z", "10:00:02.5"]

    packed = base64.b64encode(gzip.compress(json.dumps(ANSWER).encode())).decode()
    again = har(har_entry(content={"text": packed, "encoding": "base64"}), indent=None)
    assert (await world.post("/v1/imports", again))["already_imported"] == 1
    unsaved = await world.post("/v1/imports", har(har_entry(content={"size": 0})))
    assert (await world.calls(unsaved["conversation_ids"][0]))[-1]["status"] == "unknown"


async def test_claude_trace(world):
    line = {
        "request": {"timestamp": 1772704800.1, "method": "POST", "url": URL, "body": ASKED},
        "response": {"timestamp": 1772704803, "status_code": 200, "body_raw": STREAM},
        "logged_at": "2026-03-05T10:00:04.000Z",
    }
    hello = line | {"request": {"timestamp": 1772704800, "url": "https://api.anthropic.com/api"}}
    report, call = await only_call(world, lines([line, hello]))
    assert (report["left_out"], report["ignored_fields"]) == ({"not_a_message_call": 1}, {})
    assert call["started_at"].startswith("2026-03-05T10:00:00.1")


async def test_claude_codes_headers_in_a_log_name_its_session_and_sub_agent(world):
    def line(words, **headers):
        headers = {f"X-Claude-Code-{name}-Id": value for name, value in headers.items()}
        sent = {"timestamp": 1772704800, "url": URL, "headers": headers, "body": ASKED}
        return {"request": sent, "response": {"body": reply(words)}, "logged_at": "2026-03-05"}

    log = lines([line("Child", session="s", agent="a"), line("Main", session="s")])
    assert (await world.post("/v1/imports?user=u&dry_run=true", log))["calls"] == 2
    assert await stored(world) == []
    await world.post("/v1/imports?user=u", log)
    found = {each["name"]: each for each in await world.all("/v1/conversations")}
    assert found["s/a"]["parent_conversation_id"] == found["s"]["id"]


async def test_batch_requests_are_matched_with_their_results(world):
    def asked(name):
        return {"custom_id": name, "params": request(user(name))}

    def answered(name, words):
        message = reply(words) | {"usage": USAGE | {"service_tier": "batch"}}
        return {"custom_id": name, "result": {"type": "succeeded", "message": message}}

    error = {"type": "error", "error": {"type": "invalid_request_error", "message": "No."}}
    results = [
        {"custom_id": "c", "result": {"type": "expired"}},
        {"custom_id": "b", "result": {"type": "errored", "error": error}},
        answered("a", "First"),
    ]
    assert "two files together" in await refusal(world, lines(results))
    assert "two files together" in await refusal(world, lines([asked("a")]))
    twice = lines([asked("a"), answered("a", "First"), answered("a", "Second")])
    assert "several batches" in await refusal(world, twice)

    files = {
        "1/results.jsonl": lines(results),
        "1/sent.json": json.dumps({"requests": list(map(asked, "abc"))}),
        "2/both.jsonl": lines([asked("a"), answered("a", "Second")]),
    }
    report = await world.post("/v1/imports", archive(files))
    assert (report["calls"], report["left_out"]) == (3, {})
    said = [words for _, words in await stored(world)]
    assert said == [["a", "First"], ["a", "Second"], ["b"], ["c"]]


async def test_the_claude_ai_export_keeps_branches_attachments_and_times(world):
    def message(number, parent, sender, words, **fields):
        block = text(words) | {"start_timestamp": "2026-03-05T10:00:00Z"}
        at = f"2026-03-0{number}T10:00:00Z"
        own = {"uuid": str(number), "parent_message_uuid": parent, "sender": sender}
        return own | {"text": words, "content": [block], "created_at": at} | fields

    attached = {"attachments": [{"file_name": "hours.txt", "extracted_content": "9 to 18"}]}
    messages = [
        message(1, "00000000-0000-4000-8000-000000000000", "human", "Open?", **attached),
        message(2, "1", "assistant", "Until six.", files=[{"file_name": "sign.png"}]),
        message(3, "1", "assistant", "Closed."),
    ]
    chat = {"uuid": "c-1", "name": "Hours", "account": {"uuid": "a-1"}, "chat_messages": messages}
    chats = [chat | {"current_leaf_message_uuid": "2"}, chat | {"uuid": "c-2", "chat_messages": []}]
    files = {"conversations.json": json.dumps(chats), "users.json": '[{"uuid": "a-1"}]'}
    report = await world.post("/v1/imports", archive(files))
    assert (report["messages"], report["calls"]) == (3, 0)
    assert (report["left_out"], report["ignored_fields"]) == (
        {"not_a_conversation": 2},
        {"files": 1},
    )
    assert await stored(world) == [("a-1", SAID)]
    (conversation,) = await world.all("/v1/conversations")
    assert (conversation["title"], conversation["name"]) == ("Hours", "c-1")
    first, second = await world.messages(conversation["id"])
    assert first["content"][0]["source"]["data"] == "9 to 18"
    assert (second["content"], second["created_at"][:10]) == ([text("Until six.")], "2026-03-02")
    assert await findings(world.store) == []


def completion(number, message, reason="stop"):
    usage = {"prompt_tokens": 1000, "completion_tokens": 200, "cache_creation_input_tokens": 100}
    usage["prompt_tokens_details"] = {"cached_tokens": 600}
    choice = {"finish_reason": reason, "message": {"role": "assistant"} | message}
    return {"id": f"chatcmpl-{number:024}", "choices": [choice], "usage": usage}


async def test_litellm_logs_are_translated_and_their_views_are_unknown(world):
    call = {"id": "toolu_1", "function": {"name": "hours", "arguments": '{"day": 7}'}}
    calling = {"role": "assistant", "content": None, "tool_calls": [call]}
    history = [{"role": "system", "content": "Be brief."}, user("Open?"), calling]
    history.append({"role": "tool", "tool_call_id": "toolu_1", "content": "9 to 18"})
    base = {"call_type": "acompletion", "model": f"anthropic/{MODEL}", "end_user": "u-1"}
    first = base | {"startTime": 1772704800.5, "messages": history[:2]}
    first["response"] = completion(1, calling, "tool_calls")
    second = base | {
        "startTime": "2026-03-05 10:00:05.1",
        "session_id": "0b1f9d52-57e8-4c0a-9d5e-3f3a1d2c4b6e",  # Made up for this one request.
        "messages": "{}",
        "proxy_server_request": json.dumps({"messages": history, "max_tokens": 99}),
        "response": json.dumps(completion(2, {"content": "Until six."})),
    }
    others = [first | {"model": "gpt-4o"}, second | {"proxy_server_request": "{}"}]
    report = await world.post("/v1/imports", lines([second, first, *others]))
    assert report["left_out"] == {"not_a_message_call": 1, "no_request": 1}
    assert await stored(world) == [("u-1", ["Open?", "", "", "Until six."])]
    (conversation,) = report["conversation_ids"]
    _, asked, result, _ = await world.messages(conversation)
    assert (asked["content"][0]["input"], result["content"][0]["content"]) == (
        {"day": 7},
        "9 to 18",
    )
    for each in await world.calls(conversation):
        counts = [each["usage"][f"{name}input_tokens"] for name in ("", "cache_read_")]
        assert (each["model"], counts) == (MODEL, [300, 600])
        assert "request_unrecorded" in [adjustment["type"] for adjustment in each["adjustments"]]


async def test_an_exact_log_of_a_response_is_preferred_and_takes_the_user_of_another(world):
    row = {"call_type": "anthropic_messages", "model": MODEL, "startTime": 1772704799, "user": "u"}
    row |= {"request_id": ANSWER["id"], "messages": ASKED["messages"]}
    row["response"] = completion(1, {"content": "Until six."})
    cut = har_entry(content={"text": STREAM.partition("event: content_block_stop")[0]})
    report, call = await only_call(world, lines([cut, row, har_entry()]), "u")
    assert (report["already_imported"], call["adjustments"]) == (2, [])


def invocation(operation="InvokeModel", **fields):
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [user("Open?")]}
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": "2026-03-05T10:00:00Z",
        "region": "us-east-1",
        "requestId": "r-1",
        "operation": operation,
        "modelId": "us.anthropic.claude-sonnet-4-6",
        "input": {"inputBodyJson": body},
        "output": {"outputBodyJson": ANSWER | {"model": "claude-sonnet-4-6"}},
    } | fields


async def test_bedrock_logs_give_calls_at_that_platforms_price(world):
    embedding = invocation(requestId="r-2", input={"inputBodyJson": {"inputText": "Hi"}})
    log = lines([invocation(requestMetadata={"userId": "u-1"}), embedding])
    report, call = await only_call(world, gzip.compress(log), "u-1")
    assert report["left_out"] == {"not_a_message_call": 1}
    assert (call["platform"], call["request_id"]) == ("bedrock", "r-1")
    assert (float(call["cost_usd"]), call["lower_bound"]) == (0.0066, False)
    assert json.loads(await world.rebuilt(call["id"])) == invocation()["input"]["inputBodyJson"]

    throttled = invocation(requestId="r-3", output=None, errorCode="ThrottlingException")
    (conversation,) = (await world.post("/v1/imports", lines([throttled])))["conversation_ids"]
    assert (await world.calls(conversation))[-1]["http_status"] == 429
    assert "Converse" in await refusal(world, lines([invocation("Converse")]))


async def test_a_bedrock_stream_whose_bodies_are_in_files_of_their_own(world):
    events = [json.loads(line[6:]) for line in STREAM.splitlines() if line.startswith("data: ")]
    bodies = {"input": invocation()["input"]["inputBodyJson"], "output": events}
    paths = {side: f"data/r-1_{side}.json.gz" for side in bodies}
    elsewhere = {side: {f"{side}BodyS3Path": f"s3://b/{path}"} for side, path in paths.items()}
    log = lines([invocation("InvokeModelWithResponseStream", **elsewhere)])
    assert "`data` folder" in await refusal(world, log)
    files = {paths[side]: gzip.compress(json.dumps(bodies[side]).encode()) for side in bodies}
    await only_call(world, archive(files | {"log.json": log}))
