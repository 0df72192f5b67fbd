"""Folding a tenant's unsealed events into its Merkle tree, and signing the result.

A round is one batch, guarded by the checkpoint that it grew from, so any number of sealers may run
and no writer waits for them. It grows only from a tree that this installation's key signed:
otherwise it would put a true signature on somebody's alteration.
"""

import asyncio
from base64 import b64encode
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from store.context import wire
from store.db import Stale
from store.db.dialects import number_rows
from store.db.statements import (
    GUARDED,
    Query,
    Write,
    changed,
    columns,
    insert,
    insert_missing,
    new,
    param,
    table,
    update,
)
from store.db.tables.events import FeedCheckpoint
from store.db.tables.ledger import Event, Tile, TreeHead
from store.db.tables.tenants import Tenant
from store.errors import Corrupt
from store.evidence import trees
from store.evidence.trees import Head, Prover
from store.ledger import checkpoints, merkle
from store.ledger.checkpoints import Checkpoint
from store.ledger.signers import Signer
from store.records import clock, signing_keys
from store.records.callers import Caller
from store.records.journal import TenantChange, change_tenant
from store.records.store import Store
from store.records.tenants import TenantInfo

# SQLite has one writer, so a round must be short.
_BATCH = 1024
_ROTATION_WAITS = (0, 0.1, 0.5)

_event = columns(Event)
_tenant = columns(Tenant)
_IS_UNSEALED = _event.leaf.is_(None)
_WAITING = Query(
    sa.select(_tenant.id).where(sa.exists().where(_event.tenant == _tenant.id, _IS_UNSEALED))
)
_UNSEALED = Query(
    sa.select(_event.chain, _event.seq, _event.hash, _event.at)
    .where(_event.tenant == param("tenant"), _IS_UNSEALED)
    .order_by(_event.at)
    .limit(_BATCH)
)


def _set_leaves(dialect: str) -> sa.Update:
    placed = number_rows(dialect, "placed", "chain", "seq", "leaf").c
    same = (_event.chain == placed.chain, _event.seq == placed.seq)
    return sa.update(table(Event)).where(*same, GUARDED).values(leaf=placed.leaf)


_SET_LEAVES = Query(_set_leaves)


class _Unsealed(NamedTuple):
    chain: int
    seq: int
    hash: bytes
    at: int


class CheckpointReport(msgspec.Struct):
    origin: str
    size: int
    root: str
    note: str  # The text to keep.
    key: str
    signed_at: datetime


async def signer_of(store: Store) -> Signer:
    return await signing_keys.current(store.database, store.keys, store.config.keys_path)


async def waiting(store: Store) -> list[int]:
    """The tenants that have unsealed events."""
    return [row[0] for row in await store.database.fetch(_WAITING)]


async def seal(store: Store, tenant: int) -> tuple[Head, Signer]:
    """Seal every event that was committed before this call."""
    info = await store.tenants.get(tenant)
    while True:
        signer, head = await _trusted_head(store, info)
        events = await store.database.fetch(_UNSEALED, tenant=tenant)
        if not events:
            # Another sealer may have taken them since the head was read.
            signer, head = await _trusted_head(store, info)
            if head is None:
                raise Corrupt("The ledger's checkpoint is missing. Run `onrecord verify`.")
            return head, signer
        with suppress(Stale):
            head = await _grow(store, info, signer, head, [_Unsealed(*row) for row in events])
            if len(events) < _BATCH:
                return head, signer


async def latest(store: Store, tenant: int) -> CheckpointReport:
    """A checkpoint that covers everything up to now."""
    head, signer = await seal(store, tenant)
    checkpoint, signed_at = head.checkpoint, clock.shown(head.row.signed_at)
    root = b64encode(checkpoint.root).decode()
    return CheckpointReport(
        checkpoint.origin, checkpoint.size, root, head.row.note, str(signer.key), signed_at
    )


async def rotate_key(store: Store, caller: Caller) -> Signer:
    """Sign from now on with a new key, starting with each tenant's present checkpoint."""
    signer = await signing_keys.rotate(store.database, store.keys, store.config.keys_path)
    tenants = await store.tenants.all()
    for info in tenants:
        await _sign_again(store, info, signer)

    async def log(change: TenantChange) -> None:
        change.record("signing_key_rotated", {"key": str(signer.key)})

    for info in tenants:
        await change_tenant(store.database, caller, info.id, log)
    return signer


