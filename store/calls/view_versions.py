"""The versions of a view that measuring adds. Each holds its evidence and overwrites nothing."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from store.context import wire
from store.context.view import View
from store.context.view.measurement import Measurement
from store.db.statements import Query, among, columns, insert, new, param, table
from store.db.tables.audit import ViewVersion
from store.records import compression
from store.records.change import Change
from store.records.snapshot import Snapshot

FIRST = 1

_version = columns(ViewVersion)
_OF_CALLS = Query(
    sa.select(table(ViewVersion))
    .where(_version.conversation == param("conversation"), among(_version.call, "calls"))
    .order_by(_version.call, _version.version)
)


class Version(msgspec.Struct, frozen=True):
    view: View
    measurement: Measurement


_decode = msgspec.json.Decoder(Version).decode


def decode(row: ViewVersion) -> Version:
    return _decode(compression.decompress(row.data))


async def of_calls(snapshot: Snapshot, calls: Sequence[int]) -> list[ViewVersion]:
    """The later versions that these calls have, each call's oldest first."""
    params = {"conversation": snapshot.id, "calls": list(calls)}
    return await snapshot.database.rows(ViewVersion, _OF_CALLS, **params)


def add(change: Change, call: int, number: int, version: Version) -> None:
    row = new(
        ViewVersion,
        conversation=change.id,
        call=call,
        version=number,
        created_at=change.now,
        event=change.row.events + 1,
        data=compression.compress(wire.encode(version)),
    )
    change.writes.append(insert(row))
    change.record("view", row.event, committed(row))


def committed(row: ViewVersion) -> bytes:
    """The bytes that the ledger commits to. A stored format, which must not change."""
    fields = {"call": row.call, "version": row.version, "created_at": row.created_at}
    return wire.encode(fields | wire.fields(compression.decompress(row.data)))
