"""Verifying a bundle, with no database and no network. It is read once, line by line.

Bodies and proofs, which are needed out of order, wait in a temporary file that has no name.
"""

import sqlite3
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from store.errors import InvalidInput
from store.evidence import trust
from store.evidence.bundles import layout
from store.evidence.bundles.archive import Archive
from store.evidence.bundles.completeness import CompletenessCheck
from store.evidence.bundles.files import FileCheck
from store.evidence.bundles.layout import (
    About,
    BodyLine,
    ConversationLine,
    FileLine,
    ProofLine,
    RecordLine,
)
from store.evidence.findings import MAX_LISTED, CheckedTree, Progress, Verification, reason
from store.evidence.history.replay import HistoryCheck, check_journal_event
from store.evidence.history.structs import JournalEvent, LoggedEvent
from store.ledger import checkpoints, merkle
from store.ledger.checkpoints import Checkpoint, VerifierKey

T = TypeVar("T")

_RECORD = msgspec.json.Decoder(RecordLine)
_PROOF = msgspec.json.Decoder(ProofLine)
_SCRATCH = """
CREATE TABLE bodies (number INTEGER PRIMARY KEY, raw BLOB);
CREATE TABLE unused (number INTEGER PRIMARY KEY);
CREATE TABLE proofs (chain TEXT, seq INTEGER, line BLOB, PRIMARY KEY (chain, seq));
"""
_UNPINNED = (
    "Who made this bundle was not established, since no key was pinned: anybody can sign a bundle"
    " that agrees with itself. It names the key {}."
)
_UNCOMPARED = (
    "The kept checkpoint was not compared, since the bundle has no proof from its size, {}. Export"
    " with that checkpoint to get one."
)


async def verify_bundle(
    path: Path,
    key: VerifierKey | None = None,
    checkpoints: Sequence[str] = (),
    progress: Progress | None = None,
) -> Verification:
    """Verify a bundle, against any pinned `key` and any `checkpoints` kept elsewhere."""
    result = Verification()
    with (
        result.guard(path.name, "The zip file"),
        Archive.open(path) as archive,
        closing(sqlite3.connect("")) as scratch,
    ):
        scratch.executescript(_SCRATCH)
        completeness = CompletenessCheck(scratch, result)
        await _BundleReader(archive, scratch, result, completeness, progress).run(key, checkpoints)
    return result