def for_feed(head: Head) -> FeedCheckpoint:
    row, size = head.row, head.checkpoint.size
    return new(FeedCheckpoint, tenant=row.tenant, size=size, signed_at=row.signed_at, note=row.note)


def _in_order(events: list[_Unsealed]) -> list[_Unsealed]:
    """Oldest first, as the feed shows them, but each chain in its own order if clocks differ."""
    reached: dict[int, int] = {}
    timed = []
    for event in sorted(events):
        reached[event.chain] = max(event.at, reached.get(event.chain, 0))
        timed.append((reached[event.chain], event))
    return [event for _, event in sorted(timed)]


async def _trusted_head(store: Store, info: TenantInfo) -> tuple[Signer, Head | None]:
    for seconds in _ROTATION_WAITS:
        await asyncio.sleep(seconds)
        row = await store.database.get(TreeHead, tenant=info.id)
        signer = await signer_of(store)
        if row is None:
            return signer, None
        origin = signer.origin(info.name)
        if head := trees.signed_head(row, origin, [signer.key]):
            return signer, head
        if not trees.signed_head(row, origin, signer.known_keys()):
            raise Corrupt(
                f"The checkpoint of tenant {info.name} is not signed by a key in"
                f" {store.config.keys_path}, so nothing more is sealed. Run `onrecord verify`."
            )
    raise Corrupt(
        f"The checkpoint of tenant {info.name} is signed by a retired key, as it is after an"
        " interrupted rotation or a restored backup. Run `onrecord verify` with a kept checkpoint,"
        " then `onrecord rotate-key`."
    )


async def _grow(
    store: Store,
    info: TenantInfo,
    signer: Signer,
    head: Head | None,
    events: list[_Unsealed],
) -> Head:
    events = _in_order(events)
    old_size = head.checkpoint.size if head else 0
    size = old_size + len(events)
    edge = await Prover(store.database, head).edge() if head else {}
    grown = merkle.grow(old_size, edge, [merkle.leaf_hash(event.hash) for event in events])
    checkpoint = Checkpoint(signer.origin(info.name), size, merkle.Tree(size, edge | grown).root())
    row = new(
        TreeHead,
        tenant=info.id,
        signed_at=clock.now(),
        has_feed=head.row.has_feed if head else 0,
        note=checkpoints.sign(checkpoint, signer.private, signer.name),
        edge=grown.get((0, size // merkle.TILE_WIDTH), b""),
    )
    placed = [(event.chain, event.seq, leaf) for leaf, event in enumerate(events, old_size)]
    writes = [Write(_SET_LEAVES, {"placed": wire.encode(placed).decode()})]
    for (level, number), hashes in grown.items():
        if level:
            tile = new(Tile, tenant=info.id, level=level, number=number, hashes=hashes)
            is_stored = (level, number) in edge
            writes.append(update(changed(tile, hashes=b""), tile) if is_stored else insert(tile))
    if row.has_feed:
        writes.append(insert(for_feed(Head(row, checkpoint))))
    guard = update(head.row, row, expect=("note", "has_feed")) if head else insert_missing(row)
    try:
        await store.database.commit(writes, guard)
    except Stale:
        if await store.database.get(TreeHead, tenant=info.id) == (head.row if head else None):
            message = f"The ledger of tenant {info.name} reaches beyond its checkpoint."
            raise Corrupt(f"{message} Run `onrecord verify`.") from None
        raise
    return Head(row, checkpoint)


async def _sign_again(store: Store, info: TenantInfo, signer: Signer) -> None:
    """Sign the checkpoint with the new key. One that no known key signed is left for `verify`."""
    while row := await store.database.get(TreeHead, tenant=info.id):
        head = trees.signed_head(row, signer.origin(info.name), signer.known_keys()[1:])
        if head is None:
            return
        note = checkpoints.sign(head.checkpoint, signer.private, signer.name)
        with suppress(Stale):
            again = changed(row, note=note, signed_at=clock.now())
            await store.database.commit([], update(row, again, expect=("note",)))
