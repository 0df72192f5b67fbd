"""Finding a phrase in all that a conversation stores outside its transcript."""

import zlib
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from store.audit.phrases import Match, Phrase
from store.calls import call_reports
from store.calls.call_reports import StoredCall
from store.context import ranges, wire
from store.context.blocks import content_blocks, tool_key
from store.context.lenient import as_list, as_text, objects
from store.context.settings import Options
from store.context.wire import Json
from store.db.statements import Query, Row, among, columns, lookup, param
from store.db.tables.chat import Reaction
from store.db.tables.conversations import (
    SIDE_SOURCES,
    Call,
    EarlierDetails,
    RunInput,
    RunRow,
    SettingsVersion,
)
from store.db.tables.memory import MemoryText, MemoryVersion
from store.db.tables.pins import PinVersion
from store.db.tables.sessions import AgentSession
from store.ingest.sessions import batches
from store.ingest.sessions.entries import SessionEntry
from store.memory import memory
from store.pins import stored as stored_pins
from store.records import clock, committed, compression, ids, packs, spans
from store.records.periods import Period
from store.records.run_state import decode_run
from store.records.snapshot import Snapshot

Where = Literal[
    "message",
    "system",
    "tool",
    "settings",
    "title",
    "metadata",
    "run_input",
    "run",
    "memory",
    "request",
    "reply",
    "response",
    "entry",
    "pin",
    "feedback",
]

NOT_SEARCHED = (
    "images",
    "PDFs",
    "what a URL or a file id leads to, except text documents on record",
    "encrypted content",
    "credentials",
    "erased content",
    "the tenant's own records (access log, holds, keys and user tokens)",
)

_AT_ONCE = 128
_call = columns(Call)
_NOT_MADE_FOR_IT = [sa.literal_column(f"'{name}'", sa.String) for name in ("import", *SIDE_SOURCES)]
_OWN_CALL = Query(
    sa.select(_call.number)
    .where(_call.conversation == param("id"), _call.source.not_in(_NOT_MADE_FOR_IT))
    .limit(1)
)
_NUMBERED_VERSIONS = Query(
    memory.VERSIONS.where(among(columns(MemoryVersion).number, "numbers")).order_by(
        columns(MemoryVersion).number
    )
)


class StoredPlace(msgspec.Struct, kw_only=True):
    where: Where
    label: str  # The place in words.
    name: str | None = None  # Of a tool, or the path of a memory file.
    message_id: str | None = None
    call_id: str | None = None
    run_id: str | None = None
    settings_version: int | None = None
    role: str | None = None
    index: int = 0  # Of the first block that holds the phrase, or of the tool.
    type: str  # The block's type; for anything else, the same as `where`.
    excerpt: str
    created_at: datetime
    imported_at: datetime | None = None

    @property
    def order(self) -> tuple[int, int]:
        """A sort key by time. Other places do not affect it, so paging can rely on it."""
        identity = wire.encode([self.where, self.name, self.run_id, self.call_id, self.excerpt])
        return clock.stored(self.created_at), zlib.crc32(identity)


async def find(snapshot: Snapshot, phrase: Phrase, period: Period) -> list[StoredPlace]:
    """Each place outside the transcript that holds the phrase. Repeats are listed only once."""
    search = _Search(snapshot, phrase, period)
    found: dict[object, StoredPlace] = {}
    kinds = (search.details, search.settings, search.runs, search.memory, search.calls)
    for places in (*kinds, search.entries, search.pins, search.feedback):
        async for place in places():
            own = place.run_id or (place.role and place.call_id)
            found.setdefault((place.where, place.name, place.excerpt, own), place)
    return sorted(found.values(), key=lambda place: place.order)


