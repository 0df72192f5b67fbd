"""A tenant's own chain, and the tables that follow from it: holds, API keys and the policy."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from store.access import access_log
from store.db import Database
from store.db.statements import Query, among, columns, param, table, values_of
from store.db.tables.access import ApiKey
from store.db.tables.ledger import Event, JournalEntry
from store.db.tables.retention import Disclosure, Hold
from store.db.tables.tenants import Tenant
from store.errors import Unavailable
from store.evidence.findings import Code, Verification
from store.evidence.history import stored
from store.evidence.history.replay import LinkCheck
from store.evidence.history.structs import JournalEvent
from store.ledger.chain import Committer
from store.records import clock, journal
from store.records.policy import Policy
from store.retention import holds

T = TypeVar("T")

_TRIES = 10
_event, _entry, _tenant = columns(Event), columns(JournalEntry), columns(Tenant)
_STATE = Query(
    sa.select(
        _tenant.events,
        _tenant.chain,
        *(
            sa.select(sa.func.count()).where(*conditions).scalar_subquery()
            for conditions in (
                [_event.chain == _tenant.id, _event.tenant == _tenant.id],
                [_entry.tenant == _tenant.id],
            )
        ),
    ).where(_tenant.id == param("tenant"))
)
_ENTRIES = sa.select(table(JournalEntry)).where(_entry.tenant == param("tenant"))
_BETWEEN = Query(_ENTRIES.where(_entry.seq.between(param("first"), param("last"))))
_disclosure = columns(Disclosure)
_DISCLOSED = Query(
    sa.select(_disclosure.seq, _disclosure.conversation).where(
        _disclosure.tenant == param("tenant"),
        _disclosure.seq.between(param("first"), param("last")),
    )
)
_OF_KINDS = Query(
    _ENTRIES.where(among(_entry.kind, "kinds"), sa.func.length(_entry.salt) > 0).order_by(
        _entry.seq
    )
)


class ChainCheck:
    def __init__(self, database: Database, tenant: int, subject: str, result: Verification) -> None:
        self._database = database
        self._tenant = tenant
        self._subject = subject
        self._result = result
        self._unexplained: set[int] = set()  # Erased entries that no erasure has listed yet.

    async def run(self, tick: Callable[[], object], after: int = 0) -> None:
        """Check the chain's events after this one, and the tables against the whole journal."""
        ((last, last_hash, *counts),) = await self._database.fetch(_STATE, tenant=self._tenant)
        for name, count in zip(("events", "journal entries"), counts, strict=True):
            if count != last:
                message = f"The number of its own {name} is {count}; its chain has {last}."
                code: Code = "unaccounted" if count > last else "missing"
                self._result.fail(code, self._subject, message)
        links = LinkCheck(self._subject, self._result)
        if after and (old := await self._database.get(Event, chain=self._tenant, seq=after)):
            links.seq, links.hash = old.seq, old.hash.hex()
        async for page in stored.event_pages(self._database, self._tenant, after=after):
            bounds = {"tenant": self._tenant, "first": page[0].seq, "last": page[-1].seq}
            rows = await self._database.rows(JournalEntry, _BETWEEN, **bounds)
            entries = {row.seq: row for row in rows}
            disclosed = defaultdict(list)
            for seq, conversation in await self._database.fetch(_DISCLOSED, **bounds):
                disclosed[seq].append(conversation)
            for event in page:
                with self._result.guard(self._subject, f"Event {event.seq}"):
                    row = entries.get(event.seq)
                    logged = stored.journal_event(event, bytes.fromhex(links.hash), row)
                    links.take(logged)
                    self._check_entry(logged, row, disclosed[event.seq])
                if event.seq == last:
                    links.end_at(last, last_hash)
                tick()
            # An erasure that came after the start may be what emptied an entry just read.
            if links.seq >= last and not self._unexplained:
                break
        if links.seq < last or links.seq == after:
            links.end_at(last, last_hash)
        for seq in sorted(self._unexplained):
            message = f"Journal entry {seq} has lost its content, and no erasure lists it."
            self._result.fail("missing", self._subject, message)
        await self._check_holds()
        await self._check_keys()
        await self._check_row()

    def _check_entry(
        self, event: JournalEvent, row: JournalEntry | None, disclosed: list[int]
    ) -> None:
        (item,) = event.entries
        if row is None:
            self._result.fail("missing", self._subject, f"Journal entry {event.seq} is missing.")
        elif item.matches(Committer(row.salt)) and self._database.encryption.is_digest_of(
            row.user_hash, row.user
        ):
            detail = msgspec.json.decode(row.detail)
            if row.kind in journal.ERASURES:
                self._unexplained.difference_update(detail["entries"])
            elif detail.get(access_log.DISCLOSED) not in (None, access_log.digest(disclosed)):
                message = (
                    f"Journal entry {row.seq} is not listed under the conversations it showed."
                )
                self._result.fail("altered", self._subject, message)
        elif (
            values_of(row).items()
            >= (journal.ERASED | {"kind": item.kind, "at": event.at, "actor": event.actor}).items()
        ):
            self._unexplained.add(row.seq)
        else:
            message = f"Journal entry {row.seq} differs from what its event recorded."
            self._result.fail("altered", self._subject, message)

    async def _check_holds(self) -> None:
        rows, entries = await self._read_with_entries(
            lambda: self._database.find(Hold, tenant=self._tenant), *holds.KINDS
        )
        self._compare(
            {holds.public_id(row.seq): row for row in rows},
            {holds.public_id(seq): row for seq, row in holds.replay(entries).items()},
        )

    async def _check_keys(self) -> None:
        rows, entries = await self._read_with_entries(
            lambda: self._database.find(ApiKey, tenant=self._tenant), "key_created", "key_revoked"
        )
        logged = {}
        for entry in entries:
            detail = msgspec.json.decode(entry.detail)
            if entry.kind == "key_created":
                logged[detail["key"]] = [
                    detail["role"],
                    detail["name"],
                    detail.get("expires_at"),
                    None,
                ]
            elif detail["key"] in logged:
                logged[detail["key"]][-1] = entry.at
        expiry = {row.id: msgspec.to_builtins(clock.shown_if(row.expires_at)) for row in rows}
        found = {row.id: [row.role, row.name, expiry[row.id], row.revoked_at] for row in rows}
        self._compare(found, logged)

    async def _check_row(self) -> None:
        (row,), entries = await self._read_with_entries(
            lambda: self._database.find(Tenant, id=self._tenant), "tenant_created", "policy_changed"
        )
        logged: dict[str, Any] = {"policy": {}}
        for entry in entries:
            logged |= msgspec.json.decode(entry.detail)
        policy = msgspec.json.decode(row.policy, type=Policy)
        if (row.name, policy) != (logged.get("name"), msgspec.convert(logged["policy"], Policy)):
            message = "Its name or its policy is not what its journal gives."
            self._result.fail("altered", self._subject, message)

    async def _read_with_entries(
        self, read: Callable[[], Awaitable[T]], *kinds: str
    ) -> tuple[T, list[JournalEntry]]:
        """Rows, and the entries of these kinds as they stood when the rows were read."""
        scope = {"tenant": self._tenant, "kinds": list(kinds)}
        entries = await self._database.rows(JournalEntry, _OF_KINDS, **scope)
        for _ in range(_TRIES):
            rows, before = await read(), entries
            entries = await self._database.rows(JournalEntry, _OF_KINDS, **scope)
            if entries == before:
                return rows, entries
        raise Unavailable("Holds, keys or the policy keep changing. Try again.")

    def _compare(self, rows: dict[str, Any], logged: dict[str, Any]) -> None:
        for name in sorted(rows.keys() | logged.keys()):
            if name not in logged:
                message = f"The journal of {self._subject} does not account for it."
                self._result.fail("unaccounted", name, message)
            elif name not in rows:
                message = f"It is in the journal of {self._subject}, and its row is gone."
                self._result.fail("missing", name, message)
            elif rows[name] != logged[name]:
                message = f"Its row is not what the journal of {self._subject} gives."
                self._result.fail("altered", name, message)
