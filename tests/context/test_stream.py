import json
import random

import anthropic
import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from store.context.responses.replay import unfold
from store.context.responses.sse import frame, parse_frame
from store.context.responses.stream import Fold


def event(kind, **data):
    return frame(kind, {"type": kind, **data})


def start(**message):
    usage = {"input_tokens": 10, "output_tokens": 1}
    return event("message_start", message={"model": "m", "content": [], "usage": usage} | message)


def block(index, opening, *deltas, stop=True, **stopping):
    return b"".join(
        [
            event("content_block_start", index=index, content_block=opening),
            *(event("content_block_delta", index=index, delta=delta) for delta in deltas),
            event("content_block_stop", index=index, **stopping) if stop else b"",
        ]
    )


def text(index, *pieces, **stopping):
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    return block(index, {"type": "text", "text": ""}, *deltas, **stopping)


def tool(index, *pieces, **stopping):
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return block(
        index, {"type": "tool_use", "id": "t", "name": "f", "input": {}}, *deltas, **stopping
    )


def thinking(index, thought):
    return block(
        index,
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": thought},
        {"type": "signature_delta", "signature": "sig"},
    )


def end(reason="end_turn", **data):
    return event("message_delta", delta={"stop_reason": reason}, **data) + event("message_stop")


def folded(*chunks):
    fold = Fold()
    for chunk in chunks:
        fold.feed(chunk)
    return fold


def message(*chunks):
    return json.loads(folded(*chunks).message())


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def by_the_sdk(stream):
    response = httpx2.Response(200, content=stream, headers={"content-type": "text/event-stream"})
    with (
        anthropic.Anthropic(
            api_key="dummy",
            base_url="http://127.0.0.1",
            http_client=httpx2.Client(transport=httpx2.MockTransport(lambda _: response)),
        ) as client,
        client.beta.messages.stream(model="m", max_tokens=1, messages=[]) as events,
    ):
        return without_nulls(events.get_final_message().to_dict(mode="json", warnings=False))


@pytest.fixture(scope="module")
def streams(replies):
    found = [(name, body) for name, _, body in replies if body.startswith(b"event:")]
    assert len(found) > 60
    return found


