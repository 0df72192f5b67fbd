"""A call's recipe and outcome, each stored as its difference from an earlier call's.

Counting from 0, a call's base is its number with the lowest set bit cleared. So any document is
at most log n steps from one that stands alone, and on average a difference spans a few calls.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

import sqlalchemy as sa
import zstandard

from store.db.statements import Query, among, columns, param, table
from store.db.tables.conversations import Call
from store.errors import Corrupt
from store.records import compression
from store.records.change import Change
from store.records.snapshot import Snapshot

Kind = Literal["request", "outcome"]
Documents = dict[tuple[str, int], bytes]

_ALONE, _DIFFERENCE = b"\x00", b"\x01"
_call = columns(Call)
_STORED = Query(
    sa.select(table(Call)).where(
        _call.conversation == param("conversation"), among(_call.number, "numbers")
    )
)


def base(number: int) -> int:
    """The call that this one is stored against; 0 for the first."""
    return ((number - 1) & (number - 2)) + 1 if number > 1 else 0


async def store(change: Change, kind: Kind, number: int, document: bytes) -> bytes:
    """Compress a call's document against its base's, and give the bytes for its column."""
    known = change.cached.documents | change.documents
    earlier = base(number)
    if earlier and (kind, earlier) not in known:
        known |= await _read(change, [earlier], known, {})
    known[kind, number] = document
    # The next call's base is this call or one of its bases.
    needed = set(_lineage(max(number, change.row.calls)))
    change.documents = {key: value for key, value in known.items() if key[1] in needed}
    return compress(document, known.get((kind, earlier)))


def compress(document: bytes, earlier: bytes | None) -> bytes:
    """Compress a document as a difference from `earlier`, or alone without one."""
    if earlier is None:
        return _ALONE + compression.compress(document)
    compressor = zstandard.ZstdCompressor(level=1, dict_data=_dictionary(earlier))
    return _DIFFERENCE + compressor.compress(document)


async def with_bases(snapshot: Snapshot, number: int) -> dict[int, Call]:
    """A call and those that it is stored against, by number, in one read."""
    return await _rows(snapshot, _lineage(number))


async def load(
    snapshot: Snapshot, calls: Iterable[Call], bases: dict[int, Call] | None = None
) -> Documents:
    """The documents that these calls have, by kind and call number."""
    rows = {call.number: call for call in calls}
    found, reader = await _read(snapshot, rows, {}, (bases or {}) | rows), snapshot.shared_reader()
    return {
        key: await snapshot.expand(data, reader) for key, data in found.items() if key[1] in rows
    }


def expand(stored: bytes, earlier: bytes | None) -> bytes:
    if stored[:1] == _ALONE:
        return compression.decompress(stored[1:])
    try:
        return zstandard.ZstdDecompressor(_dictionary(earlier or b"")).decompress(stored[1:])
    except zstandard.ZstdError as error:
        raise Corrupt(f"A call's record is damaged ({error}). Run `onrecord verify`.") from None


async def _rows(snapshot: Snapshot, numbers: Iterable[int]) -> dict[int, Call]:
    params = {"conversation": snapshot.id, "numbers": list(numbers)}
    return {row.number: row for row in await snapshot.database.rows(Call, _STORED, **params)}


async def _read(
    snapshot: Snapshot, numbers: Iterable[int], known: Documents, rows: dict[int, Call]
) -> Documents:
    wanted = {each for number in numbers for each in _lineage(number)}
    if missing := sorted(wanted - rows.keys()):
        rows = rows | await _rows(snapshot, missing)
    found = dict(known)
    for number in sorted(rows):
        for kind, data in (("request", rows[number].request), ("outcome", rows[number].outcome)):
            if data is not None and (kind, number) not in found:
                found[kind, number] = expand(data, found.get((kind, base(number))))
    return found


def _lineage(number: int) -> Iterator[int]:
    while number:
        yield number
        number = base(number)


def _dictionary(document: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(document, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
