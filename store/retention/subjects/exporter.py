"""Writing a person's export, a conversation at a time, while it is being downloaded."""

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime
from functools import cache
from importlib import resources
from typing import IO, Any

import jinja2
import msgspec
import sqlalchemy as sa

from store.access import access_log
from store.context import ranges, wire
from store.conversations import reactions, transcript
from store.db.encryption import intact
from store.db.statements import Query, columns
from store.db.tables.conversations import Conversation, RunInput, RunRow
from store.db.tables.files import FileRow
from store.errors import Erased, NotFound
from store.files import content as file_content
from store.files import files
from store.memory import memory
from store.memory.memory import FolderKey
from store.records import clock, ids, packs, spans
from store.records.callers import Caller
from store.records.snapshot import Snapshot
from store.records.store import Store
from store.records.temporary_files import encrypted_file
from store.retention import unknown_users
from store.retention.subjects import records
from store.retention.subjects.archive import ZipStream
from store.retention.subjects.records import (
    ExportIndex,
    OwnAttachment,
    OwnConversation,
    OwnMemory,
    OwnMessage,
)

LOGGED_AS = "export_user"

_BATCH = 32  # Messages in memory at once.
_READ_BYTES = 1 << 20


async def export(store: Store, caller: Caller, user: str) -> AsyncIterator[bytes]:
    """Log an export of one person's data, and give the bytes of its zip file as they are made."""
    if await unknown_users.unknown(store.database, caller.tenant, [user]):
        raise NotFound(unknown_users.NOTHING)
    row = columns(Conversation)
    theirs = sa.select(row.id).where(access_log.of_user(Conversation, caller.tenant, user))
    found = [each for (each,) in await store.database.fetch(Query(theirs.order_by(row.created_at)))]
    await access_log.record(store, caller, LOGGED_AS, {}, user=user, disclosed=found)
    return (part async for part in _Exporter(store, caller, user).write(found) if part)


