"""Writing a bundle. The report is made from the very records that the bundle holds.

The tree is sealed after the records are read, so it holds all of them however busy the store is.
A damaged record does not stop an export: the bundle then shows the damage to whoever verifies it.
"""

import asyncio
import hashlib
import shutil
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import msgspec
import sqlalchemy as sa

from store.access import access_log
from store.context import wire
from store.context.view import MARKS
from store.conversations import family
from store.db.statements import Query, among, columns, param, row_type, table
from store.db.tables.conversations import Call, Conversation, Span
from store.db.tables.files import FileRow, FileState
from store.db.tables.ledger import Event, JournalEntry
from store.db.tables.memory import MemoryVersion
from store.db.tables.tenants import Tenant
from store.errors import Conflict, Corrupt, InvalidInput, NotFound
from store.evidence import sealing
from store.evidence.bundles import files, layout
from store.evidence.bundles.layout import (
    About,
    BodyLine,
    ConversationLine,
    FileLine,
    ProofLine,
    Scope,
)
from store.evidence.bundles.report import ReportPage
from store.evidence.findings import Verification
from store.evidence.history import stored
from store.evidence.history.replay import HistoryCheck, check_journal_event
from store.evidence.trees import Prover
from store.ledger import chain, checkpoints
from store.records import clock, ids, journal, offload, periods
from store.records.callers import Caller
from store.records.store import Store
from store.records.temporary_files import encrypted_file

_PAGE = 500
_span = columns(Span)
_row, _event, _call, _entry = (columns(each) for each in (Conversation, Event, Call, JournalEntry))
_LEAVES = Query(
    sa.select(_event.seq, _event.leaf).where(
        _event.chain == param("chain"), among(_event.seq, "seqs")
    )
)
_EARLIER_LEAVES = Query(
    sa.select(_event.leaf)
    .where(_event.chain == param("chain"), _event.seq < param("seq"))
    .order_by(_event.seq)
)
_version = columns(MemoryVersion)
_WRITERS = Query(
    sa.select(_version.writer)
    .distinct()
    .where(_version.tenant == param("tenant"), _version.user == param("user"))
    .where(sa.exists().where(_row.id == _version.writer, _row.tenant == _version.tenant))
)


class Exported(msgspec.Struct):
    conversations: int
    events: int
    findings: int  # What verifying the bundle will find in its records.
    key: str


async def export(
    store: Store, caller: Caller, scope: Scope, file: IO[bytes], from_size: int | None = None
) -> Exported:
    """Write a bundle to `file`. With `from_size`, prove growth from a checkpoint of that size."""
    tenant, conversations = await _select(store, caller, scope)
    named = conversations[0] if scope.conversation else 0
    asked = msgspec.to_builtins(scope)
    detail = {name: asked[name] for name in ("since", "until") if asked[name]}
    await access_log.record(
        store,
        caller,
        "export",
        detail,
        conversation=named,
        user=scope.user or "",
        disclosed=conversations,
    )
    # Only such a bundle can hold every leaf up to a checkpoint, and so be shown to be complete.
    (owner,) = await store.database.find(Tenant, id=tenant)
    period = periods.read(scope.since, scope.until)
    is_from_start = not named and scope.user is None and period.overlaps(owner.created_at)
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        encrypted_file() as pages,
        encrypted_file() as scratch,
    ):
        writer = _Writer(store, tenant, scope, archive, pages, scratch)
        with writer.open(layout.RECORDS) as records:
            await writer.add_conversations(conversations, records)
            given = await files.select(store.database, tenant, scope, conversations)
            await writer.add_journal(
                _journal_of(tenant, scope, named, is_from_start), given, records
            )
            members = writer.list_files(given, records)
        await writer.add_files(members)
        return await writer.finish(caller.actor, from_size, is_from_start)


