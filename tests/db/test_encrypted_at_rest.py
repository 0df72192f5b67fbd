"""With a master key set, a marker planted in each kind of content can be read nowhere at rest."""

import asyncio
import base64
import hashlib
import logging
import os
import re
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import redis.asyncio
import zstandard

from store.cli.logs import JsonLines
from tests.retention.test_markers import (
    Markers,
    plant_around_the_user,
    plant_in_a_conversation,
    plant_through_the_gateway,
)
from tests.support.api import eventually
from tests.support.commands import execute
from tests.support.messages import SETTINGS, assistant, text, user
from tests.support.servers import Postgres
from tests.support.traces import ZSTD, in_files, in_tables


async def plant_the_rest(world, m):
    """Large values, which are stored apart, and the other ways in."""
    source = {"type": "text", "media_type": "text/plain", "data": f"{m['attachment']} " * 8000}
    tool = {
        "name": "look",
        "description": f"{m['tool']} " * 400,
        "input_schema": {"type": "object"},
    }
    conversation = await world.create({"system": f"{m['long system']} " * 400, "tools": [tool]})
    thinking = {"type": "thinking", "thinking": m["thinking"], "signature": "s"}
    await world.append(conversation, user("Hello"), assistant([thinking, text("Hi")]))
    fork = await world.post(f"/v1/conversations/{conversation}/fork", {"title": m["fork title"]})
    await world.append(fork["id"], user([{"type": "document", "source": source}]))
    await world.post("/v1/imports", SETTINGS | {"messages": [user(m["imported"])]})
    await world.post("/v1/user_limits", {"user": m["limited user"], "limits": {}})
    await world.post(
        "/v1/conversations",
        {"settings": SETTINGS, "title": m["repeated"]},
        headers={"idempotency-key": m["idempotency key"]},
    )
    await world.erase(await world.create(), reason=m["erasure reason"])
    await world.post("/v1/conversations", {"settings": m["refused"]}, status=400)
    await world.all("/v1/usage", group_by="user")


@asynccontextmanager
async def commands_to_redis(world):
    """Every command that Redis is sent meanwhile, which includes what is only published."""
    seen = bytearray()
    if not world.config.redis_url:
        yield seen
        return
    address = redis.asyncio.connection.parse_url(world.config.redis_url.get_secret_value())
    reader, writer = await asyncio.open_connection(address["host"], address["port"])
    writer.write(b"MONITOR\r\n")
    assert await reader.readline() == b"+OK\r\n"

    async def collect():
        while data := await reader.read(1 << 16):
            seen.extend(data)

    collecting = asyncio.create_task(collect())
    try:
        yield seen
        assert await world.store.bus.healthy()
        await eventually(lambda: b'"PING"' in seen[-1000:])
    finally:
        collecting.cancel()
        writer.close()


async def dump(world):
    """What pg_dump prints, followed by the bytes that it prints in hexadecimal."""
    program = Path(Postgres.program()).resolve().with_name("pg_dump")
    printed, _ = await execute(program, "--dbname", world.environment["database_url"])
    blobs = map(bytes.fromhex, re.findall(r"\\\\x((?:[0-9a-f]{2})+)", printed))
    return b"\n".join([printed.encode(), *blobs])


def expanded(data):
    """The data, followed by whatever zstd can make of any part of it."""
    found = [data]
    for start in re.finditer(re.escape(ZSTD), data):
        with suppress(zstandard.ZstdError):
            expander = zstandard.ZstdDecompressor().decompressobj()
            found.append(expander.decompress(data[start.start() :]))
    return b"\n".join(found)


def guessable(m):
    """What would give a marker away without quoting it: its start, or a hash that needs no key."""
    for word in m.values():
        digest = hashlib.sha256(word.encode()).digest()[:8]
        yield from (word[:10].encode(), digest, digest.hex().encode())


async def test_no_marker_is_in_a_dump_the_files_redis_or_the_log(
    new_world, backend, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG, "onrecord")
    master_key = os.urandom(32)
    (tmp_path / "master").write_bytes(base64.b64encode(master_key))
    world, m = await new_world(master_key=f"file:{tmp_path / 'master'}"), Markers()
    async with commands_to_redis(world) as sent:
        await plant_the_rest(world, m)
        await plant_through_the_gateway(world, m)
        await plant_around_the_user(world, m)
        await plant_in_a_conversation(world, m)

    never_quoted = {"live", "idempotency key", "refused"}
    assert m.within(await in_tables(world)) == m.keys() - never_quoted
    log = "\n".join(map(JsonLines().format, caplog.records)).encode()
    places = {"log": log, "files": in_files(world)}
    if backend == "postgres":
        places |= {"dump": await dump(world), "redis": bytes(sent)}
        assert b"COPY public.packs" in places["dump"]
        assert b'"XADD"' in sent
    assert b"/v1/conversations" in log
    keys = (master_key, world.store.database.encryption.hash_key)
    for place, stored in places.items():
        data = expanded(stored)
        assert m.within(data) == set(), place
        assert [each for each in (*guessable(m), *keys) if each in data] == [], place