class _Exporter:
    def __init__(self, store: Store, caller: Caller, user: str) -> None:
        self._store = store
        self._database = store.database
        self._caller = caller
        self._zip = ZipStream()
        self._filter = records.ContentFilter()
        self._exported: set[int] = set()
        self._contents = ExportIndex(user, clock.shown(clock.now()))
        self._memory: list[OwnMemory] = []
        self._uploads: dict[int, OwnAttachment] = {}  # By the file's key.
        self._attachments = 0

    async def write(self, conversations: list[int]) -> AsyncIterator[bytes]:
        contents, tenant = self._contents, self._caller.tenant
        await self._read_memory(FolderKey(tenant, user=contents.user))
        for conversation in conversations:
            try:
                snapshot = await self._store.read(self._caller, conversation)
            except Erased:
                continue
            async for part in self._conversation(snapshot):
                yield part
            await self._read_memory(FolderKey(tenant, conversation=conversation))
        for row in await files.of_user(self._database, tenant, contents.user):
            async for part in self._upload(row):
                yield part
        contents.uploads, contents.memory_files = list(self._uploads.values()), len(self._memory)
        for name, make in {
            "memory.json": lambda: _json(self._memory),
            "memory.html": lambda: _page("memory", self._memory),
            "index.json": lambda: _json(contents),
            "index.html": lambda: _page("index", contents),
        }.items():
            async for part in self._zip.add(name, await asyncio.to_thread(make)):
                yield part
        yield await self._zip.end()

    async def _conversation(self, snapshot: Snapshot) -> AsyncIterator[bytes]:
        row = snapshot.row
        about = OwnConversation(
            id=snapshot.public_id,
            title=intact(row.title) or None,
            parent_id=ids.conversation_id(row.parent) if row.parent else None,
            hidden=row.hidden_at is not None,
            created_at=clock.shown(row.created_at),
            updated_at=clock.shown(row.updated_at),
        )
        self._contents.conversations.append(about)
        # A zip takes one file at a time, so these two wait while the attachments go.
        with encrypted_file() as page, encrypted_file() as data:
            page.write(_page("conversation", about))
            data.write(wire.encode(about)[:-1] + b',"messages":[')
            separator = b"\n"
            async for batch in self._messages(snapshot):
                for each in (part for message in batch for part in message.content):
                    if isinstance(each, OwnAttachment):
                        async for part in self._attach(each):
                            yield part
                if batch:
                    await asyncio.to_thread(_append, batch, page, data, separator)
                    separator = b",\n"
            data.write(b"\n]}\n")
            for ending, file in (("html", page), ("json", data)):
                async for part in self._zip.add(f"conversations/{about.id}.{ending}", _read(file)):
                    yield part

    async def _messages(self, snapshot: Snapshot) -> AsyncIterator[list[OwnMessage]]:
        """Every branch in the order of writing, then input that never joined the transcript."""
        current = set(ranges.expand(await transcript.path(snapshot, snapshot.row.head)))
        shown_as: dict[int, str | None] = {}  # Each message's id, or that of the last one shown.
        rated = await reactions.feedback(snapshot)
        row = snapshot.row
        self._exported.add(row.id)
        only_here = 0 if row.forked_from in self._exported else row.forked_at

        def own(nodes: list[spans.Node], raws: list[tuple[str, bytes]]) -> list[OwnMessage]:
            batch = []
            for node, (role, raw) in zip(nodes, raws, strict=True):
                follows = shown_as[node.number] = shown_as.get(node.parent)
                origin, is_only_copy = node.span.origin, node.number <= only_here
                if content := self._filter.content(raw, role, origin, node.unsaid, is_only_copy):
                    name = shown_as[node.number] = snapshot.message_id(node.number)
                    at = clock.shown(spans.said_at(node.span))
                    batch.append(OwnMessage(name, follows, role, "current", at, content))
                    if given := rated.get(name):
                        batch[-1].feedback = records.OwnFeedback(given.rating, given.comment)
                    if node.number not in current:
                        batch[-1].status = "earlier_version"
            return batch

        for low in range(1, row.messages + 1, _BATCH):
            high = min(low + _BATCH - 1, row.messages)
            found = await spans.overlapping(self._database, snapshot.id, low, high)
            # A fork has only the numbers of the path that it copied.
            nodes = [node for n in range(low, high + 1) if (node := spans.node(found, n))]
            messages = await snapshot.messages(nodes, keep=False)
            yield await asyncio.to_thread(own, nodes, [(m.facts.role, m.raw) for m in messages])
        for waiting in await self._database.find(RunInput, conversation=snapshot.id):
            run = await self._database.get(RunRow, conversation=snapshot.id, number=waiting.run)
            at = clock.shown(run.created_at if run else row.updated_at)
            for body in await packs.waiting_input(self._database, waiting):
                if content := self._filter.content(body.raw, body.facts.role, "caller"):
                    yield [OwnMessage(None, None, body.facts.role, "not_delivered", at, content)]
        # Rows that an erasure has deleted would otherwise be missed in silence.
        await self._store.read(self._caller, snapshot.id)

    async def _attach(self, attachment: OwnAttachment) -> AsyncIterator[bytes]:
        if attachment.data:
            attachment.file = self._next_name(attachment)
            data, attachment.data = attachment.data, b""
            async for part in self._zip.add(attachment.file, data):
                yield part
        elif file_id := attachment.file_id:
            row = (await files.find(self._database, self._caller.tenant, [file_id])).get(file_id)
            if row and row.user in ("", self._contents.user):
                async for part in self._upload(row):
                    yield part
                if stored := self._uploads.get(row.key_id):
                    attachment.name = attachment.name or stored.name
                    attachment.media_type, attachment.file = stored.media_type, stored.file

    async def _upload(self, row: FileRow) -> AsyncIterator[bytes]:
        known = files.report(row)
        if row.key_id in self._uploads or known.content == "erased":
            return
        upload = OwnAttachment(known.filename or "", known.mime_type or "", file_id=row.file_id)
        self._uploads[row.key_id] = upload
        if known.content == "on_record":
            upload.file = self._next_name(upload)
            async for part in self._zip.add(upload.file, file_content.read(self._database, row)):
                yield part

    async def _read_memory(self, key: FolderKey) -> None:
        owner = ids.conversation_id(key.conversation) if key.conversation else None
        self._memory += [
            OwnMemory(file.path, file.text, owner, clock.shown(file.row.created_at))
            for file in await memory.current(self._database, key)
        ]

    def _next_name(self, attachment: OwnAttachment) -> str:
        self._attachments += 1
        return records.file_name(self._attachments, attachment.name, attachment.media_type)


def _append(batch: list[OwnMessage], page: IO[bytes], data: IO[bytes], separator: bytes) -> None:
    page.write(_page("messages", batch))
    data.write(separator + b",\n".join(map(wire.encode, batch)))


async def _read(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while part := await asyncio.to_thread(file.read, _READ_BYTES):
        yield part


def _json(value: object) -> bytes:
    return msgspec.json.format(wire.encode(value), indent=2) + b"\n"


def _page(macro: str, value: object) -> bytes:
    return str(getattr(_macros(), macro)(value)).encode(errors="replace")


def _time(at: datetime) -> str:
    return f"{at.day} {at:%B %Y, %H:%M} UTC"


@cache
def _macros() -> Any:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["time"] = _time
    source = resources.files(__package__).joinpath("pages.html").read_text("utf-8")
    return environment.from_string(source).module
