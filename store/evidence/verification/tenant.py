"""What is checked for a tenant: all of it, or what is new since a kept checkpoint."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

import sqlalchemy as sa

from store.db import Database
from store.db.statements import Query, among, columns, param
from store.db.tables.conversations import Conversation
from store.db.tables.ledger import Event
from store.db.tables.tenants import Tenant
from store.evidence.findings import Verification
from store.evidence.verification import conversation, files
from store.evidence.verification.aliases import AliasCheck
from store.evidence.verification.tenant_chain import ChainCheck
from store.evidence.verification.totals import TotalsCheck
from store.evidence.verification.tree import TreeCheck
from store.ledger.checkpoints import Checkpoint
from store.ledger.signers import Signer
from store.records import ids
from store.records.store import Store

MAX_STRAYS = 100

_BATCH = 200
_row, _event = columns(Conversation), columns(Event)
_IDS = Query(
    sa.select(_row.id)
    .where(_row.tenant == param("tenant"), _row.id > param("after"))
    .order_by(_row.id)
    .limit(10_000)
)
_STRAY_CHAINS = Query(
    sa.select(_event.chain)
    .distinct()
    .where(_event.tenant == param("tenant"), _event.chain != _event.tenant)
    .where(~sa.exists().where(_row.id == _event.chain, _row.tenant == _event.tenant))
    .limit(MAX_STRAYS)
)
# One statement, so that an event which is sealed meanwhile is on one side or the other.
_new = sa.union_all(
    *(
        sa.select(_event.chain, _event.seq).where(_event.tenant == param("tenant"), is_new)
        for is_new in (_event.leaf >= param("size"), _event.leaf.is_(None))
    )
).subquery()
_CHANGED = Query(sa.select(_new.c.chain, sa.func.min(_new.c.seq)).group_by(_new.c.chain))
_AMOUNTS = Query(
    sa.select(
        sa.func.count(),
        sa.func.coalesce(sa.func.sum(_row.events), sa.literal_column("0")),
    ).where(_row.tenant == param("tenant"), ~among(_row.id, "ids"))
)


class TenantCheck:
    def __init__(self, store: Store, tenant: Tenant, result: Verification) -> None:
        self._store = store
        self._database = store.database
        self._tenant = tenant
        self._subject = f"tenant {tenant.name}"
        self._result = result
        self._parts = (store.database, tenant.id, self._subject, result)
        self.tree = TreeCheck(*self._parts)

    async def run(
        self,
        signer: Callable[[], Awaitable[Signer]],
        kept: Sequence[Checkpoint],
        only_new: bool,
        tick: Callable[..., object],
    ) -> None:
        """`tick` is called for each event, and with a number for those that are left out."""
        with self._result.guard(self._subject, "Its tree"):
            await self.tree.run(signer, self._tenant.name, kept, only_new)
        await (self._check_new(tick) if self.tree.skipped else self._check_all(tick))

    async def _check_all(self, tick: Callable[..., object]) -> None:
        totals, guard = TotalsCheck(*self._parts), self._result.guard
        await self._check_journal(0, tick)
        with guard(self._subject, "Its tallies"):
            await totals.start()
        await self._check_conversations(_all_ids(self._database, self._tenant.id), tick, totals)
        with guard(self._subject, "Its tallies"):
            await totals.finish()
        for (chain,) in await self._database.fetch(_STRAY_CHAINS, tenant=self._tenant.id):
            self._fail_stray(chain)

    async def _check_new(self, tick: Callable[..., object]) -> None:
        """Check the journal's new entries, and the whole of each conversation with a new event."""
        tenant, result = self._tenant, self._result
        rows = await self._database.fetch(_CHANGED, tenant=tenant.id, size=self.tree.skipped)
        old_events = {chain: first - 1 for chain, first in rows}
        old_entries = old_events.pop(tenant.id, tenant.events)
        changed = sorted(old_events)
        ((count, events),) = await self._database.fetch(_AMOUNTS, tenant=tenant.id, ids=changed)
        result.conversations_not_reread += count
        result.events_not_reread += int(events) + old_entries
        tick(int(events) + old_entries)
        await self._check_journal(old_entries, tick)

        async def pages() -> AsyncIterator[list[int]]:
            yield changed

        found = await self._check_conversations(pages(), tick, None)
        for chain in sorted(old_events.keys() - found)[:MAX_STRAYS]:
            self._fail_stray(chain)

    async def _check_journal(self, after: int, tick: Callable[..., object]) -> None:
        with self._result.guard(self._subject, "Its journal"):
            await ChainCheck(*self._parts).run(tick, after)
        with self._result.guard(self._subject, "Its files"):
            await files.check_tenant(*self._parts, after)

    async def _check_conversations(
        self,
        pages: AsyncIterator[list[int]],
        tick: Callable[..., object],
        totals: TotalsCheck | None,
    ) -> set[int]:
        """Gives the ids of those that are the tenant's."""
        aliases, checked = AliasCheck(self._database, self._tenant.id, self._result), set()
        with self._result.guard(self._subject, "Its aliases"):
            await aliases.start()
        async for page in pages:
            for start in range(0, len(page), _BATCH):
                batch = await conversation.count_rows(self._database, page[start : start + _BATCH])
                batch = [each for each in batch if each.row.tenant == self._tenant.id]
                async for counted, own in conversation.with_own_rows(self._database, batch):
                    aliases.check(counted.row)
                    found, shifts = await conversation.check(self._store, counted, tick, own)
                    self._result.merge(found)
                    checked.add(counted.row.id)
                    if totals:
                        totals.add(shifts)
        return checked

    def _fail_stray(self, chain: int) -> None:
        message = f"It has events in {self._subject}, and its row is gone."
        self._result.fail("missing", ids.conversation_id(chain), message)


async def _all_ids(database: Database, tenant: int) -> AsyncIterator[list[int]]:
    after = -(2**63)
    while page := [row[0] for row in await database.fetch(_IDS, tenant=tenant, after=after)]:
        yield page
        after = page[-1]
