"""Erasing conversations that have been idle for longer than their tenant keeps them.

The query only proposes. Each erasure checks the policy, the holds and the age again as it commits.
Erased conversations keep their rows, so a process resumes where it last got to, and starts from the
oldest again only after a hold is released.
"""

import logging
from typing import NamedTuple

import sqlalchemy as sa

from store.db.statements import Query, columns, param, table
from store.db.tables.conversations import Conversation
from store.db.tables.ledger import JournalEntry
from store.db.tables.tenants import Tenant
from store.errors import Corrupt
from store.records import clock, ids
from store.records.callers import WORKER
from store.records.resources import Resources
from store.records.store import Store
from store.retention import cleanup, deletion, files, holds, obstacles
from store.retention.obstacles import Kept

logger = logging.getLogger("onrecord.erasure")

REASON = "The retention period ended."

_OVERLAP_SECONDS = 3600  # A change can commit well after the time that it carries.
_conversation, _entry = columns(Conversation), columns(JournalEntry)
_order = (_conversation.updated_at, _conversation.id)
_after = (sa.bindparam(name, type_=sa.BigInteger) for name in ("updated_at", "id"))
_EXPIRED = Query(
    sa.select(table(Conversation))
    .where(_conversation.tenant == param("tenant"), _conversation.updated_at < param("cutoff"))
    .where(sa.tuple_(*_order) > sa.tuple_(*_after))
    .where(_conversation.erased_at.is_(None), ~holds.ON_HOLD)
    .order_by(*_order)
    .limit(200)
)
_RELEASED_SINCE = Query(
    sa.select(_entry.seq)
    .where(_entry.tenant == param("tenant"), _entry.seq > param("seq"))
    .where(_entry.kind == holds.RELEASED)
    .limit(1)
)


class _Progress(NamedTuple):
    """How far expiry got: at the tenant's event `seq`, all before `updated_at` was gone or held."""

    seq: int
    updated_at: int


def _progress_by_tenant(_: Resources) -> dict[int, _Progress]:
    return {}


async def expire(store: Store) -> int:
    """Erase what has expired in every tenant, and give the number of conversations."""
    count = 0
    for tenant in await store.tenants.all():
        cutoff = await obstacles.expiry_cutoff(store.database, tenant.id, tenant.policy.retention)
        if cutoff is not None:
            count += await _expire_tenant(store, tenant.id, cutoff)
            await files.expire(store, tenant.id, cutoff, REASON)
    if count:
        await cleanup.sweep_waiting(store)
    return count


async def _expire_tenant(store: Store, tenant: int, cutoff: int) -> int:
    database, progress = store.database, store.shared(_progress_by_tenant)
    (before,) = await database.find(Tenant, id=tenant)
    scope = {"tenant": tenant, "cutoff": cutoff, "updated_at": -(2**63), "id": 0}
    last = progress.get(tenant)
    if last and not await database.fetch(_RELEASED_SINCE, tenant=tenant, seq=last.seq):
        scope["updated_at"] = last.updated_at
    count, done_before = 0, clock.after(-_OVERLAP_SECONDS, cutoff)
    while rows := await database.rows(Conversation, _EXPIRED, **scope):
        for row in rows:
            try:
                outcome = await deletion.delete_conversation(
                    store, WORKER, row, REASON, if_expired=True
                )
            except Corrupt as error:  # Such as an unreadable user, who may be under a hold.
                logger.error("%s cannot expire. %s", ids.conversation_id(row.id), error)
                outcome = None
            if outcome is None or isinstance(outcome, Kept):
                done_before = min(done_before, row.updated_at)
            else:
                count += 1
        scope |= {"updated_at": rows[-1].updated_at, "id": rows[-1].id}
    progress[tenant] = _Progress(before.events, done_before)
    return count
