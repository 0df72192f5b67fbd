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

_LONG_BYTES = 16 << 10  # Level 1 misses more and more matches in a longer dictionary.
_ALONE, _DIFFERENCE, _FROM_USUAL = b"\x00", b"\x01", b"\x02"
# What a first call is a difference from. It is a stored format, and must never change.
_USUAL = (
    rb'{"before":"{\"messages\":[","after":"],\"model\":\"claude-sonnet-5-5\",\"max_tokens\":1024,'
    rb"\"system\":[{\"type\":\"text\",\"text\":\"\",\"cache_control\":{\"type\":\"ephemeral\"}}],"
    rb"\"tools\":[],\"context_management\":{\"edits\":[{\"type\":\"compact_20260112\"}]},"
    rb'\"cache_control\":{\"type\":\"ephemeral\"},\"stream\":true}","messages":[[1,1]],'
    rb'"bodies":[[1,1]],"betas":["compact-2026-01-12","thinking-binding-controls-2026-08-01"],'
    rb'"adjustments":{"compaction_enabled":[],"cache_conversation":[],"cache_system_prompt":[],'
    rb'"betas_added":[]},"headers":{"anthropic-version":"2026-10-21"}}'
    rb'{"view":[1,[["message","claude-opus-5-5","AA==","AAAAAAAAAAAAAAAA=",[],[]]],false,[]],'
    rb'"bill":[[["claude-haiku",[0,0,0,0],0,true]],false,0,"2027-01-02"],"http_status":200,'
    rb'"headers":{"request-id":"req_"},"before":"{\"id\":\"msg_\",\"type\":\"message\",'
    rb'\"role\":\"assistant\",\"model\":\"claude-sonnet-5-5\",\"content\":","after":",'
    rb"\"container\":null,\"stop_reason\":\"end_turn\",\"stop_sequence\":null,\"stop_details\":null,"
    rb"\"usage\":{\"cache_creation\":{\"ephemeral_5m_input_tokens\":0,"
    rb"\"ephemeral_1h_input_tokens\":0},\"service_tier\":\"standard\",\"inference_geo\":\"global\","
    rb"\"speed\":\"standard\",\"input_tokens\":0,\"cache_creation_input_tokens\":0,"
    rb"\"cache_read_input_tokens\":0,\"output_tokens\":0,\"iterations\":[{\"type\":\"message\","
    rb"\"input_tokens\":0}]},\"input_transformations\":[],\"context_management\":"
    rb'{\"applied_edits\":[]}}","body":2}'
)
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
    """Compress a document as a difference from `earlier`, or from the usual one without it."""
    level = 3 if earlier and len(earlier) > _LONG_BYTES else 1
    compressor = zstandard.ZstdCompressor(level=level, dict_data=_dictionary(earlier or _USUAL))
    return (_DIFFERENCE if earlier else _FROM_USUAL) + compressor.compress(document)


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
    if stored[:1] == _FROM_USUAL:
        earlier = _USUAL
    return compression.decompress_difference(stored[1:], earlier or b"")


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
    for number in sorted(wanted & rows.keys()):
        for kind, data in (("request", rows[number].request), ("outcome", rows[number].outcome)):
            if data is not None and (kind, number) not in found:
                try:
                    found[kind, number] = expand(data, found.get((kind, base(number))))
                except Corrupt:
                    raise await snapshot.lost(f"the record of call {number}") from None
    return found


def _lineage(number: int) -> Iterator[int]:
    while number:
        yield number
        number = base(number)


def _dictionary(document: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(document, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
