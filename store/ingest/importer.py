"""Importing logged calls and histories, recorded as the gateway would have at the time.

Each entry is one commit, with its fingerprint, so an import can be stopped and repeated.
"""

import asyncio
import hashlib
from collections import Counter
from collections.abc import AsyncIterator
from typing import BinaryIO

import msgspec

from store.context import wire
from store.context.lenient import as_object, objects
from store.context.responses.exchange import Exchange
from store.context.view.passes import count_breaks
from store.db.statements import insert, new
from store.db.tables.ingest import Imported
from store.errors import InvalidInput, NotFound, OnRecordError, Unavailable
from store.ingest import entries, logs, lookup, recording
from store.ingest.entries import BadRecord, LeftOut, LoggedRequest, LoggedResponse
from store.ingest.incoming import Incoming, UnreadableMessages
from store.ingest.placement import Placement
from store.ingest.recording import IngestRequest
from store.records import clock, offload
from store.records.callers import Caller
from store.records.change import Change
from store.records.store import Store
from store.upstream.capture import Capture

MAX_LISTED = 1000
_MAX_PASSES = 1000  # A view holds every block for each. The API pauses its own loop after ten.
_MAX_REMEMBERED = 50_000


class BadLine(msgspec.Struct):
    file: str | None
    line: int
    message: str


class ImportReport(msgspec.Struct):
    """The two lists stop at a thousand items. The counts do not."""

    conversations: int = 0  # How many were created.
    messages: int = 0
    calls: int = 0
    already_imported: int = 0
    left_out: dict[str, int] = {}  # By reason.
    bad_lines: list[BadLine] = []
    conversation_ids: list[str] = []  # Those that the import wrote to.


class _AlreadyImported(OnRecordError):
    """The entry has been imported before."""


