"""Bedrock's binary stream, against botocore's reading of it."""

import base64
import json
import random

import pytest
from botocore.eventstream import EventStreamBuffer

from store.context.responses.event_stream import EventStream
from store.simulator import Replay
from store.simulator.frames import binary_frame, pack
from tests.support.api import parse_events

EVENTS = [{"type": "message_start", "message": {"content": []}}, {"type": "message_stop"}]


@pytest.fixture
def recorded(recordings):
    return Replay.load(recordings / "bedrock" / "invoke-stream.json")[0].body


def events_in(*chunks):
    stream = EventStream()
    return [data for _, _, data in parse_events(b"".join(map(stream.feed, chunks)).decode())]


def test_a_real_stream_reads_as_botocore_reads_it_wherever_its_chunks_end(recorded):
    buffer = EventStreamBuffer()
    buffer.add_data(recorded)
    expected = [json.loads(base64.b64decode(json.loads(each.payload)["bytes"])) for each in buffer]
    assert len(expected) > 20
    for size in (1, 7, 12, 500, len(recorded)):
        chunks = (recorded[at : at + size] for at in range(0, len(recorded), size))
        assert events_in(*chunks) == expected


def test_any_changed_byte_ends_the_stream_with_an_error_and_alters_no_event(recorded):
    whole, rng = events_in(recorded), random.Random(0)
    for at in rng.sample(range(len(recorded)), 200):
        damaged = bytearray(recorded)
        damaged[at] ^= 1 << rng.randrange(8)
        *before, last = events_in(bytes(damaged))
        assert (before, last["type"]) == (whole[: len(before)], "error")


def test_a_frame_of_an_unknown_kind_is_passed_over_and_the_last_is_held_back():
    other = pack({":message-type": "event", ":event-type": "metadata"}, b"{}")
    first, last = map(binary_frame, EVENTS)
    assert events_in(first + other + last) == EVENTS
    stream = EventStream()
    stream.feed(first + other + last)
    assert stream.before_last == len(first + other)


def test_an_error_frame_becomes_an_error_event():
    headers = {":message-type": "error", ":error-code": "InternalFailure", ":error-message": "Oh"}
    (event,) = events_in(pack(headers, b""))
    details = {"error_code": "InternalFailure"}
    assert event["error"] == {"type": "api_error", "message": "Oh", "details": details}
