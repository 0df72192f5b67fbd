"""A tenant's Merkle tree, grown again from its events and compared with what was signed."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress

import sqlalchemy as sa

from store.db import Database
from store.db.statements import Query, columns, param, row_type, table
from store.db.tables.ledger import Event, Tile, TreeHead
from store.db.tables.tenants import Tenant
from store.errors import Corrupt
from store.evidence import trees
from store.evidence.findings import CheckedTree, Verification
from store.evidence.trees import Head
from store.ledger import checkpoints, merkle
from store.ledger.checkpoints import Checkpoint
from store.ledger.merkle import HASH_BYTES, TILE_HEIGHT, TILE_WIDTH, TileId
from store.ledger.signers import Signer

_event, _tile, _tenant = columns(Event), columns(Tile), columns(Tenant)
_LEAVES = Query(
    sa.select(_event.leaf, _event.hash)
    .where(_event.tenant == param("tenant"), _event.leaf.between(param("first"), param("last")))
    .order_by(_event.leaf)
    .limit(16 * TILE_WIDTH)
)
_STATE = Query(
    sa.select(
        *(
            sa.select(sa.func.count()).where(_event.tenant == _tenant.id, which).scalar_subquery()
            for which in (_event.leaf.is_not(None), _event.leaf.is_(None))
        ),
        sa.select(sa.func.sum(sa.func.length(_tile.hashes)))
        .where(_tile.tenant == _tenant.id)
        .scalar_subquery(),
        table(TreeHead),
    )
    .select_from(table(Tenant).outerjoin(table(TreeHead), columns(TreeHead).tenant == _tenant.id))
    .where(_tenant.id == param("tenant"))
)


def check_signature(row: TreeHead, signer: Signer, tenant_name: str, result: Verification) -> Head:
    origin = signer.origin(tenant_name)
    if head := trees.signed_head(row, origin, [signer.key]):
        result.checkpoints.append(CheckedTree.of(head.checkpoint))
        return head
    if trees.signed_head(row, origin, signer.known_keys()):
        message = "is signed by a retired key: a rotation is unfinished, or a backup was restored"
    else:
        message = "is not signed for this tenant by a key in the key file"
    result.fail("signature", f"tenant {tenant_name}", f"Its stored checkpoint {message}.")
    return Head(row, checkpoints.parse(row.note))


class TreeCheck:
    def __init__(self, database: Database, tenant: int, subject: str, result: Verification) -> None:
        self._database = database
        self._tenant = tenant
        self._subject = subject
        self._result = result
        self._edge: dict[TileId, bytes] = {}
        self.size = 0
        self.unsealed = 0
        self.skipped = 0  # The leaves that a kept checkpoint vouches for, and that are not reread.

    async def run(
        self,
        signer: Callable[[], Awaitable[Signer]],
        tenant_name: str,
        kept: Sequence[Checkpoint],
        only_new: bool = False,
    ) -> None:
        """Check the tree. The signer is fetched after the head, so no rotation can overtake it."""
        (state,) = await self._database.fetch(_STATE, tenant=self._tenant)
        sealed, self.unsealed, tile_bytes, *values = state
        signed, edge = Checkpoint("", 0, merkle.EMPTY_ROOT), b""
        if values[0] is not None:
            row = row_type(TreeHead)(*values)
            head = check_signature(row, await signer(), tenant_name, self._result)
            signed, edge = head.checkpoint, row.edge
            if only_new and kept:
                await self._resume(head, min(kept, key=lambda each: each.size))
        if sealed != signed.size:
            self._fail(f"Its checkpoint covers {signed.size} events, and {sealed} are sealed.")
        heights = range(TILE_HEIGHT, 64, TILE_HEIGHT)
        if (tile_bytes or 0) != HASH_BYTES * sum(signed.size >> height for height in heights):
            self._fail("Its tiles do not hold as many hashes as its tree has.")

        sizes = {signed.size, *(each.size for each in kept if each.size <= signed.size)}
        roots = await self._roots(sorted(sizes))
        if signed.size in roots:
            if roots[signed.size] != signed.root:
                self._fail("Its events do not give the root that its checkpoint signs.")
            elif edge != self._edge.get((0, signed.size // TILE_WIDTH), b""):
                self._fail("The newest leaves of its stored tree are not those of its events.")
        for each in kept:
            if each.size > signed.size:
                problem = f"The ledger has only {signed.size}: it was cut short, or restored"
                problem += " from an older backup."
            elif roots.get(each.size) != each.root:
                problem = "The ledger no longer begins with them: some were removed or rewritten."
            else:
                continue
            message = f"The kept checkpoint covers {each.size} events. {problem}"
            self._result.fail("checkpoint", self._subject, message)

    async def _resume(self, head: Head, kept: Checkpoint) -> None:
        """Start from a kept checkpoint, if the stored tree gives its root."""
        if kept.size <= head.checkpoint.size:
            edge = await trees.Prover(self._database, head).earlier_edge(kept.size)
            with suppress(Corrupt):
                if merkle.Tree(kept.size, edge).root() == kept.root:
                    self._edge, self.size, self.skipped = edge, kept.size, kept.size

    async def _roots(self, sizes: list[int]) -> dict[int, bytes]:
        """The root at each of these sizes, as far as no leaf is missing."""
        roots = {}
        start = self.size
        for size in sizes:
            async for first, leaves in self._leaves(start, size):
                if first == self.size:
                    await self._grow(leaves)
            if self.size == size:
                roots[size] = merkle.Tree(size, self._edge).root()
            start = size
        return roots

    async def _leaves(self, start: int, end: int) -> AsyncIterator[tuple[int, list[bytes]]]:
        """Unbroken runs of leaf hashes, each with its first place."""
        while start < end:
            bounds = {"first": start, "last": end - 1}
            rows = await self._database.fetch(_LEAVES, tenant=self._tenant, **bounds)
            first = rows[0][0] if rows else end
            if first != start:
                self._fail(f"The events at leaves {start} to {first - 1} have been removed.")
            run = [row[1] for place, row in enumerate(rows, first) if row[0] == place]
            yield first, [merkle.leaf_hash(each) for each in run]
            start = first + len(run)

    async def _grow(self, leaves: list[bytes]) -> None:
        grown = merkle.grow(self.size, self._edge, leaves)
        for (level, number), hashes in grown.items():
            if level:
                await self._compare(level, number, hashes)
        self.size += len(leaves)
        self._edge = {name: (self._edge | grown)[name] for name in merkle.edge_tiles(self.size)}

    async def _compare(self, level: int, number: int, hashes: bytes) -> None:
        """Compare a tile's new hashes with the stored tile, which may have grown further."""
        tile = await self._database.get(Tile, tenant=self._tenant, level=level, number=number)
        stored, width = tile.hashes if tile else b"", TILE_WIDTH**level
        for at in range(len(self._edge.get((level, number), b"")), len(hashes), HASH_BYTES):
            if stored[at : at + HASH_BYTES] != hashes[at : at + HASH_BYTES]:
                first = (number * TILE_WIDTH + at // HASH_BYTES) * width
                self._fail(f"Leaves {first} to {first + width - 1} do not match their tile.")

    def _fail(self, message: str) -> None:
        self._result.fail("tree", self._subject, message)
