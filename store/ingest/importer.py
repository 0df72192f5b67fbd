"""Importing logged calls and histories, recorded as the gateway would have at the time.

All files are read first, and their entries are then stored in order of time. Each entry is one
commit, with its fingerprint, so an import can be stopped and repeated.
"""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from store.context import wire
from store.context.message import Message
from store.conversations import details
from store.errors import InvalidInput, NotFound, OnRecordError, Unavailable
from store.ingest import checks, entries, matching, older_logs, recording, sender_headers
from store.ingest.destination import Destination
from store.ingest.entries import Collector, Note, Position
from store.ingest.incoming import Incoming
from store.ingest.ingest_request import IngestRequest
from store.ingest.older_logs import OlderLogEntry
from store.ingest.placement import Placement
from store.ingest.readers.formats import READERS
from store.ingest.readers.reader import (
    AlreadyImported,
    BadRecord,
    IgnoredFields,
    LeftOut,
    LoggedRequest,
    Written,
)
from store.ingest.spool import Spool
from store.ingest.unpacking import PlainFile
from store.records import clock, ids, offload
from store.records.change import Change, LoggedTime

MAX_LISTED = 1000
_MAX_REMEMBERED = 50_000
_BATCH_SECONDS = 0.05
_MAX_TITLE = 1000


class BadLine(msgspec.Struct):
    file: str | None
    line: int
    message: str


class ImportReport(msgspec.Struct):
    """The lists stop at a thousand items. The counts do not."""

    conversations: int = 0  # How many were created.
    messages: int = 0
    calls: int = 0
    already_imported: int = 0
    left_out: dict[str, int] = {}  # By reason.
    ignored_fields: dict[str, int] = {}  # How many records had each.
    bad_lines: list[BadLine] = []
    conversation_ids: list[str] = []  # Those that the import wrote to.
    dry_run: bool = False


class ImportProgress(msgspec.Struct):
    bytes_read: int = 0
    bytes: int = 0  # Unpacked, of the files opened so far.
    entries_done: int = 0
    entries: int = 0  # 0 until all files have been read.


class _IsOnRecord(OnRecordError):
    """The entry has been imported before."""


class _Tried(Exception):
    """Ends a change before it is committed."""

    def __init__(self, change: Change) -> None:
        self.change = change


