"""The page in a bundle that a person reads: what happened, in order, and what each call saw.

It is written piece by piece, from records that matched their commitments. All text is escaped, and
the page loads nothing and runs nothing.
"""

import os
from collections.abc import Iterator
from functools import partial
from importlib import resources
from typing import IO, Any, NamedTuple

import jinja2
import msgspec

from store.access import access_log
from store.context import file_ids, ranges, text, wire
from store.context.billing.prices import usd
from store.context.blocks import THINKING, content_blocks
from store.context.lenient import as_text, objects
from store.context.pins.pin import Pin
from store.context.requests.recipe import Recipe
from store.context.view import MARKS, Mark, View, caveats, marks
from store.db.tables.files import FileRow
from store.db.tables.ledger import JournalEntry
from store.evidence import masking
from store.evidence.bundles.layout import About
from store.evidence.findings import Verification
from store.evidence.history import structs
from store.evidence.history.structs import BodyReader, LoggedEvent, MemoryWrite, Record
from store.files import files
from store.memory import memory
from store.records import clock, ids, offload

# Up to this many blocks are listed for each call. Past it, only what changed: a long conversation
# would otherwise repeat thousands of rows for every call.
_MAX_REPEATED = 40
_SURELY_SEEN = marks.codes(lambda mark: mark.state == "seen" and mark.certain)
# For a memory file whose writer was exported before it wrote.
_ABSENT = "[not in this bundle]"
_READING_COST = 16  # A byte of many small blocks takes this much longer than one of a long text.

Blocks = list[tuple[str, str]]  # The type and the text of each.


class BlockReference(NamedTuple):
    message: int
    block: int
    type: str


class FolderReplay:
    """Rebuilds a memory folder from its writes, added in any order. Texts wait in `scratch`."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self.paths: dict[int, str] = {}  # This and `_latest` are by file.
        self._latest: dict[int, tuple[int, list[memory.Stretch] | None]] = {}
        self._texts: dict[int, tuple[int, int] | None] = {}  # By version: place and size.

    def add(self, write: MemoryWrite) -> None:
        if write.version > self._latest.get(write.file, (0,))[0]:
            self._latest[write.file] = (write.version, write.pieces)
        if write.path is not None:
            self.paths[write.file] = write.path
        self._texts[write.version] = None
        if write.text is not None:
            place = self._scratch.seek(0, os.SEEK_END)
            self._texts[write.version] = (place, self._scratch.write(write.text.encode()))

    def files(self) -> Iterator[tuple[str, str]]:
        """Each file's path and text."""
        for file, path in sorted(self.paths.items(), key=lambda pair: pair[1]):
            if (layout := self._latest.get(file, (0, None))[1]) is not None:
                yield path, self._text(layout)

    def _text(self, layout: list[memory.Stretch]) -> str:
        texts = {0: memory.ERASED}
        for version in {version for version, _, _ in layout} - {0}:
            if version not in self._texts:
                return _ABSENT
            if stored := self._texts[version]:
                self._scratch.seek(stored[0])
                texts[version] = self._scratch.read(stored[1]).decode()
        return "".join(piece.text for piece in memory.pieces_of(layout, texts))


