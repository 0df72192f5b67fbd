import asyncio
import os
import random
import secrets
import signal
from collections import Counter
from contextlib import AsyncExitStack

import pytest
import redis
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from store.bus import LocalBus
from store.bus.redis import RedisBus
from store.errors import Misconfigured
from tests.support.servers import Redis

PATIENCE = 20
KEY = AESGCM(bytes(32))


def frames(first, end):
    return [b"frame %d" % number for number in range(first, end)]


async def written(writer, log, first, end):
    """Append frames, and save them now and not within the second."""
    writer.append(log, first, frames(first, end), cipher=KEY)
    if isinstance(writer, RedisBus):
        assert await writer._flush(saves=100)


def commands(server):
    """How often each command has been run since this was last asked."""
    with redis.Redis.from_url(server.url) as client:
        counted = client.info("commandstats")
        client.config_resetstat()
    return Counter({name.removeprefix("cmdstat_"): each["calls"] for name, each in counted.items()})


async def until_readable(bus, log, start, expected):
    with bus.listen(log) as changed:
        async with asyncio.timeout(PATIENCE):
            while await bus.read(log, start, cipher=KEY) != expected:
                await changed.wait(0.05)


@pytest.fixture
async def connect():
    namespace = secrets.token_hex(4)
    async with AsyncExitStack() as stack:

        async def connect(server, namespace=namespace, **options):
            bus = RedisBus(server.url, namespace, **options)
            stack.push_async_callback(bus.close)
            await bus.start()
            return bus

        yield connect


@pytest.fixture(params=["local", "redis"])
def server(request):
    return request.getfixturevalue("redis_server") if request.param == "redis" else None


@pytest.fixture
async def ends(server, connect):
    """A writer and a reader, as far apart as the bus allows."""
    return (await connect(server), await connect(server)) if server else (LocalBus(),) * 2


@pytest.fixture
def own_redis(redis_server):
    with Redis() as server:
        yield server


async def test_a_notification_between_waits_is_kept_and_used_up(ends):
    writer, reader = ends
    with reader.listen("a") as heard, reader.listen("b") as other:
        writer.notify("a")
        assert await heard.wait(PATIENCE)
        assert not await heard.wait(0)
        assert not await other.wait(0)


@pytest.mark.parametrize("earlier", [0.05, 3600])
async def test_a_wait_keeps_to_its_own_time_whatever_the_last_one_was(earlier):
    bus, loop = LocalBus(), asyncio.get_running_loop()
    with bus.listen("a") as heard:
        loop.call_soon(bus.notify, "a")
        assert await heard.wait(earlier)
        began = loop.time()
        async with asyncio.timeout(PATIENCE):
            assert not await heard.wait(0.2)
        assert loop.time() - began > 0.19


async def test_each_process_is_called_back_once_and_its_own_at_once(ends):
    writer, reader = ends
    here, there = [], []
    writer.on("a", lambda _: 1 / 0)
    writer.on("a", here.append)
    reader.on("a", there.append)
    with reader.listen("a") as heard, writer.listen("echo") as echo:
        writer.notify("a", "payload")
        assert here == ["payload"]
        assert await heard.wait(PATIENCE)
        reader.notify("echo")
        assert await echo.wait(PATIENCE)
    assert here == there == ["payload"]


async def test_frames_are_readable_from_any_cursor_once_notified(ends):
    writer, reader = ends
    assert await reader.read("log", 0, cipher=KEY) == []
    with reader.listen("log") as readable:
        for first in range(0, 5000, 5):
            writer.append("log", first, frames(first, first + 5), cipher=KEY)
        assert await readable.wait(PATIENCE)
    for start in (0, 3, 64, 4900, 5000):
        await until_readable(reader, "log", start, frames(start, min(start + 512, 5000)))
    assert await reader.read("log", 1, limit=9000, cipher=KEY) == frames(1, 5000)


async def test_frames_that_the_writer_has_had_to_drop_are_a_gap():
    bus = LocalBus(max_bytes=200)
    for first, end in [(0, 5), (5, 7)]:
        await written(bus, "log", first, end)
    assert [await bus.read("log", start, cipher=KEY) for start in (0, 5)] == [None, frames(5, 7)]