class Importer:
    def __init__(self, into: Destination) -> None:
        self.report = ImportReport(dry_run=into.real is not None)
        self._into = into
        self._seen: Counter[tuple[str, bytes]] = Counter()

    async def run(self, files: Iterable[PlainFile]) -> AsyncIterator[ImportProgress]:
        """Import the files, giving now and then how far it has got."""
        spool, progress = Spool(), ImportProgress()
        # Files are read in a thread, since streams have to go on meanwhile. It closes the spool
        # too, so that a cancelled import does not do so in the middle of a read.
        thread = ThreadPoolExecutor(1)
        loop = asyncio.get_running_loop()
        try:
            notes = Collector(spool).collect(files)
            while batch := await loop.run_in_executor(thread, _next_few, notes):
                for note in batch:
                    if isinstance(note, Position):
                        progress.bytes_read, progress.bytes = note
                    else:
                        self._note(note)
                yield progress
            progress.entries, ordered = spool.size, spool.entries()
            while entry := await loop.run_in_executor(thread, next, ordered, None):
                self._note(await self._import(entry))
                progress.entries_done += 1
                yield progress
            async for written in self._written_by_readers(spool):
                self._note(written)
                yield progress
            self.report.bad_lines.sort(key=lambda bad: (bad.file or "", bad.line))
        finally:
            thread.submit(spool.close)
            thread.shutdown(wait=False)

    async def _written_by_readers(self, spool: Spool) -> AsyncIterator[Written]:
        for number, reader in enumerate(READERS):
            if reader.write is None:
                continue
            for group in spool.groups(number):
                try:
                    async for written in reader.write(self._into, group):
                        yield written
                except Unavailable:
                    raise
                except OnRecordError as error:
                    first = next(iter(group))
                    yield BadRecord(first.file, first.line, str(error))

    async def _import(self, entry: LoggedRequest) -> Written:
        try:
            return await self._store_entry(entry)
        except _IsOnRecord:
            return AlreadyImported()
        except Unavailable:
            raise
        except OnRecordError as error:
            if _is_unknown_thread(error):
                return LeftOut("unknown_thread")
            return BadRecord(entry.file, entry.line, str(error))

    async def _store_entry(self, entry: LoggedRequest) -> Change:
        into = self._into
        incoming = await offload.for_messages([entry.body], lambda: _incoming(entry))
        await offload.for_size(len(entry.body), lambda: _read_long_messages(incoming))
        name = "" if entry.headers.get("x-claude-code-session-id") else into.conversation
        sent = entry.headers | {
            "onrecord-user": entry.user or into.user,
            "onrecord-conversation": entry.conversation or name,
        }
        request = sender_headers.read(incoming, lambda header: sent.get(header, ""), "import")
        request = replace(request, is_call=entry.is_call, logged_at=_logged_times(entry, incoming))
        exchange = entries.exchange(entry.answer)
        prompt, fingerprint = entries.prompt_of(incoming), self._fingerprint(entry, request)

        async def check_new() -> None:
            if await into.imported_into(*fingerprint):
                raise _IsOnRecord("It has been imported already.")
            reply, owner = exchange.reply, request.user
            if reply and (holder := await into.holder_of(reply, prompt, owner, entry.other_ids)):
                if owner in ("", holder.user):
                    raise _IsOnRecord("Its response is on record already.")
                way_out = "has another user. Erase that first, if it is wrong"
                raise InvalidInput(
                    f"this response is on record already, in {ids.conversation_id(holder.id)},"
                    f" which {way_out if holder.user else 'has no user. Give it its user first'}."
                )

        checks.check_reply(exchange)
        await check_new()
        if not entry.is_call:
            await offload.for_messages(incoming.raws, lambda: checks.check_history(incoming))
        started_at = _stored(entry.started_at)
        needs_finding = entry.is_call and request.user and not request.conversation
        said = exchange.reply.body.raw if exchange.reply and exchange.outcome == "complete" else b""
        found = 0
        if needs_finding and prompt and said:
            found = await older_logs.conversation_with(into, request.user, prompt, said)
        part_from = _stored(entry.message_times[0]) if entry.is_partial else None
        request = replace(request, log_entry=OlderLogEntry(started_at, part_from, said, found))
        tries = 0

        async def work(change: Change, placed: Placement) -> Change:
            nonlocal tries
            if (tries := tries + 1) > 1:  # Another import of the same file may have got here first.
                await check_new()
            if exchange.reply and "unreadable_messages" in placed.request.recipe.adjustments:
                checks.check_history(incoming)  # The API would not have answered it.
            if not change.before.revision and not change.row.imported_at:
                change.row.imported_at = change.row.created_at
            if started_at:
                details.backdate(change, started_at)
            if needs_finding:
                await older_logs.remember_replies(into, change, placed)
            if entry.is_call:
                change.logged_at = lambda reply: _stored(entry.ended_at) or started_at
                begun = await recording.begin(change, placed, "import", started_at)
                await recording.end(change, begun, exchange)
            if exchange.reply:
                await into.mark(change, exchange.reply, prompt, entry.other_ids)
            if entry.title and not change.row.title:
                details.update(change, title=entry.title[:_MAX_TITLE])
            into.remember(change, *fingerprint)
            return change

        if into.real:
            return await self._rehearse(into.real, request, work)
        return await recording.record(into.store, into.caller, request, work)

    async def _rehearse(
        self, real: Destination, request: IngestRequest, work: recording.Work[Change]
    ) -> Change:
        """Work an entry out against the real store, and commit it to the scratch one.

        The real store knows its conversations and policies; the scratch one, the entries before.
        """

        async def attempt(change: Change, placed: Placement) -> NoReturn:
            if not (change.before.revision or change.row.user or request.parents):
                # As the commit would.
                (await real.store.tenants.get(real.caller.tenant)).policy.check_user("")
            raise _Tried(await work(change, placed))

        tried = None
        try:
            # A parent that is missing would be created at once.
            await recording.record(real.store, real.caller, replace(request, parents=()), attempt)
        except _Tried as ended:
            tried = ended.change if ended.change.before.revision else None
        except OnRecordError as error:
            if not _is_unknown_thread(error):
                raise
        if tried:
            request = replace(request, user=tried.row.user, conversation=f"{tried.id:x}")
        try:
            change = await recording.record(self._into.store, self._into.caller, request, work)
        except NotFound:
            if tried is None:
                raise
            return tried  # It continues a thread that only the real store has.
        return tried if tried and not change.before.revision else change

    def _fingerprint(self, entry: LoggedRequest, request: IngestRequest) -> tuple[object, ...]:
        answer = entry.answer
        parts = [request.user, request.conversation, entry.is_call, entry.started_at]
        parts += map(_digest, (entry.body, answer.body if answer else b""))
        digest = hashlib.sha256(wire.encode(parts)).digest()
        # A reply has an id of its own, but two refusals can be alike and still be two calls.
        is_answered = answer is not None and answer.status == 200
        if entry.is_in_recording or (entry.is_call and not is_answered):
            if len(self._seen) == _MAX_REMEMBERED:
                self._seen.clear()
            self._seen[entry.file, digest] += 1
        return "import", digest, max(self._seen[entry.file, digest], 1)

    def _note(self, outcome: Written) -> None:
        report = self.report
        if isinstance(outcome, Change):
            self._count(outcome)
        elif isinstance(outcome, AlreadyImported):
            report.already_imported += 1
        elif isinstance(outcome, IgnoredFields):
            for name in outcome.names:
                if name in report.ignored_fields or len(report.ignored_fields) < MAX_LISTED:
                    report.ignored_fields[name] = report.ignored_fields.get(name, 0) + 1
        else:
            reason = outcome.reason if isinstance(outcome, LeftOut) else "bad_line"
            report.left_out[reason] = report.left_out.get(reason, 0) + 1
        if isinstance(outcome, BadRecord) and len(report.bad_lines) < MAX_LISTED:
            report.bad_lines.append(BadLine(outcome.file or None, outcome.line, outcome.message))

    def _count(self, change: Change) -> None:
        report = self.report
        report.conversations += change.before.revision == 0
        report.messages += change.row.messages - change.before.messages
        report.calls += change.row.calls - change.before.calls
        listed = report.conversation_ids
        if not report.dry_run and len(listed) < MAX_LISTED and change.public_id not in listed:
            listed.append(change.public_id)


