"""The Merkle tree of RFC 9162: its root, and proofs that it holds a leaf and has only grown.

Hashes are stored in tiles, as in C2SP tlog-tiles. Tile (level, number) joins up to 256 consecutive
hashes from height 8 * level of the tree; those in between are recomputed. A full tile never changes
and a partial one only grows, so today's tiles also prove things about every earlier size.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256

from store.errors import Corrupt

HASH_BYTES = 32
TILE_HEIGHT = 8
TILE_WIDTH = 1 << TILE_HEIGHT
EMPTY_ROOT = sha256().digest()

TileId = tuple[int, int]
Tiles = Mapping[TileId, bytes]


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def edge_tiles(size: int) -> set[TileId]:
    """The partial tiles of a tree: all that its root and `grow` need."""
    widths = enumerate(size >> height for height in range(0, size.bit_length(), TILE_HEIGHT))
    return {(level, width // TILE_WIDTH) for level, width in widths if width % TILE_WIDTH}


def proof_tiles(index: int, size: int) -> set[TileId]:
    """The tiles that prove leaf `index`, or consistency with the tree that ended at that leaf."""
    path = {
        (level, index >> (height + TILE_HEIGHT))
        for level, height in enumerate(range(0, size.bit_length(), TILE_HEIGHT))
        if (index >> (height + TILE_HEIGHT)) * TILE_WIDTH < size >> height
    }
    return path | edge_tiles(size)


def grow(size: int, tiles: Tiles, leaves: Sequence[bytes]) -> dict[TileId, bytes]:
    """The tiles to write, whole, when these leaf hashes join a tree of `size` leaves."""
    changed: dict[TileId, bytes] = {}
    level = 0
    while leaves:
        number, width = divmod(size >> (level * TILE_HEIGHT), TILE_WIDTH)
        hashes = [*_read(tiles, (level, number), 0, width), *leaves]
        rows = [hashes[at : at + TILE_WIDTH] for at in range(0, len(hashes), TILE_WIDTH)]
        changed |= {(level, at): b"".join(row) for at, row in enumerate(rows, number)}
        leaves = [_perfect_root(row) for row in rows if len(row) == TILE_WIDTH]
        level += 1
    return changed


class Tree:
    """The first `size` leaves of a stored tree. Proofs from one Tree share their hashing."""

    def __init__(self, size: int, tiles: Tiles) -> None:
        self.size = size
        self._tiles = tiles
        self._known: dict[tuple[int, int], bytes] = {}

    def root(self) -> bytes:
        return self._hash(0, self.size) if self.size else EMPTY_ROOT

    def earlier_root(self, size: int) -> bytes:
        return self._hash(0, size)

    def inclusion_proof(self, index: int) -> list[bytes]:
        if not 0 <= index < self.size:
            raise ValueError(f"A tree of {self.size} leaves has no leaf {index}.")
        return [self._hash(*sibling) for sibling in _siblings(index, self.size)]

    def consistency_proof(self, old_size: int) -> list[bytes]:
        if not 0 <= old_size <= self.size:
            raise ValueError(f"A tree of {self.size} leaves never had {old_size}.")
        if old_size in (0, self.size):
            return []
        start, siblings = _last_subtree(old_size, self.size)
        # A subtree that starts at 0 is the old tree itself, whose root the verifier has.
        return [self._hash(*span) for span in ([(start, old_size)] if start else []) + siblings]

    def _hash(self, start: int, end: int) -> bytes:
        if (start, end) not in self._known:
            count = end - start
            level, rest = divmod(count.bit_length() - 1, TILE_HEIGHT)
            if count.bit_count() == 1 and not rest:
                number, at = divmod(start // count, TILE_WIDTH)
                return _read(self._tiles, (level, number), at, at + 1)[0]
            middle = _middle(start, end)
            self._known[start, end] = node_hash(self._hash(start, middle), self._hash(middle, end))
        return self._known[start, end]


def verify_inclusion(
    leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes
) -> bool:
    """Whether the tree with this size and root holds that leaf hash at `index`."""
    if not 0 <= index < size < 2**64:
        return False
    siblings = _siblings(index, size)
    if not _are_hashes([leaf, *proof], len(siblings) + 1):
        return False
    for (start, _), sibling in zip(siblings, proof, strict=True):
        leaf = node_hash(sibling, leaf) if start < index else node_hash(leaf, sibling)
    return leaf == root


def verify_consistency(
    old_size: int, size: int, proof: Sequence[bytes], old_root: bytes, root: bytes
) -> bool:
    """Whether the tree with `root` begins with the tree with `old_root`."""
    if not 0 <= old_size <= size < 2**64 or (old_size == 0 and old_root != EMPTY_ROOT):
        return False
    if old_size in (0, size):
        return not proof and (old_size < size or old_root == root)
    first, siblings = _last_subtree(old_size, size)
    hashes = list(proof) if first else [old_root, *proof]
    if not _are_hashes(hashes, len(siblings) + 1):
        return False
    old = new = hashes[0]
    for (start, _), sibling in zip(siblings, hashes[1:], strict=True):
        if start < first:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
    return (old, new) == (old_root, root)


def _middle(start: int, end: int) -> int:
    return start + (1 << ((end - start - 1).bit_length() - 1))


def _siblings(index: int, size: int) -> list[tuple[int, int]]:
    """The leaves under each sibling on the way from a leaf up to the root."""
    start, end = 0, size
    siblings = []
    while end - start > 1:
        middle = _middle(start, end)
        siblings.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return siblings[::-1]


def _last_subtree(old_size: int, size: int) -> tuple[int, list[tuple[int, int]]]:
    """Where the old tree's last perfect subtree starts, and its siblings in the new tree."""
    width = old_size & -old_size
    return old_size - width, _siblings(old_size - 1, size)[width.bit_length() - 1 :]


def _are_hashes(hashes: Sequence[bytes], count: int) -> bool:
    return len(hashes) == count and all(len(each) == HASH_BYTES for each in hashes)


def _perfect_root(hashes: list[bytes]) -> bytes:
    while len(hashes) > 1:
        hashes = list(map(node_hash, hashes[::2], hashes[1::2]))
    return hashes[0]


def _read(tiles: Tiles, tile_id: TileId, start: int, end: int) -> list[bytes]:
    tile = tiles.get(tile_id, b"")
    if len(tile) < end * HASH_BYTES:
        raise Corrupt(f"Tile {tile_id[1]} at level {tile_id[0]} of the ledger is missing or short.")
    return [tile[at * HASH_BYTES : (at + 1) * HASH_BYTES] for at in range(start, end)]
