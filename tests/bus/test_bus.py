import asyncio
import os
import secrets
import signal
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
    with writer.listen(log) as readable:
        writer.append(log, first, frames(first, end), topic=log, cipher=KEY)
        assert await readable.wait(PATIENCE)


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
            writer.append("log", first, frames(first, first + 5), topic="log", cipher=KEY)
        assert await readable.wait(PATIENCE)
    for start in (0, 3, 64, 4900, 5000):
        assert await reader.read("log", start, cipher=KEY) == frames(start, min(start + 512, 5000))
    assert await reader.read("log", 1, limit=9000, cipher=KEY) == frames(1, 5000)


async def test_a_lost_frame_is_a_gap_and_a_repeated_one_is_read_once(ends):
    writer, reader = ends
    for first, end in [(0, 2), (0, 2), (1, 3), (5, 7)]:
        await written(writer, "log", first, end)
    assert [await reader.read("log", start, cipher=KEY) for start in (0, 3, 5)] == [
        frames(0, 3),
        None,
        frames(5, 7),
    ]


async def test_forgetting_takes_pending_writes_and_reads_the_prefix_as_text(ends):
    writer, reader = ends
    await written(writer, "a*:1", 0, 1)
    await written(writer, "ab:1", 0, 1)
    writer.append("a*:2", 0, frames(0, 1), topic="t", cipher=KEY)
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
        bus.append(log, 0, [bytes(10_000)], topic="t", cipher=KEY)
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
    bus.append("done", 0, frames(0, 1), topic="t", cipher=KEY)
    bus.retire("done")
    await written(bus, "live", 0, 1)
    with redis.Redis.from_url(redis_server.url) as client:
        done, live = (client.ttl(key) for key in sorted(client.keys("expiring:*")))
    assert 0 < done <= 60 < live
    assert await (await connect(redis_server)).read("live", 0, cipher=KEY) == []


async def test_a_reader_who_keeps_up_asks_redis_only_for_large_frames(own_redis, connect):
    writer, reader = await connect(own_redis), await connect(own_redis)
    sent = [*frames(0, 10), bytes(20_000), *[bytes(5000)] * 10]
    with reader.listen("log") as readable, redis.Redis.from_url(own_redis.url) as client:
        assert await reader.read("log", 0, cipher=KEY) == []
        client.config_resetstat()
        for index, frame in enumerate(sent):
            writer.append("log", index, [frame], topic="log", cipher=KEY)
            assert await readable.wait(PATIENCE)
            assert await reader.read("log", index, cipher=KEY) == [frame]
            assert await reader.read("log", index + 1, cipher=KEY) == []
        assert client.info("commandstats")["cmdstat_xrange"]["calls"] == 1
        for start in range(len(sent)):
            assert await reader.read("log", start, cipher=KEY) == sent[start:]

        assert await writer.forget("log")
        await until_readable(reader, "log", len(sent) - 1, [])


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
    bus = await connect(own_redis)
    await written(bus, "log", 0, 2)
    with redis.Redis.from_url(own_redis.url) as client:
        client.flushall()
    await written(bus, "log", 2, 4)
    assert (await bus.read("log", 0, cipher=KEY), await bus.read("log", 2, cipher=KEY)) == (
        None,
        frames(2, 4),
    )


async def test_the_bus_works_on_through_an_outage_and_recovers_by_itself(own_redis, connect):
    writer = await connect(own_redis, max_pending_bytes=2_000)
    await written(writer, "log", 0, 1)
    own_redis.kill()
    reader = await connect(own_redis)
    for index in range(1, 100):
        writer.append("log", index, frames(index, index + 1), topic="log", cipher=KEY)
    writer.append("erased", 0, frames(0, 1), topic="erased", cipher=KEY)
    assert (await writer.healthy(), await writer.forget("erased")) == (False, False)
    assert await reader.read("log", 0, cipher=KEY) == []

    with reader.listen("missed") as missed:
        own_redis.start()
        assert await missed.wait(PATIENCE)
    await until_readable(reader, "log", 98, frames(98, 100))
    assert (
        await reader.read("log", 1, cipher=KEY),
        await reader.read("erased", 0, cipher=KEY),
    ) == (None, [])
    assert await writer.healthy()
    with reader.listen("a") as heard:
        writer.notify("a")
        assert await heard.wait(PATIENCE)


async def test_a_write_in_flight_does_not_survive_forgetting(own_redis, connect):
    writer, eraser = await connect(own_redis), await connect(own_redis)
    await written(writer, "erased", 0, 1)
    os.kill(own_redis.process.pid, signal.SIGSTOP)
    writer.append("erased", 1, frames(1, 2), topic="erased", cipher=KEY)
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
