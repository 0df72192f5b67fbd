"""The versions of a view that measuring adds. Each holds its evidence and overwrites nothing."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from store.context import wire
from store.context.requests.recipe import REPLAY
from store.context.view import View
from store.context.view.measurement import Measurement
from store.db import Database
from store.db.statements import Query, among, columns, insert, new, param, table
from store.db.tables.audit import ViewVersion
from store.db.tables.conversations import Call, Conversation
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
_call, _later = columns(Call), table(ViewVersion).alias("later").c
_LATEST = Query(
    sa.select(_version.call, _version.data, _call.uncertain)
    .join(
        table(Call), (_call.conversation == _version.conversation) & (_call.number == _version.call)
    )
    .where(_version.conversation == param("conversation"), _version.call > param("after"))
    .where(_version.event <= param("event"), _call.source != sa.literal_column(f"'{REPLAY}'"))
    .where(
        ~sa.exists().where(
            _later.conversation == _version.conversation,
            _later.call == _version.call,
            _later.version > _version.version,
            _later.event <= param("event"),
        )
    )
    .order_by(_version.call)
    .limit(100)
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


async def settled_calls(database: Database, owner: Conversation) -> int:
    """How many fewer calls have uncertain blocks in their latest view than in their first."""
    settled = after = 0
    while rows := await database.fetch(
        _LATEST, conversation=owner.id, event=owner.events, after=after
    ):
        for _, data, uncertain in rows:
            settled += bool(uncertain) - bool(_decode(compression.decompress(data)).view.uncertain)
        after = rows[-1][0]
    return settled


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
