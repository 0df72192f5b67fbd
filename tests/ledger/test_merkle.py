import random
from functools import cache
from hashlib import sha256

import pytest

from store.errors import Corrupt
from store.ledger.merkle import (
    EMPTY_ROOT,
    Tree,
    edge_tiles,
    grow,
    leaf_hash,
    proof_tiles,
    verify_consistency,
    verify_inclusion,
)

# The RFC 6962 test tree of the Certificate Transparency project (Google, Apache-2.0).
KNOWN_LEAVES = [
    "",
    "00",
    "10",
    "2021",
    "3031",
    "40414243",
    "5051525354555657",
    "606162636465666768696a6b6c6d6e6f",
]
KNOWN_ROOTS = [
    "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
    "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125",
    "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
    "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7",
    "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4",
    "76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef",
    "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
    "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328",
]
LEAVES = [leaf_hash(b"%d" % number) for number in range(66_000)]


def split(start, end):
    half = 1
    while half * 2 < end - start:
        half *= 2
    return start + half


@cache
def naive_root(start, end):
    if end - start < 2:
        return LEAVES[start] if end else sha256().digest()
    middle = split(start, end)
    return sha256(b"\x01" + naive_root(start, middle) + naive_root(middle, end)).digest()


def naive_path(index, start, end):
    if end - start == 1:
        return []
    middle = split(start, end)
    if index < middle:
        return [*naive_path(index, start, middle), naive_root(middle, end)]
    return [*naive_path(index, middle, end), naive_root(start, middle)]


def naive_consistency(old, start, end):
    if old == end:
        return [naive_root(start, end)] if start else []
    middle = split(start, end)
    if old <= middle:
        return [*naive_consistency(old, start, middle), naive_root(middle, end)]
    return [*naive_consistency(old, middle, end), naive_root(start, middle)]


@pytest.fixture(scope="module")
def tiles():
    """Grown in uneven batches, each of which sees only the edge."""
    chance, stored, size = random.Random(1), {}, 0
    while batch := LEAVES[size : size + chance.choice([1, 7, 255, 256, 3000])]:
        stored |= grow(size, {tile: stored[tile] for tile in edge_tiles(size)}, batch)
        size += len(batch)
    return stored


def test_roots_match_the_known_vectors():
    assert Tree(0, {}).root() == sha256().digest()
    tiles = grow(0, {}, [leaf_hash(bytes.fromhex(data)) for data in KNOWN_LEAVES])
    assert [
        Tree(size, tiles).root().hex() for size in range(1, len(KNOWN_LEAVES) + 1)
    ] == KNOWN_ROOTS


def test_proofs_are_those_of_the_rfc_and_need_only_the_named_tiles(tiles):
    sizes = [*range(1, 20), 255, 256, 257, 511, 512, 513, 65_535, 65_536, 65_537, 65_792, 66_000]
    for size in sizes:
        root = naive_root(0, size)
        for old in (old for old in sizes if old <= size):
            index = old - 1
            tree = Tree(size, {tile: tiles[tile] for tile in proof_tiles(index, size)})
            inclusion, consistency = tree.inclusion_proof(index), tree.consistency_proof(old)
            assert tree.root() == root
            assert inclusion == naive_path(index, 0, size)
            assert consistency == naive_consistency(old, 0, size)
            assert verify_inclusion(LEAVES[index], index, size, inclusion, root)
            assert verify_consistency(old, size, consistency, naive_root(0, old), root)


def damaged(proof):
    yield [*proof, EMPTY_ROOT]
    for at in range(len(proof)):
        yield [*proof[:at], *proof[at + 1 :]]
        yield [*proof[:at], EMPTY_ROOT, *proof[at + 1 :]]


def test_no_altered_proof_or_claim_verifies(tiles):
    for size in range(1, 18):
        tree, root = Tree(size, tiles), naive_root(0, size)
        for index in range(size):
            proof = tree.inclusion_proof(index)
            assert not any(
                verify_inclusion(LEAVES[index], index, size, p, root) for p in damaged(proof)
            )
            places = [
                at for at in range(-1, 20) if verify_inclusion(LEAVES[index], at, size, proof, root)
            ]
            assert places == [index]
        for old in range(size + 1):
            proof, old_root = tree.consistency_proof(old), naive_root(0, old)
            assert verify_consistency(old, size, proof, old_root, root)
            assert not any(verify_consistency(old, size, p, old_root, root) for p in damaged(proof))
            assert not verify_consistency(old, size, proof, LEAVES[-1], root)
            assert not old or not verify_consistency(old, size, proof, old_root, LEAVES[-1])
        assert not verify_consistency(size + 1, size, [], root, root)


def test_a_short_tile_is_reported():
    with pytest.raises(Corrupt, match="Tile 0 at level 0"):
        Tree(3, grow(0, {}, LEAVES[:2])).root()
