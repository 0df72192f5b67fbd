"""Any reader, through any process, from any event, ends with the text that was stored."""

import threading

import pytest
from redis.asyncio import Redis

from store.api.run_events import EventReader
from store.bus.redis import RedisBus
from store.records import ids
from store.records.callers import WORKER
from store.records.change import run_topic
from store.runs import live
from store.simulator import Fault, Reply
from tests.support.api import eventually, parse_events
from tests.support.messages import TOOLS, text, tool_result, tool_use
from tests.support.streams import STORY, events_of, following, held, names, streamed_text
from tests.support.travel import travel
from tests.support.world import sqlite_only


async def forget_live_events(world, conversation):
    """As if Redis had restarted, which also costs a process the frames that it has kept.

    Other tests' keys go too, but none of those is running.
    """
    if world.config.redis_url:
        async with Redis.from_url(world.config.redis_url.get_secret_value()) as redis:
            await redis.flushall()
    await world.store.bus.forget(live.prefix(ids.parse_conversation(conversation)))


async def assert_resumes_from_every_event(api, run, events):
    assert len({event_id for event_id, _, _ in events}) == len(events)
    for seen, (event_id, _, _) in enumerate(events, 1):
        joined = events[:seen] + await events_of(api, run, event_id)
        assert streamed_text(joined) == streamed_text(events)
        for name in ("run_start", "message_stored", "run_end"):
            assert [e for e in joined if e[1] == name] == [e for e in events if e[1] == name]


async def test_readers_join_anywhere_and_resume_from_any_event(world, backend):
    # The in-process bus does not reach a second service.
    other = await world.another(with_worker=False) if backend == "postgres" else world
    conversation = await world.create(user="ann")
    ann = await other.mint()
    with held(world, STORY) as release:
        run = await world.run(conversation, "Count.", background=True)
        async with following(world, run) as dropped:
            begun = await dropped.until_text()
        history = await ann.get(f"/v1/conversations/{conversation}")
        assert history["active_run"] == run["id"]
        context = await other.get(f"/v1/conversations/{conversation}/context")
        assert context["active_run"]["message_id"] == begun[1][2]["message_id"]
        async with (
            following(world, run) as here,
            following(other, run) as there,
            following(other, run, begun[-1][0]) as resumed,
            following(ann, run) as page,
        ):
            for each in (here, there, page):
                await each.until_text()
            release.set()
            events, shown = await here.until("run_end"), await page.until("run_end")
            assert await there.until("run_end") == events == begun + await resumed.until("run_end")
    assert streamed_text(events) == streamed_text(shown) == STORY
    assert names(events)[:3] == ["run_start", "reply_start", "message_start"]
    assert names(events)[-3:] == ["message_stop", "message_stored", "run_end"]
    assert events[-2][2]["message"] == (await world.messages(conversation))[-1]
    assert events[1][2]["message_id"] == events[-2][2]["message"]["id"]
    for api, read in ((other, events), (ann, shown)):
        for seen in range(2, len(read) + 1):
            assert await events_of(api, run, read[seen - 1][0]) == read[seen:]

    replayed = await events_of(other, run)
    assert streamed_text(replayed) == STORY
    for seen in range(1, len(replayed)):
        assert await events_of(other, run, replayed[seen - 1][0]) == replayed[seen:]
    await forget_live_events(world, conversation)
    reset, *afresh = await events_of(other, run, begun[-1][0])
    assert (reset[1], afresh) == ("reset", replayed[1:])
    await assert_resumes_from_every_event(other, run, events)


@pytest.mark.parametrize("backend", ["postgres"])
async def test_a_reader_resumes_elsewhere_before_a_busy_writer_has_saved(new_world, monkeypatch):
    monkeypatch.setattr(RedisBus, "_save_pause", lambda _: 3600)
    world = await new_world()
    other = await world.another(with_worker=False)
    with held(world, STORY) as release:
        run = await world.run(await world.create(), "Count.", background=True)
        async with following(world, run) as steady:
            begun = await steady.until_text()
            release.set()
            events = await steady.until("run_end")
    travel(monkeypatch, seconds=3)
    assert begun + await events_of(other, run, begun[-1][0]) == events


async def test_a_retried_attempt_sends_a_reset(world):
    conversation, release = await world.create(), threading.Event()
    world.sim.script(Fault("error_event", reply=Reply("A false start.", hold=release)), STORY)
    run = await world.run(conversation, "Count.", background=True)
    async with following(world, run) as reader:
        assert "A false start.".startswith(streamed_text(await reader.until_text()))
        release.set()
        events = await reader.until("run_end")
    assert (streamed_text(events), names(events).count("reset")) == (STORY, 1)
    assert "error" not in names(events)
    await assert_resumes_from_every_event(world, run, events)


async def test_events_lost_in_mid_call_are_replayed_from_the_store(world):
    conversation = await world.create()
    with held(world, STORY) as release:
        run = await world.run(conversation, "Count.", background=True)
        async with following(world, run) as steady:
            begun = await steady.until_text()
            await forget_live_events(world, conversation)
            async with following(world, run) as late, following(world, run, begun[2][0]) as behind:
                release.set()
                unbroken = await steady.until("run_end")
                joined = [await late.until("run_end"), begun[:3] + await behind.until("run_end")]
    assert [names(events).count("reset") for events in (unbroken, *joined)] == [0, 0, 1]
    assert [streamed_text(events) for events in (unbroken, *joined)] == [STORY] * 3


