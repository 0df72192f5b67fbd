"""Carrying the ledger over to a new key file, after the old one was lost.

Nothing is left to check the old signatures with, so the new keys vouch for the database as it is.
Only a checkpoint kept elsewhere shows that it was not altered before. Each step is safe to repeat.
"""

from contextlib import suppress
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from store.db import Stale
from store.db.statements import Query, changed, columns, param, update
from store.db.tables.ledger import Event, TreeHead
from store.errors import InvalidInput, NotFound, UpstreamError
from store.evidence import masking
from store.evidence.history import masks
from store.ledger import checkpoints
from store.ledger.checkpoints import VerifierKey
from store.ledger.signers import Signer
from store.records import clock
from store.records.callers import COMMAND_LINE, Caller
from store.records.change import Change
from store.records.journal import TenantChange, change_tenant
from store.records.store import Store

_event = columns(Event)
_UPGRADED = Query(
    sa.select(_event.chain)
    .distinct()
    .where(_event.chain > param("after"), _event.actor == masking.ACTOR)
    .order_by(_event.chain)
    .limit(500)
)


class Recovered(NamedTuple):
    key: VerifierKey
    lost_upstream_keys: list[str]  # The names of the tenants.


async def finish(store: Store) -> Recovered:
    """Sign each checkpoint again, vouch for masked records, and log the change in each tenant."""
    signer, lost = Signer(store.keys), []

    async def log(change: TenantChange) -> None:
        change.record("keys_recovered", {"key": str(signer.key)})

    for info in await store.tenants.all():
        await _sign_again(store, info.id, signer)
        await change_tenant(store.database, COMMAND_LINE, info.id, log)
        try:
            store.tenants.upstream_key(info)
        except UpstreamError:
            lost.append(info.name)
    after = -(1 << 63)
    while rows := await store.database.fetch(_UPGRADED, after=after):
        for (after,) in rows:
            with suppress(NotFound, msgspec.DecodeError):  # Damage is for `verify` to name.
                await store.change(
                    Caller(0, "operator", masking.ACTOR), after, _vouch, erased_too=True
                )
    replace(store.keys, is_recovering=False).overwrite(store.config.keys_path)
    return Recovered(signer.key, lost)


async def _sign_again(store: Store, tenant: int, signer: Signer) -> None:
    while row := await store.database.get(TreeHead, tenant=tenant):
        try:
            note = checkpoints.sign(checkpoints.parse(row.note), signer.private, signer.name)
        except InvalidInput:
            return
        if note == row.note:
            return
        with suppress(Stale):
            again = changed(row, note=note, signed_at=clock.now())
            await store.database.commit([], update(row, again, expect=("note",)))


async def _vouch(change: Change) -> None:
    if change.row.salt:  # An erased conversation has no records left to vouch for.
        maskings = await masks.read(change.store, change.row)
        keys = change.store.keys
        change.add_entries(masking.authority(keys, m.entries) for m in maskings if not m.is_vouched)
