"""A finished message as the server-sent events that would have streamed it."""

from collections.abc import Iterator

import msgspec

from store.simulator.blocks import CALL_TYPES, Json

_CHUNK_CHARS = 16
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details", "container")
_START_ONLY_USAGE = ("cache_creation", "service_tier", "inference_geo", "speed")
_INPUT_USAGE = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def frame(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))


def events_of(message: Json, opening: Json, first_pass: Json) -> Iterator[Json]:
    """A message's events. `message_start` reports only the first pass, even a compaction."""
    usage = message["usage"]
    start = {key: value for key, value in message.items() if key != "context_management"}
    start |= opening | dict.fromkeys(_STOP_FIELDS) | {"content": []}
    start["usage"] = {
        **{key: usage[key] for key in _START_ONLY_USAGE if key in usage},
        **{key: first_pass[key] for key in (*_INPUT_USAGE, "cache_creation")},
        "output_tokens": 1,
    }
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(message["content"]):
        empty, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        if index == 0:
            yield {"type": "ping"}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    end = {
        "type": "message_delta",
        "delta": {key: message[key] for key in _STOP_FIELDS},
        "usage": {key: value for key, value in usage.items() if key not in _START_ONLY_USAGE},
    }
    reports = ("context_management", "input_transformations")
    yield end | {key: message[key] for key in reports if message.get(key) != start.get(key)}
    yield {"type": "message_stop"}


def _split(block: Json) -> tuple[Json, list[Json]]:
    """The fields that a block starts with empty, and the deltas that fill them."""
    kind = block["type"]
    if kind == "text":
        citations = block.get("citations") or []
        cited = [{"type": "citations_delta", "citation": citation} for citation in citations]
        empty: Json = {"text": "", "citations": []} if citations else {"text": ""}
        return empty, cited + _chunks("text_delta", "text", block["text"])
    if kind == "thinking":
        signature = {"type": "signature_delta", "signature": block["signature"]}
        thinking = _chunks("thinking_delta", "thinking", block["thinking"])
        return {"thinking": "", "signature": ""}, [*thinking, signature]
    if kind in CALL_TYPES:
        arguments = msgspec.json.encode(block["input"]).decode() if block["input"] else ""
        return {"input": {}}, _chunks("input_json_delta", "partial_json", arguments)
    if kind == "compaction" and not block.get("signature"):
        late: Json = {key: block[key] for key in ("content", "encrypted_content") if key in block}
        return dict.fromkeys(late), [{"type": "compaction_delta", **late}]
    return {}, []


def _chunks(kind: str, key: str, text: str) -> list[Json]:
    starts = range(0, len(text) or 1, _CHUNK_CHARS)
    return [{"type": kind, key: text[at : at + _CHUNK_CHARS]} for at in starts]