@dataclass
class _BundleReader:
    _archive: Archive
    _scratch: sqlite3.Connection
    _result: Verification
    _completeness: CompletenessCheck
    _progress: Progress | None
    _checkpoint: Checkpoint | None = None
    _replay: HistoryCheck | None = None
    _hashes: list[str] = field(default_factory=list)  # Of that conversation's events.

    def __post_init__(self) -> None:
        self._files = FileCheck(self._archive, self._result)

    async def run(self, pinned: VerifierKey | None, kept: Sequence[str]) -> None:
        archive, result = self._archive, self._result
        if not self._check_file_list():
            return
        key, version = None, layout.FORMAT
        old: list[Checkpoint] = []
        uncompared = []
        with result.guard(layout.CHECKPOINT, "It"):
            note = archive.text(layout.CHECKPOINT)
            self._checkpoint = checkpoints.parse(note)
        with result.guard(layout.ABOUT, "It"):
            about = msgspec.json.decode(archive.text(layout.ABOUT), type=About)
            key, version = VerifierKey.parse(about.key), about.format
            trust.check_signer(pinned, key, about.handovers, result)
            if not pinned:
                result.not_checked.append(_UNPINNED.format(key))
            if self._checkpoint:
                self._check_checkpoint(note, self._checkpoint, key, about)
                old = trust.read_kept(kept, key, about.handovers, result)
                uncompared = self._compare(old, self._checkpoint, about)
        with result.guard(layout.PROOFS, "It"):
            self._read_proofs()
        with result.guard(layout.RECORDS, "It"):
            await self._read_records()
            self._files.finish()
        with result.guard(layout.REPORT, "It"):
            deque(archive.pieces(layout.REPORT), maxlen=0)
        with result.guard(layout.MANIFEST, "It"):
            self._check_manifest(key, version)
        result.explain_masking()
        self._completeness.finish(self._checkpoint, old)
        result.not_checked[-1:-1] = [
            _UNCOMPARED.format(size) for size in uncompared if size != result.complete_up_to
        ]

    def _check_file_list(self) -> bool:
        wanted = Counter((layout.MANIFEST, *layout.FILES))
        names = Counter(self._archive.names)
        names -= Counter({name: 1 for name in names if name.startswith(layout.FILE_FOLDER)})
        for name in wanted - names:
            self._result.fail("file", name, "It is missing from the top of the zip file.")
        for name in names - wanted:
            self._result.fail("file", name, "It is not part of a bundle, or is there twice.")
        return names >= wanted

    def _check_checkpoint(
        self, note: str, checkpoint: Checkpoint, key: VerifierKey, about: About
    ) -> None:
        if checkpoints.signed_by(note, [key]) and checkpoint.origin == f"{key.name}/{about.tenant}":
            self._result.checkpoints.append(CheckedTree.of(checkpoint))
        else:
            message = "It is not signed for this tenant by the bundle's key."
            self._result.fail("signature", layout.CHECKPOINT, message)

    def _compare(self, kept: list[Checkpoint], own: Checkpoint, about: About) -> list[int]:
        """Check that the ledger grew from these. Gives the sizes for which there is no proof."""
        trust.find_foreign(kept, [own.origin], self._result)
        unproven = []
        for old in (each for each in kept if each.origin == own.origin):
            if old.size == own.size:
                path = []
            elif about.consistency and about.consistency.size == old.size:
                path = [bytes.fromhex(each) for each in about.consistency.path]
            else:
                unproven.append(old.size)
                continue
            if not merkle.verify_consistency(old.size, own.size, path, old.root, own.root):
                message = f"The bundle's ledger does not begin with its {old.size} events."
                self._result.fail("checkpoint", trust.KEPT, message)
        return unproven

    def _check_manifest(self, key: VerifierKey | None, version: str) -> None:
        note = self._archive.text(layout.MANIFEST)
        kind, *lines = checkpoints.text_of(note).splitlines()
        if key and not checkpoints.signed_by(note, [key]):
            self._result.fail("signature", layout.MANIFEST, "It is not signed by the bundle's key.")
        if kind != version or len(lines) != len(layout.FILES):
            raise InvalidInput("It is not the manifest of a bundle in this format.")
        for name, digest in self._archive.digests.items():
            if name in layout.FILES and f"{digest}  {name}" not in lines:
                self._result.fail("file", name, "It differs from what the manifest lists.")

    def _decoded(self, name: str, decoder: msgspec.json.Decoder[T]) -> Iterator[T]:
        for number, line in enumerate(self._archive.lines(name), 1):
            if self._result.finding_count >= MAX_LISTED:
                raise InvalidInput(f"There are too many findings to go on after line {number}.")
            if self._progress and number % 256 == 0:
                self._progress(self._archive.bytes_read, self._archive.size)
            try:
                yield decoder.decode(line)
            except (ValueError, msgspec.DecodeError) as error:
                self._result.fail("unreadable", name, f"Line {number}: {reason(error)}")

    def _read_proofs(self) -> None:
        for proof in self._decoded(layout.PROOFS, _PROOF):
            values = (proof.chain, proof.seq, msgspec.json.encode(proof))
            self._scratch.execute("INSERT OR REPLACE INTO proofs VALUES (?, ?, ?)", values)

    async def _read_records(self) -> None:
        for line in self._decoded(layout.RECORDS, _RECORD):
            match line, self._replay:
                case ConversationLine(), _:
                    self._end_conversation()
                    salt = bytes.fromhex(line.salt)
                    self._replay = HistoryCheck(int(line.chain, 16), salt, self._body, self._result)
                case JournalEvent(), _:
                    self._end_conversation()
                    self._check_journal(line)
                case FileLine(), _:
                    self._files.take(line)
                case BodyLine(), HistoryCheck() as replay:
                    self._add_body(line, replay)
                case LoggedEvent(), HistoryCheck() as replay if int(line.chain, 16) == replay.id:
                    await replay.take(line)
                    self._hashes.append(line.hash)
                case _:
                    message = "A line stands outside the conversation that it belongs to."
                    self._result.fail("unaccounted", layout.RECORDS, message)
        self._end_conversation()
        left = self._scratch.execute("SELECT chain, seq FROM proofs LIMIT ?", (MAX_LISTED,))
        for chain, seq in left:
            message = f"Event {seq} of chain {chain} has a proof, and is not where it should be."
            self._result.fail("missing", layout.RECORDS, message)

    def _check_journal(self, event: JournalEvent) -> None:
        if event.is_erased():
            self._result.events += 1
            self._completeness.add_journal(event)
        elif check_journal_event(event, self._result):
            self._files.add_journal(event)
            self._completeness.add_journal(event)
        self._check_proof(f"journal entry {event.seq}", event.chain, event.seq, event.hash)

    def _add_body(self, line: BodyLine, replay: HistoryCheck) -> None:
        try:
            self._scratch.execute(
                "INSERT INTO bodies VALUES (?, ?)", (line.number, line.json.encode())
            )
            self._scratch.execute("INSERT INTO unused VALUES (?)", (line.number,))
        except sqlite3.IntegrityError:
            self._result.fail("unaccounted", replay.name, f"Body {line.number} is there twice.")

    async def _body(self, number: int) -> bytes | None:
        self._scratch.execute("DELETE FROM unused WHERE number = ?", (number,))
        row = self._scratch.execute("SELECT raw FROM bodies WHERE number = ?", (number,)).fetchone()
        return row[0] if row else None

    def _end_conversation(self) -> None:
        replay, self._replay = self._replay, None
        if replay is None:
            return
        replay.finish()
        links, earlier, self._hashes = replay.links, self._hashes[:-1], []
        self._check_proof(replay.name, f"{replay.id:016x}", links.seq, links.hash, earlier)
        (unused,) = self._scratch.execute("SELECT min(number) FROM unused").fetchone()
        if unused is not None:
            self._result.fail("unaccounted", replay.name, f"No record refers to body {unused}.")
        self._scratch.execute("DELETE FROM bodies")
        self._scratch.execute("DELETE FROM unused")

    def _check_proof(
        self, subject: str, chain: str, seq: int, event_hash: str, earlier: Sequence[str] = ()
    ) -> None:
        which = "FROM proofs WHERE chain = ? AND seq = ?"
        row = self._scratch.execute(f"SELECT line {which}", (chain, seq)).fetchone()
        self._scratch.execute(f"DELETE {which}", (chain, seq))
        if row is None:
            self._result.fail("tree", subject, f"{layout.PROOFS} has no proof of event {seq}.")
        elif tree := self._checkpoint:
            proof = _PROOF.decode(row[0])
            self._completeness.add([(proof.leaf, event_hash)])
            self._completeness.add(zip(proof.earlier, earlier, strict=False))
            leaf = merkle.leaf_hash(bytes.fromhex(event_hash))
            path = [bytes.fromhex(each) for each in proof.path]
            if not merkle.verify_inclusion(leaf, proof.leaf, tree.size, path, tree.root):
                self._result.fail("tree", subject, f"The signed tree does not hold event {seq}.")
