import asyncio
import threading
from contextlib import aclosing

import httpx2
import pytest

from store.client import Client, Erased, RunFailed, text_of
from store.client.streams import RESTARTED
from store.context.responses.sse import frame
from store.simulator import Fault, Reply
from tests.support.messages import SETTINGS

LONG = " ".join(f"word{number} 한글\u2028" for number in range(60))


async def collect(items):
    return [item async for item in items]


async def test_a_stream_that_keeps_breaking_has_no_gap_and_no_repeat(client, relay, world):
    conversation = await world.create()
    world.sim.script(Reply(LONG, delay=0.001))
    relay.cuts = [0, *range(900, 1500, 67)]

    stream = await client.stream(conversation, "Go")
    pieces = await collect(stream.text())

    assert relay.cuts == []
    assert "".join(pieces) == LONG == text_of(await stream.result())
    assert len(world.sent) == 1
    events = await collect(client.follow(stream.run_id).events())
    assert (events[0].type, events[-1].type) == ("run_start", "run_end")
    assert await collect(client.follow(stream.run_id, events[5].id).events()) == events[6:]
    assert text_of(await client.follow(stream.run_id, events[-1].id).result()) == LONG


async def test_a_retried_attempt_voids_its_text_and_a_failed_run_raises(client, world):
    conversation, hold = await world.create(), threading.Event()
    world.sim.script(Fault("cut", after=6, reply=Reply("Void " * 50, hold=hold)), "The answer.")
    stream, shown = await client.stream(conversation, "Go"), []
    async for snapshot in stream.snapshots():
        shown.append(snapshot)
        hold.set()
    assert shown[0].startswith("Void")
    assert shown[-1] == "The answer."

    world.sim.script(Fault("400", message="Not allowed."))
    with pytest.raises(RunFailed, match="Not allowed") as failed:
        await collect((await client.stream(conversation, "More")).text())
    assert failed.value.run["status"] == "failed"


async def test_a_reader_can_leave_come_back_and_cancel(client, world):
    conversation, hold = await world.create(), threading.Event()
    world.sim.script(Reply(LONG, hold=hold))
    stream = await client.stream(conversation, "Go")
    async with aclosing(stream.text()) as pieces:
        first = await anext(pieces)
    await client.cancel_run(stream.run_id)
    hold.set()
    run = await stream.result()
    assert (run["status"], text_of(run)) == ("cancelled", first)


async def test_five_lines_stream_an_answer_with_a_key_or_a_user_token(world, monkeypatch):
    def ask(key, **fields):
        monkeypatch.setenv("ONRECORD_API_KEY", key)
        with Client() as client:
            chat = client.create_conversation(**fields)
            return "".join(client.stream(chat["id"], "Hello").text())

    monkeypatch.setenv("ONRECORD_URL", world.url)
    token = (await world.mint("ada")).key
    world.sim.script(LONG, LONG)
    assert await asyncio.to_thread(ask, world.key, settings=SETTINGS) == LONG
    assert await asyncio.to_thread(ask, token) == LONG


def following(*frames):
    body = (bytes([byte]) for byte in b"".join(frames))
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=body))
    return Client(api_key="key", transport=transport).follow("run")


@pytest.mark.parametrize(
    ("script", "printed", "final"),
    [
        ("ab cd ! a bcde f .", "abcdef", "abcdef"),
        ("ab cd ! ab ! abcd .", "abcd", "abcd"),
        ("ab cd ! a bx y .", f"abcd{RESTARTED}abxy", "abxy"),
        ("ab cd ! ab .", f"abcd{RESTARTED}ab", "ab"),
        ("ab . . cd ! cd .", "ab\n\ncd", "ab\n\ncd"),
    ],
)
def test_after_a_reset_text_is_not_repeated_and_void_text_is_marked(script, printed, final):
    def event(step):
        if name := {"!": "reset", ".": "message_stored"}.get(step):
            return frame(name, {})
        return frame("content_block_delta", {"delta": {"type": "text_delta", "text": step}})

    frames = [*map(event, script.split()), frame("run_end", {"run": {"status": "completed"}})]
    assert "".join(following(*frames).text()) == printed
    assert list(following(*frames).snapshots())[-1] == final


def test_an_error_event_is_raised_as_its_type():
    with pytest.raises(Erased, match="Gone"):
        list(following(frame("error", {"error": {"type": "erased_error", "message": "Gone"}})))