def _next_few(notes: Iterator[Note]) -> list[Note]:
    batch, deadline = [], time.monotonic() + _BATCH_SECONDS
    for note in notes:
        batch.append(note)
        if time.monotonic() > deadline:
            break
    return batch


def _read_long_messages(incoming: Incoming) -> None:
    """Parse them ahead, so that the later steps, which cannot use a thread, need not."""
    for position, raw in enumerate(incoming.raws):
        if len(raw) >= matching.LONG_BYTES:
            with suppress(InvalidInput):
                incoming.identity(position)


def _incoming(entry: LoggedRequest) -> Incoming:
    adjustments = ["request_unrecorded"] if entry.is_rebuilt else []
    return Incoming.of(entry.body, entry.headers, adjustments, entry.address)


def _logged_times(entry: LoggedRequest, incoming: Incoming) -> LoggedTime:
    """When each message of a request was said, by its own time or else the entry's."""
    times: dict[bytes, list[tuple[int, datetime | None]]] = {}
    for position, (raw, at) in enumerate(zip(incoming.raws, entry.message_times, strict=False)):
        times.setdefault(raw, []).append((position, at))

    def logged_at(message: Message) -> int | None:
        same = times.get(message.raw, ())
        _, at = min(same, key=lambda each: abs(each[0] - message.depth), default=(0, None))
        return _stored(at or entry.started_at)

    return logged_at


def _stored(moment: datetime | None) -> int | None:
    return clock.stored(moment) if moment else None


def _is_unknown_thread(error: OnRecordError) -> bool:
    return isinstance(error, NotFound) and error.code == "thread_not_found"


def _digest(body: bytes) -> bytes:
    """A body's SHA-256, ignoring JSON whitespace."""
    try:
        body = msgspec.json.format(body, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        body = body.strip()
    return hashlib.sha256(body).digest()