async def test_frames_that_the_writer_has_had_to_drop_are_read_from_redis(redis_server, connect):
    bus = await connect(redis_server, max_bytes=200)
    for first, end in [(0, 5), (5, 7)]:
        await written(bus, "log", first, end)
    assert await bus.read("log", 0, cipher=KEY) == frames(0, 7)


async def test_forgetting_takes_pending_writes_and_reads_the_prefix_as_text(ends):
    writer, reader = ends
    await written(writer, "a*:1", 0, 1)
    await written(writer, "ab:1", 0, 1)
    writer.append("a*:2", 0, frames(0, 1), cipher=KEY)
    assert await writer.forget("a*")
    await written(writer, "later", 0, 1)
    assert [await reader.read(log, 0, cipher=KEY) for log in ("a*:1", "a*:2", "ab:1")] == [
        [],
        [],
        frames(0, 1),
    ]


async def test_local_logs_expire_and_the_retired_make_room_first():
    now = 0
    bus = LocalBus(max_bytes=25_000, clock=lambda: now)
    for log in ("old", "retired", "new"):
        bus.append(log, 0, [bytes(10_000)], cipher=KEY)
        bus.retire("retired")
    assert [len(await bus.read(log, 0, cipher=KEY)) for log in ("old", "retired", "new")] == [
        1,
        0,
        1,
    ]
    bus.retire("new")
    now = 61
    assert [len(await bus.read(log, 0, cipher=KEY)) for log in ("old", "new")] == [1, 0]


async def test_every_key_expires_and_namespaces_are_apart(redis_server, connect):
    bus = await connect(redis_server, "expiring")
    bus.append("done", 0, frames(0, 1), cipher=KEY)
    bus.retire("done")
    await written(bus, "live", 0, 1)
    with redis.Redis.from_url(redis_server.url) as client:
        done, live = (client.ttl(key) for key in sorted(client.keys("expiring:*")))
    assert 0 < done <= 60 < live
    assert await (await connect(redis_server)).read("live", 0, cipher=KEY) == []


async def test_a_local_reader_costs_redis_nothing_but_the_saving(own_redis, connect):
    bus = await connect(own_redis)
    bus.append("log", 0, [], cipher=KEY)
    commands(own_redis)
    for index in range(1000):
        assert await bus.read("log", index, cipher=KEY) == []
        bus.append("log", index, frames(index, index + 1), cipher=KEY)
        assert await bus.read("log", index, cipher=KEY) == frames(index, index + 1)
        await asyncio.sleep(0)
    used = commands(own_redis)
    assert (used["xrange"], used["publish"]) == (0, 0)
    assert used["xadd"] < 50


async def test_one_message_carries_the_new_frames_of_every_followed_log(own_redis, connect):
    writer, reader = await connect(own_redis), await connect(own_redis)
    logs = [f"log {number}" for number in range(100)]
    for log in logs:
        writer.append(log, 0, frames(0, 1), cipher=KEY)
        await until_readable(reader, log, 0, frames(0, 1))
    for index in (1, 2):  # By the second round, every log is followed.
        commands(own_redis)
        for log in logs:
            writer.append(log, index, frames(index, index + 1), cipher=KEY)
        for log in logs:
            await until_readable(reader, log, index, frames(index, index + 1))
    assert commands(own_redis)["publish"] < 20


async def test_a_reader_who_keeps_up_asks_redis_only_for_large_frames(own_redis, connect):
    writer, reader = await connect(own_redis), await connect(own_redis)
    sent = [*frames(0, 10), bytes(20_000), *[bytes(5000)] * 10]
    with reader.listen("log") as readable:
        assert await reader.read("log", 0, cipher=KEY) == []
        commands(own_redis)
        for index, frame in enumerate(sent):
            writer.append("log", index, [frame], cipher=KEY)
            assert await readable.wait(PATIENCE)
            assert await reader.read("log", index, cipher=KEY) == [frame]
            assert await reader.read("log", index + 1, cipher=KEY) == []
    assert commands(own_redis)["xrange"] == 1
    assert await writer.forget("log")
    await until_readable(reader, "log", len(sent) - 1, [])


async def test_a_log_outlasts_its_writer(redis_server, connect):
    writer, reader = await connect(redis_server), await connect(redis_server)
    for number in range(100):
        writer.append(f"log {number}", 0, frames(0, 100), cipher=KEY)
    await writer.close()
    for number in range(100):
        assert await reader.read(f"log {number}", 7, cipher=KEY) == frames(7, 100)


