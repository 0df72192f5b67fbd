"""The records of a conversation that a holder of the key file has masked."""

from typing import NamedTuple

import sqlalchemy as sa

from store.context.credentials import MASK
from store.db.statements import Query, columns, param
from store.db.tables.conversations import Conversation
from store.db.tables.ledger import Event
from store.evidence import masking
from store.evidence.findings import Verification
from store.ledger.chain import Entry
from store.records import committed, ids
from store.records.resources import Resources
from store.records.store import Store

_event = columns(Event)
_OF_UPGRADES = Query(
    sa.select(_event.seq, _event.entries).where(
        _event.chain == param("chain"), _event.seq <= param("last"), _event.actor == masking.ACTOR
    )
)


class MaskingEvent(NamedTuple):
    seq: int
    entries: list[Entry]
    is_vouched: bool  # By this key file.


class StoredMasks:
    def __init__(self, store: Store, row: Conversation, result: Verification) -> None:
        self._store = store
        self._row = row
        self._result = result
        self._replacements: set[Entry] | None = None

    async def covers(self, entry: Entry, record: bytes) -> bool:
        """Whether a later event has put this record in the place of the entry's own."""
        if entry.kind not in masking.KINDS or MASK.encode() not in record:
            return False
        if self._replacements is None:
            self._replacements = await self._read()
        return masking.replacement(self._row.salt, entry, record) in self._replacements

    async def _read(self) -> set[Entry]:
        found = set()
        for each in await read(self._store, self._row):
            if each.is_vouched:
                found.update(each.entries)
            else:
                message = f"Event {each.seq} masks records, and was not made with this key file."
                self._result.fail("signature", ids.conversation_id(self._row.id), message)
        return found


async def read(store: Resources, row: Conversation) -> list[MaskingEvent]:
    """A conversation's maskings. After a lost key file, a later event is what vouches for each."""
    rows = await store.database.fetch(_OF_UPGRADES, chain=row.id, last=row.events)
    events = {seq: committed.decode_entries(data) for seq, data in rows}
    codes = {e for entries in events.values() for e in entries if e.kind == masking.AUTHORITY}
    return [
        MaskingEvent(seq, own, masking.authority(store.keys, own) in codes)
        for seq, entries in events.items()
        if (own := [each for each in entries if each.kind in masking.KINDS.values()])
    ]