class ReportPage:
    def __init__(self, file: IO[bytes], scratch: IO[bytes]) -> None:
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters |= {"usd": usd, "time": _time, "json": _json}
        source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
        self._macros: Any = environment.from_string(source).module
        self._file = file
        self._contents: list[str] = []
        self._has_journal = False
        self._scratch = scratch
        self._users_folder = FolderReplay(scratch)

    def opening(self, about: About, note: str, result: Verification) -> bytes:
        """The top of the page, which goes before everything that was added."""
        return str(self._macros.opening(about, note, result, self._contents)).encode()

    def begin_conversation(self, conversation: int, body: BodyReader) -> None:
        self._name = ids.conversation_id(conversation)
        self._body = body
        self._types: dict[int, list[str]] = {}  # By body: the types of its blocks.
        self._recipes: dict[int, Recipe] = {}
        self._settings = ""  # Those of the last request, as it was sent.
        self._listed: tuple[str, dict[BlockReference, Mark]] = ("", {})
        self._rewrites: tuple[set[tuple[int, int]], set[tuple[int, int]]] = (set(), set())
        self._head = 0
        self._folder = FolderReplay(self._scratch)
        self._contents.append(self._name)
        self._write("conversation", self._name)

    async def add(self, event: LoggedEvent, records: list[Record]) -> None:
        tip = self._head
        for record in records:
            match record:
                case structs.DetailsRecord():
                    self._write("details", event, record)
                case structs.SettingsRecord():
                    self._write("settings", event, record)
                case structs.MessagesRecord():
                    await self._add_messages(record, tip)
                    tip = record.last
                case structs.RequestRecord():
                    await self._add_request(record)
                case structs.ResponseRecord():
                    await self._add_response(event, record)
                case structs.ViewRecord():
                    self._write("measured", event, record)
                    await self._add_view(record.call, record.view)
                case structs.InputRecord():
                    shown = [await _readable_message(bytes(each)) for each in record.messages]
                    blocks = [block for _, own in shown for block in own]
                    await self._write_blocks(blocks, "input", event, record.run, shown)
                case structs.ReactionRecord():
                    self._write("reaction", event, record)
                case Pin():
                    pinned = _readable_blocks({"content": objects([record.content])})
                    self._write("pin", self._name, event, record, pinned)
                case structs.EntriesRecord():
                    self._write("entries", event, record)
                case structs.MemoryWrite():
                    is_users = isinstance(record, structs.UserMemoryWrite)
                    (self._users_folder if is_users else self._folder).add(record)
                    if record.text is not None:
                        self._write("memory", record, is_users)
                case structs.MemoryPath():
                    self._users_folder.paths[record.file] = record.path
                    self._write("memory_path", record)
                case structs.ErasureRecord():
                    self._write("erasure", event)
        for kind, masked_kind in masking.KINDS.items():
            if subjects := [item.subject for item in event.entries if item.kind == masked_kind]:
                self._write("masking", event, kind, subjects)
        if event.head not in (tip, self._head) and (records or not event.entries):
            self._write("head", self._name, event)
        self._head = event.head

    def end_conversation(self) -> None:
        self._add_files("The conversation's memory files", self._folder)

    def add_users_files(self) -> None:
        """Add the user's memory files. The bundle must have every conversation that wrote them."""
        self._add_files("The user's memory files", self._users_folder)

    def _add_files(self, heading: str, folder: FolderReplay) -> None:
        for number, (path, content) in enumerate(folder.files()):
            self._write("memory_file", "" if number else heading, path, content)

    def add_journal(self, entry: JournalEntry) -> None:
        if not self._has_journal:
            self._has_journal = True
            self._write("journal")
        detail = access_log.shown_detail(entry)
        conversation = entry.conversation and ids.conversation_id(entry.conversation)
        self._write("entry", entry, conversation, detail)

    def add_file(self, row: FileRow, member: str, *, is_first: bool) -> None:
        self._write("file", files.detail(row), member, is_first)

    async def _add_messages(self, span: structs.MessagesRecord, tip: int) -> None:
        for offset, body in enumerate(span.bodies):
            role, blocks = await self._message(body)
            branch = span.parent if not offset and span.parent != tip else None
            number = span.first + offset
            await self._write_blocks(
                blocks, "message", self._name, number, span, branch, role, blocks
            )

    async def _add_request(self, record: structs.RequestRecord) -> None:
        recipe = record.recipe
        settings = recipe.before + recipe.after + recipe.inherited
        changed = recipe.settings() if settings != self._settings else None
        self._settings = settings
        self._recipes[record.number] = msgspec.structs.replace(
            recipe, before="", after="", inherited=""
        )
        sent = ranges.extend((), filter(None, ranges.expand(recipe.messages)))
        self._write("request", self._name, record, changed, sent)
        await self._add_rewrites(recipe)

    async def _add_rewrites(self, recipe: Recipe) -> None:
        """What the client has removed and put in, as far as the last request did not have it."""
        lost = {(number, index) for number, each in recipe.rewritten.items() for index in each}
        own = {
            (body, index)
            for body, sources in recipe.sources.items()
            for index, source in enumerate(sources)
            if source.changed or not source.message
        }
        sent = zip(ranges.expand(recipe.messages), ranges.expand(recipe.bodies), strict=True)
        own.update((body, -1) for number, body in sent if body and not number)  # All of it.
        (was_lost, was_own), self._rewrites = self._rewrites, (lost, own)
        added = []
        for body, index in sorted(own - was_own):
            _, blocks = await self._message(body)
            added += blocks if index < 0 else blocks[index : index + 1]
        if lost or own:
            changes = sorted(lost - was_lost), sorted(was_lost - lost)
            await self._write_blocks(
                added, "rewrites", self._name, len(lost), *changes, bool(own & was_own), added
            )

    async def _add_response(self, event: LoggedEvent, record: structs.ResponseRecord) -> None:
        outcome = record.outcome
        # A reply that joined the transcript has been shown there.
        is_apart = outcome and outcome.body and not record.reply
        blocks = (await self._message(outcome.body))[1] if outcome and is_apart else []
        await self._write_blocks(blocks, "response", self._name, event, record, blocks)
        if outcome:
            await self._add_view(record.number, outcome.view)

    async def _add_view(self, call: int, view: View) -> None:
        if call not in self._recipes:  # Its request failed its check, so no mark has a place.
            return
        for number, one in enumerate(view.passes, 1):
            rows = {}
            if one.marks.translate(None, _SURELY_SEEN):
                placed = zip(await self._sent_blocks(call), one.marks, strict=False)
                rows = {place: MARKS[mark] for place, mark in placed if mark not in _SURELY_SEEN}
            label = f"call {call}" + f", reading {number}" * (len(view.passes) > 1)
            (since, before), self._listed = self._listed, (label, rows)
            listed: dict[BlockReference, Mark | None] = dict(rows)
            if is_difference := bool(before) and len(rows) > _MAX_REPEATED:
                listed = {place: mark for place, mark in rows.items() if before.get(place) != mark}
                listed |= dict.fromkeys(sorted(before.keys() - rows.keys()))
            notes = [caveats.word(each)["message"] for each in (*view.caveats, *one.caveats)]
            since = since if is_difference else ""
            shown = (self._name, label, one, len(rows), since, listed, notes)
            size = len(listed) * offload.BYTES_PER_BLOCK
            await offload.for_size(size, partial(self._write, "view", *shown))

    async def _sent_blocks(self, call: int) -> list[BlockReference]:
        """Each block that the call sent, in order."""
        recipe, places = self._recipes[call], []
        sent = zip(ranges.expand(recipe.messages), ranges.expand(recipe.bodies), strict=True)
        for position, (message, body) in enumerate(sent):
            if not body:
                types = _types(wire.decode(recipe.literals[position].encode(), dict))
            elif (known := self._types.get(body)) is not None:
                types = known
            else:
                types = self._types[body] = [kind for kind, _ in (await self._message(body))[1]]
            cut = recipe.cuts[position].blocks if position in recipe.cuts else ()
            said = [(message, n) for n in range(len(types))]
            if sources := recipe.sources.get(body):
                said = [
                    (each.message, min(each.blocks, default=n)) for n, each in enumerate(sources)
                ]
            places += [
                BlockReference(*said[n], kind) for n, kind in enumerate(types) if n not in cut
            ]
        return places

    async def _message(self, body: int) -> tuple[object, Blocks]:
        return await _readable_message(await self._body(body) or b"{}")

    async def _write_blocks(self, blocks: Blocks, macro: str, *arguments: object) -> None:
        """Write a part that shows these blocks, in a thread if that would hold up others."""
        size = sum(len(words) + offload.BYTES_PER_BLOCK for _, words in blocks)
        await offload.for_size(size, partial(self._write, macro, *arguments))

    def _write(self, macro: str, *arguments: object) -> None:
        self._file.write(str(getattr(self._macros, macro)(*arguments)).encode())


def _types(message: wire.Json) -> list[str]:
    return [block["type"] for block in content_blocks(message)]


async def _readable_message(raw: bytes) -> tuple[object, Blocks]:
    """A message's role and blocks."""

    def read() -> tuple[object, Blocks]:
        message = wire.decode(raw, dict)
        return message.get("role"), _readable_blocks(message)

    return await offload.for_size(len(raw) * _READING_COST, read)


def _readable_blocks(message: wire.Json) -> Blocks:
    return [
        (kind, as_text(block.get("thinking")) if kind in THINKING else _readable(block))
        for kind, block in zip(_types(message), content_blocks(message), strict=True)
    ]


def _readable(block: wire.Json) -> str:
    named = [f"[The file {file_id}]" for _, file_id, _ in file_ids.in_block(block)]
    return "\n".join(filter(None, [text.readable(block), *named]))


def _time(at: int) -> str:
    return f"{clock.shown(at):%Y-%m-%d %H:%M:%S} UTC"


def _json(value: object, indent: int = 2) -> str:
    return msgspec.json.format(wire.encode(value), indent=indent).decode()