async def _select(store: Store, caller: Caller, scope: Scope) -> tuple[int, list[int]]:
    has_period = bool(scope.since or scope.until)
    if (scope.conversation is not None) == (scope.user is not None or has_period):
        raise InvalidInput("Export either one conversation, or by user and period (since, until).")
    if scope.conversation is not None:
        snapshot = await store.read(
            caller, ids.parse_conversation(scope.conversation), erased_too=True
        )
        below = await family.descendants(store.database, snapshot.id)
        return snapshot.row.tenant, [snapshot.id, *(row.id for row in below)]
    chosen = sa.select(_row.id).where(_row.tenant == caller.tenant).order_by(_row.created_at)
    if scope.user is not None:
        chosen = chosen.where(access_log.of_user(Conversation, caller.tenant, scope.user))
    if has_period:
        # What was imported keeps the time of its log; its event has the import's.
        chosen = chosen.where(
            sa.exists().where(_event.chain == _row.id, _within(_event.at, scope))
            | sa.exists().where(_call.conversation == _row.id, _within(_call.started_at, scope))
            | sa.and_(
                _row.imported_at.is_not(None),
                sa.exists().where(_span.conversation == _row.id, _within(_span.logged_at, scope)),
            )
        )
    found = [row[0] for row in await store.database.fetch(Query(chosen))]
    if scope.is_whole_user:
        # The files cannot be read without the writes of conversations that were erased.
        writers = await store.database.fetch(_WRITERS, tenant=caller.tenant, user=scope.user)
        found += sorted({writer for (writer,) in writers}.difference(found))
    if found:
        return caller.tenant, found
    raise NotFound("No conversation matches, so there is nothing to export.")


def _within(at: Any, scope: Scope) -> Any:
    return sa.and_(sa.true(), *periods.read(scope.since, scope.until).conditions(at))


def _journal_of(tenant: int, scope: Scope, conversation: int, is_from_start: bool) -> list[Any]:
    """Which of the tenant's own events belong in the bundle: holds, erasures, reads and so on."""
    if is_from_start:  # Erased entries too, and so each erasure, which accounts for them.
        is_erasure = sa.or_(*(_entry.kind == kind for kind in journal.ERASURES))
        return [_entry.tenant == tenant, _within(_entry.at, scope) | is_erasure]
    conditions = [_entry.tenant == tenant, sa.func.length(_entry.salt) > 0]
    if conversation:
        members = family.members([sa.literal(conversation, sa.BigInteger)])
        return [*conditions, access_log.touching_conversations(tenant, members)]
    if scope.user is not None:
        conditions.append(access_log.touching_user(tenant, scope.user))
    return [*conditions, _within(_entry.at, scope)]