class _Search:
    def __init__(self, snapshot: Snapshot, phrase: Phrase, period: Period) -> None:
        self.snapshot, self.phrase, self.period = snapshot, phrase, period

    async def details(self) -> AsyncIterator[StoredPlace]:
        """Search titles and metadata. Having no time of their own, they match any period."""
        row = self.snapshot.row
        earlier = sorted(await self._rows(EarlierDetails), key=lambda each: each.event)
        versions = [("", committed.details(row))]
        versions += [("earlier ", compression.decompress(each.data)) for each in earlier]
        fields: dict[str, Where] = {"title": "title", "name": "title", "metadata": "metadata"}
        for age, data in versions:
            values = wire.decode(data, dict)
            for field, where in fields.items():
                search = self.phrase.in_json if where == "metadata" else self.phrase.excerpt
                if values[field] and (excerpt := search(values[field])):
                    yield _place(where, f"{age}{field}".capitalize(), excerpt, row.created_at)

    async def settings(self) -> AsyncIterator[StoredPlace]:
        owner = self.snapshot.row
        for row in sorted(await self._rows(SettingsVersion), key=lambda each: each.version):
            # Settings from a log have no time of their own, unless a call was made with them.
            is_logged = owner.imported_at and (row.version == 1 or not owner.calls)
            at = owner.created_at if is_logged and owner.source == "import" else row.created_at
            if self.period.overlaps(at, row.created_at):
                values = wire.decode(
                    await self.snapshot.expand(compression.decompress(row.data)), dict
                )
                options = msgspec.json.decode(row.options, type=Options)
                values["options"] = [*filter(None, [options.note_after_summary]), *options.preserve]
                for place in self._in_settings(values, f"version {row.version}", at):
                    place.imported_at = clock.shown(row.created_at) if at < row.created_at else None
                    place.settings_version = row.version
                    yield place

    async def pins(self) -> AsyncIterator[StoredPlace]:
        for row in await self._rows(PinVersion) if self.snapshot.row.pin_versions else ():
            pin = stored_pins.decode(row.data)
            is_in_period = self.period.overlaps(pin.created_at, pin.ended_at)
            words = pin.content["text"] if pin.kind == "text" and pin.content else ""
            if is_in_period and (excerpt := self.phrase.excerpt(words)):
                yield _place("pin", "A pinned text", excerpt, pin.created_at)

    async def feedback(self) -> AsyncIterator[StoredPlace]:
        """Search the comments on replies, also those that were replaced or taken back."""
        rows = await self._rows(Reaction) if self.snapshot.row.reactions else []
        for row in sorted(rows, key=lambda each: each.number):
            excerpt = self.phrase.excerpt(wire.decode(row.data, dict).get("comment") or "")
            if excerpt and self.period.overlaps(row.created_at):
                label = f"Feedback on message {row.message}"
                yield _place("feedback", label, excerpt, row.created_at)

    async def runs(self) -> AsyncIterator[StoredPlace]:
        if not self.snapshot.row.runs:
            return
        inputs = {row.run: row for row in await self._rows(RunInput)}
        for row in sorted(await self._rows(RunRow), key=lambda each: each.number):
            if not self.period.overlaps(row.created_at, row.ended_at):
                continue
            run, run_id = decode_run(row.state), ids.run_id(self.snapshot.id, row.number)
            if run.has_input and row.number in inputs:
                label = f"Input of run {row.number} ({row.status})"
                for body in await packs.waiting_input(self.snapshot.database, inputs[row.number]):
                    if match := self.phrase.in_message(body.raw):
                        role, at = body.facts.role, row.created_at
                        yield block_place("run_input", label, match, at, role=role, run_id=run_id)
            asked = run.summarising and run.summarising.instructions
            if excerpt := self.phrase.in_strings([asked, run.error and run.error.message]):
                yield _place("run", f"Run {row.number}", excerpt, row.created_at, run_id=run_id)

    async def memory(self) -> AsyncIterator[StoredPlace]:
        """Search the memory files written here, whole, since an edit can land within a phrase."""
        folders: dict[memory.FolderKey, list[int]] = {}
        for row in sorted(await self._rows(MemoryText), key=lambda each: each.number):
            key = memory.FolderKey(row.tenant, row.user, row.owner)
            folders.setdefault(key, []).append(row.number)
        for folder, numbers in sorted(folders.items()):
            for start in range(0, len(numbers), _AT_ONCE):
                some = numbers[start : start + _AT_ONCE]
                database = self.snapshot.database
                for file in await memory.read(database, folder, _NUMBERED_VERSIONS, numbers=some):
                    at, label = file.row.created_at, f"Memory file {file.path}"
                    excerpt = self.phrase.in_strings([file.text, file.path])
                    if excerpt and self.period.overlaps(at):
                        yield _place("memory", label, excerpt, at, name=file.path)

    async def calls(self) -> AsyncIterator[StoredPlace]:
        if not self.snapshot.row.calls:
            return
        strays, searched = await self._outside_transcript(), None
        for after in range(0, self.snapshot.row.calls, _AT_ONCE):
            for call in await call_reports.after(self.snapshot, after, _AT_ONCE):
                if not self.period.overlaps(call.row.started_at, call.row.ended_at):
                    continue
                recipe = call.recipe
                settings = (recipe.before, recipe.after, recipe.inherited)
                frame = (settings, recipe.literals, recipe.all_headers())
                places = [*self._in_request(call)] if frame != searched else []
                places += [*self._in_response(call), *await self._in_bodies(call, strays)]
                searched = frame
                for place in places:
                    place.call_id = call.public_id
                    if call.row.source == "import":
                        place.imported_at = clock.shown_if(call.row.ended_at)
                    yield place

    async def entries(self) -> AsyncIterator[StoredPlace]:
        """Search the entries of an agent's session, except where their messages match anyway."""
        snapshot = self.snapshot
        for session in await self._rows(AgentSession):
            # Beside the gateway's calls, an entry need not have become a message.
            is_relayed = bool(await snapshot.database.fetch(_OWN_CALL, id=snapshot.id))
            for after in range(0, session.entries, _AT_ONCE):
                lines = await batches.read(snapshot, after, min(after + _AT_ONCE, session.entries))
                for number, entry in enumerate(map(SessionEntry.of, lines), after + 1):
                    is_message = number <= session.placed and not (is_relayed or entry.is_summary)
                    if is_message and entry.body and self.phrase.in_message(entry.body.raw):
                        continue
                    at = clock.stored(entry.time) if entry.time else snapshot.row.created_at
                    is_within = not entry.time or self.period.overlaps(at)
                    if is_within and (excerpt := self.phrase.in_strings(entry.values)):
                        yield _place("entry", f"Entry {number:,} of the session", excerpt, at)

    def _in_settings(self, values: Json, origin: str, at: int) -> Iterator[StoredPlace]:
        system = values.pop("system", None)
        blocks = objects(content_blocks({"content": system or []}))
        matches = self.phrase.in_blocks([each for each in blocks if as_text(each.get("type"))])
        if excerpt := min(matches).excerpt if matches else self.phrase.in_strings(system):
            yield _place("system", f"System prompt, {origin}", excerpt, at)
        tools = values.pop("tools") if isinstance(values.get("tools"), list) else None
        for index, tool in enumerate(as_list(tools)):
            if excerpt := self.phrase.in_document(tool):
                name = tool_key(tool)
                yield _place("tool", f"Tool {name}, {origin}", excerpt, at, name=name, index=index)
        if excerpt := self.phrase.in_document([*filter(None, values.values())]):
            yield _place("settings", f"Settings, {origin}", excerpt, at)

    def _in_request(self, call: StoredCall) -> Iterator[StoredPlace]:
        recipe, number, at = call.recipe, call.row.number, call.row.started_at
        yield from self._in_settings(recipe.settings(), f"call {number}", at)
        # A request that could not be split into messages still has them here.
        unsplit = wire.decode((recipe.before + recipe.after).encode(), dict).get("messages")
        added = [wire.decode(each.encode(), dict) for each in recipe.literals.values()]
        parts = [unsplit, *added, *recipe.all_headers().values()]
        if excerpt := self.phrase.in_document([*filter(None, parts)]):
            yield _place("request", f"Request of call {number}", excerpt, at)

    def _in_response(self, call: StoredCall) -> Iterator[StoredPlace]:
        if outcome := call.outcome:
            parts = [outcome.error, outcome.fragments, outcome.response()]
            if excerpt := self.phrase.in_strings([*parts, outcome.headers]):
                label = f"Response to call {call.row.number}"
                yield _place("response", label, excerpt, call.row.started_at)

    async def _outside_transcript(self) -> dict[int, tuple[str, Match]]:
        """The role and match of each body that holds the phrase and is no message's own."""
        snapshot, found = self.snapshot, {}
        own = {node.body for node in await all_nodes(snapshot)}
        others = [number for number in range(1, snapshot.row.bodies + 1) if number not in own]
        for start in range(0, len(others), _AT_ONCE):
            numbers = others[start : start + _AT_ONCE]
            bodies = await snapshot.bodies(numbers, keep=False)
            for number in numbers:
                if match := self.phrase.in_message(bodies[number].raw):
                    found[number] = (bodies[number].facts.role, match)
        return found

    async def _in_bodies(
        self, call: StoredCall, strays: dict[int, tuple[str, Match]]
    ) -> list[StoredPlace]:
        """The `strays` that this call sent or received, unless their messages match too."""
        if not strays:
            return []
        row, recipe, places = call.row, call.recipe, []
        had = dict(zip(ranges.expand(recipe.bodies), ranges.expand(recipe.messages), strict=True))
        reply = call.outcome.body if call.outcome else 0
        had[reply] = row.reply
        for body in sorted(strays.keys() & had.keys()):
            role, match = strays.pop(body)
            if 0 < had[body] <= self.snapshot.row.messages:
                nodes = await self.snapshot.nodes([had[body]])
                (message,) = await self.snapshot.messages(nodes, keep=False)
                if self.phrase.in_message(message.raw):
                    continue
            where: Where = "reply" if body == reply else "request"
            label = f"{where.capitalize()} of call {row.number}, not in the transcript"
            places.append(block_place(where, label, match, row.started_at, role=role))
        return places

    async def _rows(self, model: type[Row]) -> list[Row]:
        query = lookup(model, "conversation")
        return await self.snapshot.database.rows(model, query, conversation=self.snapshot.id)


async def all_nodes(snapshot: Snapshot) -> list[spans.Node]:
    tree = await spans.overlapping(snapshot.database, snapshot.id, 1, snapshot.row.messages)
    return [spans.Node(n, span) for span in tree for n in range(span.first, span.last + 1)]


def block_place(where: Where, label: str, match: Match, at: int, **fields: Any) -> StoredPlace:
    place = _place(where, label, match.excerpt, at, index=match.first, **fields)
    place.type = match.type
    return place


def _place(where: Where, label: str, excerpt: str, at: int, **fields: Any) -> StoredPlace:
    return StoredPlace(
        where=where, label=label, type=where, excerpt=excerpt, created_at=clock.shown(at), **fields
    )
