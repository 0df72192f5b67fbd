"""Looking for content wherever it could be."""

import asyncio
import gc
import subprocess
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType

import msgspec
import redis.asyncio
import sqlalchemy as sa
import zstandard
from sqlmodel import SQLModel

from store.calls import documents
from store.db.statements import Query
from store.db.tables.conversations import Call
from store.runs import live

ZSTD = b"\x28\xb5\x2f\xfd"


async def stored_values(world):
    """Every text and blob in every table."""
    values = []
    for table in SQLModel.metadata.sorted_tables:
        for row in await world.store.database.fetch(Query(sa.select(table))):
            values += [v.encode() if isinstance(v, str) else v for v in row]
    return [value for value in values if isinstance(value, bytes)]


async def in_tables(world):
    """All that the tables say, with what is compressed expanded."""
    values = await stored_values(world)
    for value in [each for each in values if ZSTD in each[:16]]:
        with suppress(zstandard.ZstdError):
            expander = zstandard.ZstdDecompressor().decompressobj()
            values.append(expander.decompress(value[value.index(ZSTD) :]))
    known = {}
    for call in sorted(await world.store.database.find(Call), key=lambda call: call.number):
        for kind in ("request", "outcome"):
            if stored := getattr(call, kind):
                earlier = known.get((call.conversation, kind, documents.base(call.number)))
                known[call.conversation, kind, call.number] = documents.expand(stored, earlier)
    return b"\n".join([*values, *known.values()])


def in_files(world):
    """The data folder's bytes, read by a process that holds none of SQLite's locks to lose."""
    files = [path for path in world.config.data_dir.rglob("*") if path.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


async def in_redis(world):
    if not world.config.redis_url:
        return b""
    async with redis.asyncio.from_url(world.config.redis_url.get_secret_value()) as client:
        # Other tests share the server. XRANGE fails on a key that is not a stream.
        keys = await client.keys(f"*{world.store.keys.fingerprint[:8]}*")
        found = [(key, await client.xrange(key)) for key in keys]
    # The frames as well, for as long as their conversation has a key.
    for log in [key.decode().partition(":log:")[2] for key in keys]:
        if cipher := await live.cipher(world.store.database, int(log.partition(":")[0], 16)):
            frames = await world.store.bus.read(log, 0, cipher=cipher)
            found.append((log, frames))
    return repr(found).encode()


def in_memory(store):
    """Every string that a process's cache and bus hold."""
    found, seen, waiting = [], set(), [store.cache, store.bus]
    outside = (type, ModuleType, FunctionType, MethodType, asyncio.AbstractEventLoop, asyncio.Task)
    while waiting:
        each = waiting.pop()
        if id(each) in seen or isinstance(each, outside):
            continue
        seen.add(id(each))
        if isinstance(each, str | bytes):
            found.append(each.encode() if isinstance(each, str) else each)
        elif isinstance(each, msgspec.Struct):
            waiting += msgspec.structs.astuple(each)
        elif not type(each).__module__.startswith("redis"):
            waiting += gc.get_referents(each)
    return b"\n".join(found)


async def everywhere(world, *stores):
    memory = [in_memory(store) for store in (world.store, *stores)]
    return b"\n".join([await in_tables(world), in_files(world), await in_redis(world), *memory])
