"""The journal: a tenant's own chain of what happened outside any conversation.

An entry can lose its content, but only to an erasure whose own entry lists it under `entries`.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar
from weakref import WeakValueDictionary

import sqlalchemy as sa

from store.context.wire import Json, encode
from store.db import Database, Stale, encryption, retry_stale
from store.db.statements import (
    Query,
    Write,
    changed,
    columns,
    delete,
    insert,
    insert_missing,
    new,
    param,
    row_type,
    table,
    update,
    values_of,
)
from store.db.tables.ledger import JournalEntry
from store.db.tables.retention import Reservation
from store.db.tables.tenants import Tenant
from store.errors import NotFound, Unavailable
from store.ledger import chain
from store.records import clock, committed, idempotency, ids
from store.records.callers import Caller

T = TypeVar("T")

CONVERSATION_ERASED = "conversation_erased"
USER_ERASED = "user_erased"
FILE_ERASED = "file_erased"
ERASURES = (CONVERSATION_ERASED, USER_ERASED, FILE_ERASED)  # These entries are never erased.
ERASED = {
    "salt": b"",
    "user": "",
    "user_hash": "",
    "detail": b"null",
}  # What erasure leaves of an entry's content.

_UNRESERVED_ATTEMPTS = 2
_RESERVED_SECONDS = 3
_WAIT_SECONDS = 0.005
_WITH_RESERVATION = Query(
    sa.select(table(Tenant), columns(Reservation).until)
    .outerjoin(table(Reservation), columns(Reservation).tenant == columns(Tenant).id)
    .where(columns(Tenant).id == param("id"))
)
_locks: WeakValueDictionary[tuple[Database, int], asyncio.Lock] = WeakValueDictionary()


class TenantChange:
    """One change to a tenant. It is guarded by the length of the chain, and redone if stale."""

    def __init__(self, row: Tenant, caller: Caller) -> None:
        self.before = row
        self.row = changed(row)
        self.caller = caller
        self.now = clock.now()
        self.writes: list[Write] = []
        # What the last entry is about. Erasing that also erases the record of an Idempotency-Key.
        self.conversation, self.user, self.key_id = 0, "", 0

    def record(
        self,
        kind: str,
        detail: Json,
        *,
        conversation: int = 0,
        user: str = "",
        actor: str | None = None,
    ) -> JournalEntry:
        entry = new(
            JournalEntry,
            tenant=self.row.id,
            seq=self.row.events + 1,
            at=self.now,
            key_id=ids.random_id(),
            kind=kind,
            actor=actor or self.caller.actor,
            conversation=conversation,
            user=user,
            salt=secrets.token_bytes(32),
            detail=encode(detail),
        )
        commitment = chain.commit(entry.salt, kind, entry.seq, committed.journal(entry))
        event = committed.next_event(self.row, self.row.id, self.now, entry.actor, [commitment])
        self.writes += [encryption.new_key(entry.key_id), insert(entry), insert(event)]
        self.conversation, self.user, self.key_id = conversation, user, entry.key_id
        return entry

    def unguarded_writes(self) -> list[Write]:
        """The writes, for a batch with another guard. A taken `seq` makes that batch stale too."""
        return [update(self.before, self.row), *self.writes]

    async def commit(self, database: Database) -> None:
        if self.before.events == 0:
            await database.commit(self.writes, insert_missing(self.row))
        elif self.row != self.before:
            await database.commit(self.writes, update(self.before, self.row, expect=("events",)))


class TenantWriter:
    """Begins each attempt of one writer to change a tenant.

    Every logged read moves the chain, so a slower writer could lose the race for ever. After a few
    losses it reserves the chain, and other processes wait. Only progress depends on that.
    """

    def __init__(self, database: Database, tenant: int) -> None:
        self._database = database
        self._tenant = tenant
        self._attempts = 0
        self.reservation: Reservation | None = None

    async def begin(self, caller: Caller) -> TenantChange:
        self._attempts += 1
        while True:
            found = await self._database.fetch(_WITH_RESERVATION, id=self._tenant)
            if not found:
                raise NotFound("There is no such tenant.")
            *values, until = found[0]
            is_ours = self.reservation is not None and self.reservation.until == until
            if until is not None and until > clock.now() and not is_ours:
                await asyncio.sleep(_WAIT_SECONDS)
            elif self._attempts > _UNRESERVED_ATTEMPTS and not (is_ours and until > clock.now()):
                await self._reserve(until)
            else:
                return TenantChange(row_type(Tenant)(*values), caller)

    async def _reserve(self, lapsed: int | None) -> None:
        until = clock.after(_RESERVED_SECONDS, clock.now())
        ours = new(Reservation, tenant=self._tenant, until=until)
        taking = update(changed(ours, until=lapsed), ours, expect=("until",))
        with suppress(Stale):
            await self._database.commit([], taking if lapsed else insert_missing(ours))
            self.reservation = ours


@asynccontextmanager
async def writer(database: Database, tenant: int) -> AsyncIterator[TenantWriter]:
    """Yield a TenantWriter. Within a process, changes to a tenant go one at a time."""
    async with _locks.setdefault((database, tenant), asyncio.Lock()):
        attempts = TenantWriter(database, tenant)
        try:
            yield attempts
        finally:
            if attempts.reservation:
                with suppress(Stale, Unavailable):  # It lapses by itself.
                    await database.commit([delete(Reservation, **values_of(attempts.reservation))])


async def change_tenant(
    database: Database, caller: Caller, tenant: int, work: Callable[[TenantChange], Awaitable[T]]
) -> T:
    """Do `work`, which must record what it does, and commit it as the tenant's next change."""

    async def attempt() -> T:
        change = await attempts.begin(caller)
        if earlier := await idempotency.earlier_result(database, caller):
            return earlier.result  # type: ignore[no-any-return]
        result = await work(change)
        change.writes += idempotency.remember(
            caller, change.conversation, result, key_id=change.key_id, user=change.user
        )
        await change.commit(database)
        return result

    async with writer(database, tenant) as attempts:
        return await retry_stale(attempt, "The tenant is being changed by many callers")
