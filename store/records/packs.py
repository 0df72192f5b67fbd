"""Message bodies at rest: compressed in packs, which are read by ranges of body numbers."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import zstandard

from store.context.message import Body
from store.db import Database
from store.db.statements import new, overlapping_ranges
from store.db.tables.conversations import Pack, RunInput
from store.records import offload
from store.records.compression import compress, decompress
from store.records.shared import PLAIN, SharedReader

MAX_BODIES = 128
MAX_BYTES = 1 << 20  # Only a single body makes a pack larger than this.
_EXPANSION = 4  # What text usually grows by when it is decompressed.

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Body]).decode


def encode_bodies(
    bodies: Sequence[Body], compressor: zstandard.ZstdCompressor | None = None
) -> bytes:
    return (compressor.compress if compressor else compress)(_encode(bodies))


def decode_bodies(data: bytes) -> list[Body]:
    """The bodies as they are stored, with placeholders."""
    return _decode(decompress(data))


async def expand(reader: SharedReader, bodies: Iterable[Body]) -> list[Body]:
    """The bodies with their attachments in place."""
    return [
        Body(await reader.expand(body.raw), body.facts) if PLAIN in body.raw else body
        for body in bodies
    ]


async def waiting_input(database: Database, row: RunInput) -> list[Body]:
    return await expand(SharedReader(database, row.conversation), decode_bodies(row.data))


def make(
    conversation: int,
    first: int,
    bodies: Sequence[Body],
    stored: Sequence[Body],
    loose_since: int | None,
    compressor: zstandard.ZstdCompressor | None = None,
) -> Iterator[Pack]:
    """Packs for bodies that are numbered from `first`. `stored` is the same with placeholders."""
    done = 0
    for group in _groups(bodies):
        kept = stored[done : done + len(group)]
        yield new(
            Pack,
            conversation=conversation,
            first=first + done,
            last=first + done + len(group) - 1,
            shared_bytes=shared_bytes(group, kept),
            data=encode_bodies(kept, compressor),
            loose_since=loose_since,
        )
        done += len(group)


def shared_bytes(bodies: Sequence[Body], stored: Sequence[Body]) -> int:
    return sum(len(body.raw) for body in bodies) - sum(len(body.raw) for body in stored)


async def read(database: Database, conversation: int, numbers: Iterable[int]) -> dict[int, Body]:
    """The numbered bodies that exist, and any others that share their packs."""
    stored = await read_stored(database, conversation, numbers)
    bodies = await expand(SharedReader(database, conversation), stored.values())
    return dict(zip(stored, bodies, strict=True))


async def read_stored(
    database: Database, conversation: int, numbers: Iterable[int]
) -> dict[int, Body]:
    """Like `read`, with placeholders."""
    query, stored = overlapping_ranges(Pack), list[Pack]()
    for low, high in clusters(numbers, MAX_BODIES):
        bounds = {"low": low, "high": high, "limit": high + MAX_BODIES}
        stored += await database.rows(Pack, query, conversation=conversation, **bounds)
    size = _EXPANSION * sum(len(pack.data) for pack in stored)
    return await offload.for_size(
        size, lambda: {n: b for p in stored for n, b in enumerate(decode_bodies(p.data), p.first)}
    )


def clusters(numbers: Iterable[int], gap: int) -> list[list[int]]:
    """The least and greatest of each run of numbers that lie within `gap` of each other."""
    found: list[list[int]] = []
    for number in sorted(numbers):
        if found and number - found[-1][1] <= gap:
            found[-1][1] = number
        else:
            found.append([number, number])
    return found


def _groups(bodies: Sequence[Body]) -> Iterator[list[Body]]:
    group: list[Body] = []
    size = 0
    for body in bodies:
        if group and (len(group) == MAX_BODIES or size + len(body.raw) > MAX_BYTES):
            yield group
            group, size = [], 0
        group.append(body)
        size += len(body.raw)
    if group:
        yield group