async def test_readers_that_join_anywhere_at_any_time_get_every_frame_once(redis_server, connect):
    chance = random.Random(1)
    writer, *others = [await connect(redis_server) for _ in range(3)]
    sent = [b"%d " % n + bytes(chance.choice([10, 10, 3000, 20_000])) for n in range(200)]

    async def read(bus, start, delay):
        await asyncio.sleep(delay)
        got = []
        with bus.listen("log") as grown:
            while start + len(got) < len(sent):
                new = await bus.read("log", start + len(got), chance.randint(1, 20), cipher=KEY)
                got += new
                assert new or await grown.wait(PATIENCE)
                await asyncio.sleep(chance.choice([0, 0, 0.02]))
        assert got == sent[start:]

    writer.append("log", 0, [], cipher=KEY)
    async with asyncio.TaskGroup() as readers:
        for index, frame in enumerate(sent):
            if index % 10 == 0:
                bus, start = chance.choice([writer, *others]), chance.randint(0, index)
                readers.create_task(read(bus, start, chance.random() / 10))
            writer.append("log", index, [frame], cipher=KEY)
            await asyncio.sleep(chance.choice([0, 0.005]))
        writer.retire("log")


async def test_frames_under_another_key_are_lost_and_not_misread(redis_server, connect):
    writer, reader = await connect(redis_server), await connect(redis_server)
    wrong = AESGCM(b"x" * 32)
    with reader.listen("log") as readable:
        assert await reader.read("log", 0, cipher=wrong) == []
        await written(writer, "log", 0, 2)
        assert await readable.wait(PATIENCE)
    assert await reader.read("log", 0, cipher=wrong) is None
    assert await reader.read("log", 0, cipher=KEY) == frames(0, 2)


async def test_a_flush_shows_as_a_gap(own_redis, connect):
    writer, bus = await connect(own_redis), await connect(own_redis)
    await written(writer, "log", 0, 2)
    with redis.Redis.from_url(own_redis.url) as client:
        client.flushall()
    await written(writer, "log", 2, 4)
    assert (await bus.read("log", 0, cipher=KEY), await bus.read("log", 2, cipher=KEY)) == (
        None,
        frames(2, 4),
    )


async def test_the_bus_works_on_through_an_outage_and_recovers_by_itself(own_redis, connect):
    writer = await connect(own_redis, max_bytes=2_000)
    await written(writer, "log", 0, 1)
    own_redis.kill()
    reader = await connect(own_redis)
    for index in range(1, 100):
        writer.append("log", index, frames(index, index + 1), cipher=KEY)
    writer.append("erased", 0, frames(0, 1), cipher=KEY)
    assert (await writer.healthy(), await writer.forget("erased")) == (False, False)
    assert await reader.read("log", 0, cipher=KEY) == []
    assert not await writer._flush(saves=1)  # A failed try lets go of what is over the limit.

    with reader.listen("missed") as missed:
        own_redis.start()
        assert await missed.wait(PATIENCE)
    await until_readable(reader, "log", 98, frames(98, 100))
    await until_readable(reader, "log", 1, None)
    assert await reader.read("erased", 0, cipher=KEY) == []
    assert await writer.healthy()
    with reader.listen("a") as heard:
        writer.notify("a")
        assert await heard.wait(PATIENCE)


async def test_a_write_in_flight_does_not_survive_forgetting(own_redis, connect):
    writer, eraser = await connect(own_redis), await connect(own_redis)
    await written(writer, "erased", 0, 1)
    os.kill(own_redis.process.pid, signal.SIGSTOP)
    writer.append("erased", 1, frames(1, 2), cipher=KEY)
    forgetting = asyncio.create_task(eraser.forget("erased"))
    await asyncio.sleep(0)
    os.kill(own_redis.process.pid, signal.SIGCONT)
    assert await forgetting
    await written(writer, "later", 0, 1)
    await until_readable(eraser, "erased", 1, [])


def test_a_bad_url_is_refused_without_quoting_it():
    with pytest.raises(Misconfigured, match="ONRECORD_REDIS_URL") as refusal:
        RedisBus("redis://user:secret/x@127.0.0.1", "n")
    assert "secret" not in str(refusal.value)
