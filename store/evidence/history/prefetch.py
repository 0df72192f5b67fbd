"""The rows of many short conversations in one read a table, since a read costs more than a turn."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from store.db import Database
from store.db.statements import Query, among, columns, table
from store.db.tables.conversations import Call, Conversation, Pack, SettingsVersion, Span
from store.db.tables.ledger import Event
from store.db.tables.shared import SharedReference
from store.records.shared import SharedText

MAX_EVENTS = 2000  # Of all the conversations that are read together.
MAX_BYTES = 8 << 20

_event, _reference = columns(Event), columns(SharedReference)
_EVENTS = Query(
    sa.select(table(Event)).where(among(_event.chain, "ids")).order_by(_event.chain, _event.seq)
)
_REFERENCES = Query(
    sa.select(_reference.owner, _reference.digest).where(among(_reference.owner, "ids"))
)
_CALLS, _SPANS, _PACKS, _SETTINGS = (
    Query(
        sa.select(table(model))
        .where(among(columns(model).conversation, "ids"))
        .order_by(*table(model).primary_key)
    )
    for model in (Call, Span, Pack, SettingsVersion)
)


@dataclass(slots=True)
class OwnRows:
    """All of one conversation's rows in these tables, read after its own row."""

    has_earlier_details: bool = True
    events: list[Event] = field(default_factory=list)
    calls: dict[int, Call] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    packs: list[Pack] = field(default_factory=list)
    settings: dict[int, SettingsVersion] = field(default_factory=dict)
    references: list[bytes] = field(default_factory=list)
    texts: dict[bytes, SharedText] = field(default_factory=dict)  # Read so far, by any of them.


async def read(database: Database, rows: Sequence[Conversation]) -> dict[int, OwnRows]:
    ids, texts = [row.id for row in rows], dict[bytes, SharedText]()
    found: defaultdict[int, OwnRows] = defaultdict(lambda: OwnRows(texts=texts))
    last = {row.id: row.events for row in rows}
    for event in await database.rows(Event, _EVENTS, ids=ids):
        if 0 < event.seq <= last[event.chain]:
            found[event.chain].events.append(event)
    for call in await database.rows(Call, _CALLS, ids=ids):
        found[call.conversation].calls[call.number] = call
    for span in await database.rows(Span, _SPANS, ids=ids):
        found[span.conversation].spans.append(span)
    for pack in await database.rows(Pack, _PACKS, ids=ids):
        found[pack.conversation].packs.append(pack)
    for version in await database.rows(SettingsVersion, _SETTINGS, ids=ids):
        found[version.conversation].settings[version.version] = version
    for owner, digest in await database.fetch(_REFERENCES, ids=ids):
        found[owner].references.append(digest)
    return dict(found)
