"""The store: the two ways into a conversation, `read` and `change`.

They hold the one ownership check that lies beneath every route.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from store.db import KeyTaken, Stale, retry_stale
from store.db.tables.conversations import Conversation
from store.errors import Corrupt, NotFound, OnRecordError, Unavailable
from store.records import idempotency, ids, snapshot
from store.records.cache import CachedConversation
from store.records.callers import WORKER, Caller
from store.records.change import Change, blank_conversation, key_clash
from store.records.resources import Resources
from store.records.snapshot import Snapshot

T = TypeVar("T")

_MAX_CLASHES = 5  # Rounds of tries that ended at a taken key, after which it is no race.
_RETRY_SECONDS = 0.2
_locks: WeakValueDictionary[tuple["Store", int], asyncio.Lock] = WeakValueDictionary()


class Store(Resources):
    async def read(
        self, caller: Caller, conversation: int, *, erased_too: bool = False
    ) -> Snapshot:
        """The conversation as it stands now. NotFound if it is missing or someone else's."""
        cached = await snapshot.refresh(self, conversation, self.cache.get(conversation))
        found = Snapshot(self, cached, _owned(caller, conversation, cached))
        found.check_erasure(erased_too)
        return found

    def read_cached(self, caller: Caller, conversation: int) -> Snapshot | None:
        """The conversation as this process last saw it, which may be out of date."""
        cached = self.cache.get(conversation)
        return Snapshot(self, cached, _owned(caller, conversation, cached)) if cached.row else None

    async def read_part(
        self, caller: Caller, prefix: str, public_id: str, *, erased_too: bool = False
    ) -> tuple[Snapshot, int]:
        """The conversation that a run, call or message belongs to, and its number there."""
        conversation, number = ids.parse(prefix, public_id)
        try:
            return await self.read(caller, conversation, erased_too=erased_too), number
        except NotFound:
            raise ids.missing(prefix, public_id) from None

    async def change(
        self,
        caller: Caller,
        conversation: int,
        work: Callable[[Change], Awaitable[T]],
        *,
        erased_too: bool = False,
    ) -> T:
        """Do `work` on the conversation and commit it, retrying while others write first.

        The first try trusts the cached row, which saves a read; whatever comes of that try counts
        only if it commits. Where the caller gave an Idempotency-Key, the result must be plain JSON.
        """
        is_retry = False

        async def attempt() -> T:
            nonlocal is_retry
            cached = self.cache.get(conversation)
            is_fresh, is_retry = is_retry or cached.row is None or cached.is_behind, True
            if is_fresh:
                cached = await snapshot.refresh(self, conversation, cached)
                if earlier := await idempotency.earlier_result(self.database, caller):
                    return earlier.result  # type: ignore[no-any-return]
            known = cached.row
            try:
                change = Change(self, cached, _owned(caller, conversation, cached), caller)
                change.check_erasure(erased_too)
                result = await work(change)
                if change.row.erased_at is None:  # Or there is no key to keep the result under.
                    change.writes += idempotency.remember(
                        caller, change.id, result, key_id=change.id
                    )
                if await change.commit() or is_fresh:
                    return result
            except OnRecordError as error:
                if isinstance(error, Unavailable):
                    raise
                if is_fresh and not (isinstance(error, Corrupt) and await self._lost_key(known)):
                    raise
            raise Stale  # Nothing has confirmed the cached row.

        async with _locks.setdefault((self, conversation), asyncio.Lock()):
            return await retry_stale(attempt, "The conversation is being changed by many callers")

    async def _lost_key(self, known: Conversation | None) -> bool:
        """Whether a conversation has been erased since its row was read."""
        if known is None or known.erased_at is not None:
            return False
        row = await self.database.get(Conversation, id=known.id)
        return row is not None and row.erased_at is not None

    async def change_until_stored(
        self, caller: Caller, conversation: int, work: Callable[[Change], Awaitable[T]]
    ) -> T:
        """Like `change`, but waits out an outage and ignores erasure, to keep a paid-for reply."""
        clashes = 0
        while True:
            try:
                return await self.change(caller, conversation, work, erased_too=True)
            except Unavailable as error:
                if isinstance(taken := error.__cause__, KeyTaken):
                    clashes += 1
                    if clashes == _MAX_CLASHES:
                        raise key_clash(conversation, taken) from taken
                await asyncio.sleep(_RETRY_SECONDS)

    async def create(self, caller: Caller, work: Callable[[Change], Awaitable[T]]) -> T:
        """Do `work` on a new conversation of the caller's tenant. Stale if its name is taken."""
        row = blank_conversation(caller.tenant, secrets.token_bytes(32))
        change = Change(self, CachedConversation(), row, caller)
        try:
            result = await work(change)
            # A worker only records a call that was made already.
            if not change.row.user and caller.actor != WORKER.actor:
                (await self.tenants.get(caller.tenant)).policy.check_user("")
            change.writes += idempotency.remember(caller, change.id, result, key_id=change.id)
            await change.commit()
        except (Stale, OnRecordError):
            if earlier := await idempotency.earlier_result(self.database, caller):
                return earlier.result  # type: ignore[no-any-return]
            raise
        return result


def _owned(caller: Caller, conversation: int, cached: CachedConversation) -> Conversation:
    if cached.row is None or not caller.owns(cached.row):
        raise ids.missing("conv", ids.conversation_id(conversation))
    return cached.row
