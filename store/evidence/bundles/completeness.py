"""Whether a bundle holds the whole ledger up to a checkpoint: its events must rebuild that root."""

import sqlite3
from collections.abc import Iterable, Sequence

import msgspec

from store.evidence import trust
from store.evidence.findings import Verification
from store.evidence.history.structs import JournalEvent
from store.ledger import merkle
from store.ledger.checkpoints import Checkpoint
from store.ledger.merkle import TileId
from store.records import journal

_BATCH = 16 * merkle.TILE_WIDTH
_PARTIAL = (
    "Completeness was not checked. This bundle holds only part of the ledger, so it cannot show"
    " that there are no other conversations or journal entries in its scope, or no later events."
)
_UNANCHORED = (
    "Completeness cannot be known without a kept checkpoint. The bundle holds all {:,} events that"
    " its own checkpoint covers, but so would one of a ledger that was cut short or restored."
)
_COMPLETE = (
    "The bundle is complete up to the kept checkpoint: it holds all {:,} events that the checkpoint"
    " covers, and they rebuild its root. It cannot show that no later event is missing."
)


class CompletenessCheck:
    """Gathers a bundle's leaves in a scratch database, since they come in any order."""

    def __init__(self, scratch: sqlite3.Connection, result: Verification) -> None:
        self._scratch = scratch
        self._result = result
        self._unexplained: set[int] = set()  # Erased journal entries that no erasure has listed.
        scratch.execute("CREATE TABLE leaves (place INTEGER PRIMARY KEY, hash TEXT)")

    def add(self, leaves: Iterable[tuple[int, str]]) -> None:
        """Take events' hashes, each with its place in the tree."""
        self._scratch.executemany("INSERT OR IGNORE INTO leaves VALUES (?, ?)", leaves)

    def add_journal(self, event: JournalEvent) -> None:
        """Take a sound journal event. One without content needs a later erasure that lists it."""
        if not event.salt:
            self._unexplained.add(event.seq)
        for item in event.entries:
            if item.record and item.kind in journal.ERASURES:
                self._unexplained -= set(msgspec.json.decode(item.record)["detail"]["entries"])

    def finish(self, own: Checkpoint | None, kept: Sequence[Checkpoint]) -> None:
        result = self._result
        for seq in sorted(self._unexplained):
            message = "It has no content, and no erasure lists it."
            result.fail("missing", f"journal entry {seq}", message)
        covered = [each for each in kept if own and each.origin == own.origin and each.size]
        matching = []
        for each in covered:
            if (root := self._root(each.size)) == each.root:
                matching.append(each.size)
            elif root is not None:
                message = f"The bundle's first {each.size} events do not rebuild its root."
                result.fail("checkpoint", trust.KEPT, message)
        if not result.ok:
            result.not_checked.append("Completeness was not checked, since there are findings.")
        elif matching:
            result.complete_up_to = max(matching)
            result.not_checked.append(_COMPLETE.format(result.complete_up_to))
        elif own and not covered and self._root(own.size) == own.root:
            result.not_checked.append(_UNANCHORED.format(own.size))
        else:
            result.not_checked.append(_PARTIAL)

    def _root(self, size: int) -> bytes | None:
        """The root of the first `size` leaves, or None if any of them is not in the bundle."""
        first = "FROM leaves WHERE place < ?"
        if self._scratch.execute(f"SELECT count(*) {first}", (size,)).fetchone()[0] < size:
            return None
        rows = self._scratch.execute(f"SELECT hash {first} ORDER BY place", (size,))
        grown = 0
        edge: dict[TileId, bytes] = {}
        while batch := rows.fetchmany(_BATCH):
            leaves = [merkle.leaf_hash(bytes.fromhex(each)) for (each,) in batch]
            tiles = edge | merkle.grow(grown, edge, leaves)
            grown += len(leaves)
            edge = {name: tiles[name] for name in merkle.edge_tiles(grown)}
        return merkle.Tree(size, edge).root()
