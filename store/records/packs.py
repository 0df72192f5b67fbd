"""Message bodies at rest: compressed in packs, which are read by ranges of body numbers."""

import threading
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import zstandard

from store.context.message import Body
from store.db import Database
from store.db.statements import new, overlapping_ranges
from store.db.tables.conversations import Pack
from store.errors import Corrupt
from store.records import offload

MAX_BODIES = 128
MAX_BYTES = 1 << 20  # Only a single body makes a pack larger than this.
_EXPANSION = 4  # What text usually grows by when it is decompressed.

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Body]).decode


class _Contexts(threading.local):
    """Each thread's zstd contexts. Making one costs more than compressing a message."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(data: bytes) -> bytes:
    return _contexts.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    try:
        return _contexts.decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise Corrupt(f"Stored content is damaged ({error}). Run `onrecord verify`.") from None


def encode_bodies(
    bodies: Sequence[Body], compressor: zstandard.ZstdCompressor | None = None
) -> bytes:
    return (compressor or _contexts.compressor).compress(_encode(bodies))


def decode_bodies(data: bytes) -> list[Body]:
    return _decode(decompress(data))


def make(
    conversation: int,
    first: int,
    bodies: Sequence[Body],
    loose_since: int | None,
    compressor: zstandard.ZstdCompressor | None = None,
) -> Iterator[Pack]:
    """Packs for bodies that are numbered from `first`."""
    for group in _groups(bodies):
        last = first + len(group) - 1
        data = encode_bodies(group, compressor)
        yield new(
            Pack,
            conversation=conversation,
            first=first,
            last=last,
            data=data,
            loose_since=loose_since,
        )
        first = last + 1


def unpack(pack: Pack) -> dict[int, Body]:
    return dict(enumerate(decode_bodies(pack.data), pack.first))


async def read(database: Database, conversation: int, numbers: Iterable[int]) -> dict[int, Body]:
    """The numbered bodies that exist, and any others that share their packs."""
    query, stored = overlapping_ranges(Pack), list[Pack]()
    for low, high in clusters(numbers, MAX_BODIES):
        bounds = {"low": low, "high": high, "limit": high + MAX_BODIES}
        stored += await database.rows(Pack, query, conversation=conversation, **bounds)
    size = _EXPANSION * sum(len(pack.data) for pack in stored)
    return await offload.for_size(
        size, lambda: {n: b for p in stored for n, b in unpack(p).items()}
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