def test_every_recorded_stream_folds_as_the_sdk_folds_it(streams):
    for name, body in streams:
        fold = folded(body)
        assert (fold.complete, fold.error) == (True, None), name
        ours, theirs = without_nulls(json.loads(fold.message())), by_the_sdk(body)
        if any(block["type"] == "compaction" for block in ours["content"]):
            theirs["usage"].pop("cache_creation", None)  # The SDK keeps the summariser's.
        assert ours == theirs, name


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_chunking_changes_neither_the_frames_nor_the_message(streams, line_end):
    chance = random.Random(1)
    for name, body in streams:
        sent = body.replace(b"\n", line_end)
        cuts = sorted(chance.choices(range(len(sent)), k=len(sent) // 20))
        fold = Fold()
        frames = [
            f for a, b in zip([0, *cuts], [*cuts, None], strict=True) for f in fold.feed(sent[a:b])
        ]
        assert frames == Fold().feed(sent), name
        assert b"".join(frames) + fold.rest == sent, name
        assert fold.message() == folded(body).message(), name


def test_every_recorded_reply_unfolds_to_a_stream_that_folds_back(replies):
    for name, _, body in replies:
        stored = folded(body).message() or body
        frames = unfold(stored)
        assert message(*frames) == json.loads(stored), name
        assert by_the_sdk(b"".join(frames))["content"] == without_nulls(
            json.loads(stored)["content"]
        )


def test_a_summary_folds_into_its_block_and_takes_its_cache_split_with_it():
    usage = {"input_tokens": 9, "cache_creation": {"ephemeral_5m_input_tokens": 55_000}}
    summary = block(
        0,
        {"type": "compaction", "content": None},
        {"type": "compaction_delta", "content": "So far"},
    )
    reply = message(start(usage=usage), summary, text(1, "Hi"), end(usage={"input_tokens": 2}))
    assert reply["content"][0] == {"type": "compaction", "content": "So far"}
    assert reply["usage"] == {"input_tokens": 2}


def test_thinking_keeps_its_whitespace_emptiness_and_order():
    reply = message(start(), thinking(0, "e\u0301\n\n"), text(1, " a"), thinking(2, ""), end())
    assert reply["content"] == [
        {"type": "thinking", "thinking": "e\u0301\n\n", "signature": "sig"},
        {"type": "text", "text": " a"},
        {"type": "thinking", "thinking": "", "signature": "sig"},
    ]


def test_tool_input_keeps_the_bytes_that_were_streamed():
    stored = folded(start(), tool(0, '{"b": 1.50,\n', ' "a": "\\u00e9"}'), end()).message()
    assert b'"input":{"b": 1.50,\n "a": "\\u00e9"}' in stored
    assert folded(*unfold(stored)).message() == stored


@pytest.mark.parametrize("sent", ['{"path": "/et', "[1]", '{"a":' * 5000 + "1" + "}" * 5000])
def test_input_that_does_not_parse_is_set_aside(sent):
    fold = folded(start(), text(0, "a"), tool(1, sent), end("max_tokens"))
    assert json.loads(fold.message())["content"][1]["input"] == {}
    assert fold.cut_blocks == [1]
    assert fold.fragments == [{"type": "cut_input", "index": 1, "partial_json": sent}]


@pytest.mark.parametrize(("reason", "cut"), [("tool_use", []), ("max_tokens", [0])])
def test_a_call_without_input_is_cut_only_if_the_reply_ran_out_of_room(reason, cut):
    assert folded(start(), tool(0, ""), end(reason)).cut_blocks == cut


def test_what_is_unknown_is_kept():
    opening = {"type": "future", "text": [1]}
    fold = folded(
        start(novel=1),
        block(0, opening, {"type": "future_delta", "text": 5}),
        event("future_event"),
        end(report={"a": 1}),
    )
    reply = json.loads(fold.message())
    assert (reply["novel"], reply["report"], reply["content"]) == (1, {"a": 1}, [opening])
    assert [fragment["type"] for fragment in fold.fragments] == ["unknown_delta", "unknown_event"]


def test_usage_is_overwritten_but_never_by_null():
    earlier = event("message_delta", delta={}, usage={"output_tokens": 5})
    reply = message(start(), earlier, end(usage={"output_tokens": 7, "input_tokens": None}))
    assert reply["usage"] == {"input_tokens": 10, "output_tokens": 7}


def test_an_incomplete_block_is_left_out_and_described():
    fold = folded(start(), text(0, "a"), tool(1, '{"x', incomplete=True), end("max_tokens"))
    reply = json.loads(fold.message())
    assert (len(reply["content"]), fold.cut_blocks) == (1, [])
    assert reply["incomplete_content"] == [
        {"type": "incomplete_tool_use", "name": "f", "tool_use_id": "t", "partial_json": '{"x'}
    ]
    assert message(*unfold(fold.message())) == reply


def test_a_fallback_reuses_the_index_and_names_the_model():
    handover = {"type": "fallback", "from": {"model": "m"}, "to": {"model": "n"}}
    reply = message(start(), text(0, "a", incomplete=True), block(0, handover), text(1, "b"), end())
    assert reply["content"] == [handover, {"type": "text", "text": "b"}]
    assert (reply["model"], reply["incomplete_content"]) == ("n", [])


def test_an_error_event_leaves_the_message_so_far():
    failure = event("error", error={"type": "overloaded_error", "message": "Busy"})
    fold = folded(start(), text(0, "Hel", stop=False), failure)
    assert (fold.error, fold.complete, fold.cut_blocks) == (parse_frame(failure)[1], False, [0])
    assert json.loads(fold.message())["content"] == [{"type": "text", "text": "Hel"}]


@pytest.mark.parametrize(
    "garbage",
    [
        b"data: {\n\n",
        b"data: []\n\n",
        b'data: {"type":"message_delta","x":"\xff"}\n\n',
        b'data: {"x":' + b"[" * 100_000 + b"\n\n",
        start(),
        event("content_block_delta", index=7, delta={"type": "text_delta", "text": "a"}),
        event("content_block_start", index=0, content_block=3),
    ],
    ids=lambda garbage: repr(garbage[:30]),
)
def test_garbage_is_an_error_and_the_reply_is_never_complete(garbage):
    fold = folded(start(), garbage, end())
    assert json.loads(fold.error)["error"]["type"] == "api_error"
    assert not fold.complete


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.integers(0, 1500), st.integers(0, 12), st.sampled_from([b"", b"null", b"[]", b'"', b"\xff"])
)
def test_a_damaged_stream_never_raises(at, length, filler):
    whole = start() + thinking(0, "a") + tool(1, '{"a"', ":1}") + end(usage={"iterations": [{}]})
    fold = folded(whole[:at] + filler + whole[at + length :])
    assert json.loads(fold.message()) if fold.started else fold.message() is None
    assert json.dumps([fold.fragments, fold.cut_blocks])


def test_frames_follow_the_event_stream_format():
    assert parse_frame(b": note\r\nevent:a\r\ndata:1\r\ndata: 2\r\n\r\n") == ("a", b"1\n2")
    assert frame("a", Raw(b'{\n"b":1}')) == b'event: a\ndata: {"b":1}\n\n'