@sqlite_only
async def test_a_run_of_several_calls_streams_each_reply_once(world):
    conversation = await world.create()
    world.sim.script(Reply([text("Part one. ")], stop_reason="pause_turn"))
    with held(world, STORY) as release:
        run = await world.run(conversation, "Go on and on.", background=True)
        async with following(world, run) as reader:
            await eventually(lambda: names(reader.events).count("reply_start") == 2)
            release.set()
            events = await reader.until("run_end")
    assert streamed_text(events) == "Part one. " + STORY
    stored = [data["message"] for _, name, data in events if name == "message_stored"]
    assert stored == events[-1][2]["run"]["messages"] == (await world.messages(conversation))[1:]
    await assert_resumes_from_every_event(world, run, events)

    other = await world.run(conversation, "Another.")
    for wrong in (events[-4][0], events[-2][0].replace("-0-0", "0-0-0"), "7", "1-1-1-1"):
        refused = await world.get(f"/v1/runs/{other['id']}/events", after=wrong, status=400)
        assert "Last-Event-ID" in refused["error"]["message"]


@sqlite_only
async def test_a_summary_made_on_demand_is_announced_once(world):
    conversation = await world.create(user="ann")
    await world.run(conversation, "Hi")
    ann = await world.mint()
    with held(world, "The gist.") as release:
        path = f"/v1/conversations/{conversation}/compact"
        run = await world.post(path, {"background": True})
        async with following(ann, run) as reader:
            begun = await reader.until("compacting")
        async with following(ann, run, begun[-1][0]) as reader:
            release.set()
            events = begun + await reader.until("run_end")
    assert names(events) == ["run_start", "compacting", "run_end"]
    assert "The gist." not in str(events)


async def test_cancel_stops_the_call_and_keeps_only_the_text_so_far(world):
    other = await world.another(with_worker=False)
    conversation = await world.create()
    with held(world, [{"type": "thinking", "thinking": "Hm."}, text(STORY)]):
        run = await world.run(conversation, "Count.", background=True)
        async with following(world, run) as reader:
            so_far = streamed_text(await reader.until_text())
            cancelled = await other.post(f"/v1/runs/{run['id']}/cancel")
            events = await reader.until("run_end")
    (message,) = cancelled["messages"]
    assert (cancelled["status"], message["cancelled"]) == ("cancelled", True)
    assert message["content"] == [text(so_far)] != [text(STORY)]
    assert not world.sent[0].completed
    assert streamed_text(events) == streamed_text(await events_of(other, run)) == so_far
    assert (await world.run(conversation, "Go on."))["status"] == "completed"


@sqlite_only
async def test_a_reader_waits_for_a_run_that_tool_calls_hold_back(world):
    conversation = await world.create({"tools": TOOLS})
    with held(world, [text("Let me see."), tool_use("t1")]):
        await world.run(conversation, "Look it up.", background=True)
        waiting = await world.run(conversation, "And then this.", background=True)
    world.sim.script("Found.", STORY)
    topic = run_topic(ids.parse_conversation(conversation))
    async with following(world, waiting) as reader:
        await eventually(lambda: ": waiting" in reader.received)
        assert (await world.get(f"/v1/runs/{waiting['id']}"))["status"] == "queued"
    await eventually(lambda: topic not in world.store.bus._signals)  # Its reader has stopped.
    async with following(world, waiting) as reader:
        await world.run(conversation, [tool_result("t1")])
        assert streamed_text(await reader.until("run_end")) == STORY
    said = await world.said(conversation)
    assert said[-3:] == ["Found.", "And then this.", STORY]


@sqlite_only
async def test_a_reader_that_stops_reading_holds_nothing_up(world):
    conversation = await world.create()
    long = "word " * 5000
    with held(world, long) as release:
        run = await world.run(conversation, "Talk.", background=True)
        stream = EventReader(
            world.store, WORKER, *ids.parse("run", run["id"]), None, False
        ).stream()
        chunks = [await anext(stream), await anext(stream)]
        release.set()
        assert (await world.ended(run))["status"] == "completed"
        assert (await world.run(conversation, "Next."))["status"] == "completed"
    chunks += [chunk async for chunk in stream]
    events = parse_events(b"".join(chunks).decode())
    assert (streamed_text(events), names(events).count("reset")) == (long, 0)
    assert len(events) > 1000 > max(chunk.count(b"\nevent: ") for chunk in chunks)


@sqlite_only
async def test_erasing_a_user_ends_their_streams_and_tokens(world, quick_changes):
    ann = await world.mint()
    conversation = await world.create(user="ann")
    with held(world):
        run = await ann.run(conversation, "Count.", background=True)
        async with following(ann, run) as page, following(world, run) as server:
            await page.until_text()
            await world.erase_user("ann")
            last = [(await reader.until("error"))[-1][2] for reader in (page, server)]
    # Her stream learns first either that the conversation is not hers, or that her token is gone.
    assert last[0]["error"]["type"] in ("not_found_error", "authentication_error")
    assert last[1]["error"]["type"] == "erased_error"
    await ann.get(f"/v1/runs/{run['id']}/events", status=401)