class Importer:
    def __init__(
        self, store: Store, caller: Caller, user: str = "", conversation: str = ""
    ) -> None:
        self.report = ImportReport()
        self._store = store
        self._caller = caller
        self._user = user
        self._conversation = conversation
        self._seen: Counter[bytes] = Counter()

    async def read(self, file: BinaryIO, name: str | None = None) -> AsyncIterator[int]:
        """Import a file, giving after each entry how many of its bytes have been read."""
        self._seen.clear()
        items = entries.read(logs.records(file))
        # Any amount of the file may lie before the next item, and streams have to go on meanwhile.
        while item := await asyncio.to_thread(next, items, None):
            outcome = await self._import(item) if isinstance(item, LoggedRequest) else item
            if outcome:
                reason = outcome.reason if isinstance(outcome, LeftOut) else "bad_line"
                self.report.left_out[reason] = self.report.left_out.get(reason, 0) + 1
            if isinstance(outcome, BadRecord) and len(self.report.bad_lines) < MAX_LISTED:
                self.report.bad_lines.append(BadLine(name, outcome.line, outcome.message))
            yield file.tell()

    async def _import(self, entry: LoggedRequest) -> LeftOut | BadRecord | None:
        try:
            await self._store_entry(entry)
        except _AlreadyImported:
            self.report.already_imported += 1
        except Unavailable:
            raise
        except OnRecordError as error:
            if isinstance(error, NotFound) and error.code == "thread_not_found":
                return LeftOut("unknown_thread")
            return BadRecord(entry.line, str(error))
        return None

    async def _store_entry(self, entry: LoggedRequest) -> None:
        incoming = await offload.for_messages(
            [entry.body], lambda: Incoming.of(entry.body, entry.headers)
        )
        user = entry.headers.get("onrecord-user", self._user)
        name = entry.headers.get("onrecord-conversation", self._conversation)
        request = IngestRequest.of(incoming, "import", user, name)
        fingerprint = self._fingerprint(entry, request)
        await self._check_new(fingerprint)
        if not entry.is_call:
            await offload.for_messages(incoming.raws, lambda: _check_history(incoming))
        exchange = _exchange(entry.answer)
        _check_reply(exchange)
        started_at = clock.stored(entry.started_at) if entry.started_at else None
        tries = 0

        async def work(change: Change, placed: Placement) -> Change:
            nonlocal tries
            if (tries := tries + 1) > 1:  # Another import of the same file may have got here first.
                await self._check_new(fingerprint)
            if exchange.reply and "unreadable_messages" in placed.request.recipe.adjustments:
                _check_history(incoming)  # The API would not have answered, so the log is wrong.
            if entry.is_call:
                begun = await recording.begin(change, placed, "import", started_at)
                await recording.end(change, begun, exchange)
            row = new(Imported, conversation=change.id, fingerprint=fingerprint)
            change.writes.append(insert(row))
            return change

        self._count(await recording.record(self._store, self._caller, request, work))

    async def _check_new(self, fingerprint: bytes) -> None:
        if await self._store.database.get(Imported, fingerprint=fingerprint):
            raise _AlreadyImported("It has been imported already.")

    def _fingerprint(self, entry: LoggedRequest, request: IngestRequest) -> bytes:
        answer = entry.answer
        parts = [request.user, request.conversation, entry.is_call, entry.started_at]
        parts += map(_digest, (entry.body, answer.body if answer else b""))
        digest = hashlib.sha256(wire.encode(parts)).digest()
        # A reply has an id of its own, but two refusals can be alike and still be two calls.
        is_answered = answer is not None and answer.status == 200
        if entry.is_in_recording or (entry.is_call and not is_answered):
            if len(self._seen) == _MAX_REMEMBERED:
                self._seen.clear()
            self._seen[digest] += 1
        repeat = max(self._seen[digest], 1)
        return lookup.keyed_hash(self._store, self._caller.tenant, "import", digest, repeat)[:16]

    def _count(self, change: Change) -> None:
        report = self.report
        report.conversations += change.before.revision == 0
        report.messages += change.row.messages - change.before.messages
        report.calls += change.row.calls - change.before.calls
        listed = report.conversation_ids
        if len(listed) < MAX_LISTED and change.public_id not in listed:
            listed.append(change.public_id)


def _check_history(incoming: Incoming) -> None:
    if not incoming.raws:
        raise InvalidInput("messages: must be a list with at least one message.")
    for position in range(len(incoming.raws)):
        try:
            incoming.facts(position)
        except UnreadableMessages as error:  # Only the gateway must record such a request.
            raise InvalidInput(str(error)) from None


def _check_reply(exchange: Exchange) -> None:
    """Refuse a reply that the API never sends, since the log must have been altered."""
    if any(each.get("type") == "malformed_response" for each in exchange.fragments):
        raise InvalidInput(exchange.problem()[1])
    if exchange.reply and count_breaks(exchange.reply.body.facts.blocks) > _MAX_PASSES:
        raise InvalidInput(
            f"response.content: holds more than {_MAX_PASSES:,} server tool results."
        )
    usage = as_object(exchange.reply.values.get("usage") if exchange.reply else None)
    for part in (usage, *objects(usage.get("iterations"))):
        for name, count in part.items():
            is_sound = count is None or (type(count) is int and count >= 0)
            if name.endswith("_tokens") and not is_sound:
                raise InvalidInput(f"response.usage: {name} is {count!r:.40}, not a whole number.")


def _exchange(answer: LoggedResponse | None) -> Exchange:
    capture = Capture()
    if answer:
        capture.begin(answer.status, answer.headers)
        capture.feed(answer.body)
        capture.feed(b"\n\n" if "content-type" in answer.headers else b"")  # Loggers trim the end.
        capture.finish()
    return capture.exchange()


def _digest(body: bytes) -> bytes:
    """A body's SHA-256, ignoring JSON whitespace."""
    try:
        body = msgspec.json.format(body, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        body = body.strip()
    return hashlib.sha256(body).digest()
