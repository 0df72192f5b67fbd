"""A tenant's stored Merkle tree: its signed head, its tiles, and proofs from them."""

from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from store.db import Database
from store.db.statements import Query, columns, param
from store.db.tables.ledger import Event, Tile, TreeHead
from store.errors import Corrupt, InvalidInput
from store.ledger import checkpoints, merkle
from store.ledger.checkpoints import Checkpoint, VerifierKey
from store.ledger.merkle import HASH_BYTES, TILE_HEIGHT, TILE_WIDTH, TileId

_event = columns(Event)
_LEAVES = Query(
    sa.select(_event.hash)
    .where(_event.tenant == param("tenant"), _event.leaf.between(param("first"), param("last")))
    .order_by(_event.leaf)
)
_KEPT_TILES = 64


@dataclass(frozen=True, slots=True)
class Head:
    row: TreeHead
    checkpoint: Checkpoint


def signed_head(row: TreeHead, origin: str, keys: Iterable[VerifierKey]) -> Head | None:
    """The head, if one of these keys signed it for this origin."""
    try:
        checkpoint = checkpoints.verify(row.note, keys)
    except InvalidInput:
        return None
    return Head(row, checkpoint) if checkpoint and checkpoint.origin == origin else None


class Prover:
    """Proofs against one head. Those for neighbouring leaves share their reads and hashing."""

    def __init__(self, database: Database, head: Head) -> None:
        self._database = database
        self._head = head
        self._size = head.checkpoint.size
        self._forget()

    async def inclusion(self, leaf: int) -> list[bytes]:
        await self._load(merkle.proof_tiles(leaf, self._size))
        return self._tree.inclusion_proof(leaf)

    async def consistency(self, old_size: int) -> list[bytes]:
        await self._load(merkle.proof_tiles(max(old_size - 1, 0), self._size))
        return self._tree.consistency_proof(old_size)

    async def edge(self) -> dict[TileId, bytes]:
        """The tiles that the tree grows from, once they are seen to give the signed root."""
        await self._load(merkle.edge_tiles(self._size))
        if self._tree.root() != self._head.checkpoint.root:
            raise Corrupt("The ledger's tree does not match its checkpoint. Run `onrecord verify`.")
        return self._tiles

    async def earlier_root(self, size: int) -> bytes:
        """The root at an earlier size, from the tiles as they are stored. Unchecked."""
        await self._load(merkle.edge_tiles(size))
        return self._tree.earlier_root(size)

    async def earlier_edge(self, size: int) -> dict[TileId, bytes]:
        """The tiles that the tree grew from at an earlier size, as they are stored. Unchecked."""
        names = merkle.edge_tiles(size)
        await self._load(names)
        widths = {name: (size >> name[0] * TILE_HEIGHT) % TILE_WIDTH for name in names}
        return {name: self._tiles[name][: width * HASH_BYTES] for name, width in widths.items()}

    def _forget(self) -> None:
        self._tiles = {(0, self._size // TILE_WIDTH): self._head.row.edge}
        self._tree = merkle.Tree(self._size, self._tiles)

    async def _load(self, wanted: set[TileId]) -> None:
        if len(self._tiles) > _KEPT_TILES:
            self._forget()
        tenant = self._head.row.tenant
        for level, number in wanted - self._tiles.keys():
            if level:
                tile = await self._database.get(Tile, tenant=tenant, level=level, number=number)
                hashes = tile.hashes if tile else b""
            else:
                bounds = {"first": number * TILE_WIDTH, "last": (number + 1) * TILE_WIDTH - 1}
                rows = await self._database.fetch(_LEAVES, tenant=tenant, **bounds)
                hashes = b"".join(merkle.leaf_hash(row[0]) for row in rows)
            self._tiles[level, number] = hashes