class _Member:
    """A file of the bundle, hashed as it is written."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.digest = hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self._file.write(data)

    def line(self, value: object) -> None:
        self.write(wire.encode(value) + b"\n")

    async def long_line(self, value: object) -> None:
        """Write a line that may be too long to compress while others wait."""
        data = wire.encode(value) + b"\n"
        await offload.for_size(len(data), lambda: self.write(data))


class _Writer:
    def __init__(
        self,
        store: Store,
        tenant: int,
        scope: Scope,
        archive: zipfile.ZipFile,
        pages: IO[bytes],
        scratch: IO[bytes],
    ) -> None:
        self._store = store
        self._database = store.database
        self._tenant = tenant
        self._archive = archive
        self._pages = pages
        self._report = ReportPage(pages, scratch)
        self._scope = scope
        self._result = Verification()
        self._digests: dict[str, str] = {}
        self._to_prove: list[tuple[int, list[int]]] = []  # Chains, each with some of its events.

    @contextmanager
    def open(self, name: str) -> Iterator[_Member]:
        is_large = name in layout.LARGE or name.startswith(layout.FILE_FOLDER)
        with self._archive.open(name, "w", force_zip64=is_large) as file:
            member = _Member(file)
            yield member
        self._digests[name] = member.digest.hexdigest()
        info = self._archive.getinfo(name)
        info.date_time, info.external_attr = time.gmtime()[:6], 0o600 << 16

    async def add_conversations(self, conversations: list[int], records: _Member) -> None:
        for conversation in conversations:
            await self._add_conversation(conversation, records)
        if self._scope.is_whole_user:
            self._report.add_users_files()

    async def _add_conversation(self, conversation: int, records: _Member) -> None:
        (row,) = await self._database.find(Conversation, id=conversation)
        history = stored.StoredHistory(self._store, row, self._result)
        bodies = history.bodies
        replay = HistoryCheck(row.id, row.salt, bodies.get, self._result, bodies.hashed)
        records.line(ConversationLine(f"{row.id:016x}", row.salt.hex()))
        self._report.begin_conversation(row.id, history.bodies.get)
        written = 0
        async for event in history.events():
            for item in event.entries:
                if item.kind == "memory_path" and not self._scope.is_whole_user:
                    item.record = None  # A conversation outside the bundle may have named the file.
            found = await replay.take(event)
            while written < min(history.bodies.highest, row.bodies):
                written += 1
                if (raw := await history.bodies.get(written)) is not None:
                    await records.long_line(BodyLine(written, raw.decode(errors="replace")))
            await records.long_line(event)
            await self._report.add(event, found)
        replay.finish()
        self._report.end_conversation()
        self._to_prove.append((row.id, [replay.links.seq]))
        (now,) = await self._database.find(Conversation, id=conversation)
        if now.erased_at != row.erased_at:
            raise Conflict(f"{replay.name} was erased during the export. Export again.")

    async def add_journal(
        self, conditions: list[Any], given: list[FileRow], records: _Member
    ) -> None:
        if given:
            conditions = [
                _entry.tenant == self._tenant,
                sa.and_(*conditions) | among(_entry.seq, "files"),
            ]
        of_files = [row.seq for row in given]
        before = table(Event).alias().c
        previous = sa.select(before.hash).where(
            before.chain == _event.chain, before.seq == _event.seq - 1
        )
        page = Query(
            sa.select(previous.scalar_subquery(), table(Event), table(JournalEntry))
            .where(*conditions, _event.chain == _entry.tenant, _event.seq == _entry.seq)
            .where(_entry.seq > param("after"))
            .order_by(_entry.seq)
            .limit(_PAGE)
        )
        after, split = 0, 1 + len(_event)
        while rows := await self._database.fetch(page, after=after, files=of_files):
            self._to_prove.append((self._tenant, seqs := []))
            for row in rows:
                entry = row_type(JournalEntry)(*row[split:])
                event = row_type(Event)(*row[1:split])
                logged = stored.journal_event(event, row[0] or chain.GENESIS, entry)
                records.line(logged)
                if logged.is_erased():
                    self._result.events += 1
                elif check_journal_event(logged, self._result):
                    self._report.add_journal(entry)
                seqs.append(after := entry.seq)

    def list_files(self, given: list[FileRow], records: _Member) -> dict[str, FileRow]:
        """Write a line for each file. Gives the members to write, which equal files share."""
        members: dict[str, FileRow] = {}
        for row in given:
            if row.state == FileState.STORED:
                with self._result.guard(row.file_id, "The file"):
                    name = files.member_name(row)
                    records.line(FileLine(row.seq, name))
                    self._report.add_file(row, name, is_first=not members)
                    members[name] = row
        return members

    async def add_files(self, members: dict[str, FileRow]) -> None:
        for name, row in members.items():
            with self.open(name) as member:
                await files.copy(self._database, row, member.write, self._result)

    async def finish(self, actor: str, from_size: int | None, is_from_start: bool) -> Exported:
        head, signer = await sealing.seal(self._store, self._tenant)
        prover = Prover(self._database, head)
        with self.open(layout.PROOFS) as proofs:
            for chain_id, seqs in self._to_prove:
                for seq, leaf in await self._database.fetch(_LEAVES, chain=chain_id, seqs=seqs):
                    if leaf is None or not 0 <= leaf < head.checkpoint.size:
                        raise Corrupt("An event is not in the tree. Run `onrecord verify`.")
                    path = [each.hex() for each in await prover.inclusion(leaf)]
                    proof = ProofLine(f"{chain_id:016x}", seq, leaf, path)
                    if is_from_start and chain_id != self._tenant:
                        rows = await self._database.fetch(_EARLIER_LEAVES, chain=chain_id, seq=seq)
                        proof.earlier = [each for (each,) in rows if each is not None]
                    proofs.line(proof)
        consistency = None
        if from_size is not None:
            if from_size > head.checkpoint.size:
                raise Conflict(
                    f"The ledger has {head.checkpoint.size} events, and the kept checkpoint has"
                    f" {from_size}. Run `onrecord verify` with that checkpoint."
                )
            path = [each.hex() for each in await prover.consistency(from_size)]
            consistency = layout.Consistency(from_size, path)
        about = About(
            format=layout.FORMAT,
            tenant=(await self._store.tenants.get(self._tenant)).name,
            scope=self._scope,
            exported_at=clock.shown(clock.now()),
            exported_by=actor,
            key=str(signer.key),
            handovers=signer.handovers,
            consistency=consistency,
            marks=dict(MARKS),
        )
        with self.open(layout.ABOUT) as file:
            file.line(about)
        with self.open(layout.CHECKPOINT) as file:
            file.write(head.row.note.encode())
        with self.open(layout.REPORT) as file:
            file.write(self._report.opening(about, head.row.note, self._result))
            self._pages.seek(0)
            await asyncio.to_thread(shutil.copyfileobj, self._pages, file)
        text = layout.manifest_text(self._digests)
        with self.open(layout.MANIFEST) as file:
            file.write(checkpoints.sign_text(text, signer.name, signer.private).encode())
        result = self._result
        return Exported(result.conversations, result.events, result.finding_count, about.key)
