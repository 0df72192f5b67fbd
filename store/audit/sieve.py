"""Ruling out, many at a time, the conversations that cannot hold a phrase.

It reads all that `scans` and `stored_places` search, a table at a time, and parses next to nothing.
Whatever it cannot judge, damage included, it leaves to them.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlmodel import SQLModel

from store.audit.keywords import Keywords, may_be_split
from store.audit.phrases import Phrase
from store.calls import documents
from store.context import wire
from store.context.blocks import HAS_REMOTE
from store.context.lenient import as_text, objects
from store.context.message import Body
from store.db import Database
from store.db.encryption import intact
from store.db.statements import Query, among, columns, param
from store.db.tables.chat import Reaction
from store.db.tables.conversations import (
    Call,
    Conversation,
    EarlierDetails,
    Pack,
    RunInput,
    RunRow,
    SettingsVersion,
    Span,
)
from store.db.tables.memory import MemoryText
from store.db.tables.pins import PinVersion
from store.db.tables.sessions import AgentSession
from store.errors import Corrupt, InvalidInput
from store.records import packs, shared, spans
from store.records.compression import decompress
from store.records.periods import Period
from store.records.run_state import decode_run
from store.records.shared import SharedReader

Rows = Sequence[Sequence[Any]]

_PACKS_AT_ONCE = 64
_ROWS_AT_ONCE = 1024
_KEPT_BYTES = 8 << 20
_AFTER_FRAME = b',"messages":['  # In a stored recipe, what follows the request's settings.
_ALWAYS_SEARCHED = Query(
    sa.union(
        *(
            sa.select(columns(model).conversation).where(among(columns(model).conversation, "ids"))
            for model in (RunInput, MemoryText, AgentSession)
        )
    )
)


class Sieve:
    def __init__(self, database: Database, phrase: Phrase, period: Period) -> None:
        self._database = database
        self._phrase = phrase
        self._keywords = Keywords(phrase)
        self._period = period
        self._suspects: set[int] = set()
        self._roles: defaultdict[int, dict[int, str]] = defaultdict(dict)  # Then by body.
        self._settings: dict[bytes, bool] = {}  # Conversations and calls mostly repeat them.
        self._kept_bytes = 0

    async def ruled_out(self, rows: Sequence[Conversation]) -> dict[int, int]:
        """The conversations without the phrase, each with its number of messages in the period."""
        ids = [row.id for row in rows]
        # Waiting input comes first, since it may move into the transcript meanwhile.
        self._suspects = {each for (each,) in await self._database.fetch(_ALWAYS_SEARCHED, ids=ids)}
        self._roles.clear()
        for row in rows:
            self._sift(row.id, _details, row.title, row.name, row.labels)
        for sift in (self._sift_details, self._sift_settings, self._sift_messages):
            await sift(ids)
        await self._sift_data([row.id for row in rows if row.pin_versions], PinVersion, "version")
        await self._sift_data([row.id for row in rows if row.reactions], Reaction, "number")
        await self._sift_runs([row.id for row in rows if row.runs])
        await self._sift_calls([row.id for row in rows if row.calls])
        counts = await self._sift_neighbours(ids)
        return {each: counts[each] for each in ids if each not in self._suspects}

    def _sift(self, conversation: int, read: Callable[..., bytes], *stored: Any) -> None:
        with self._unless_damaged(conversation):
            if self._keywords.may_be_in(read(*stored)):
                self._suspects.add(conversation)

    async def _sift_details(self, ids: list[int]) -> None:
        async for rows in self._pages(ids, EarlierDetails, "event", "data"):
            for conversation, _, data in rows:
                self._sift(conversation, decompress, data)

    async def _sift_data(self, ids: list[int], model: type[SQLModel], key: str) -> None:
        async for rows in self._pages(ids, model, key, "data"):
            for conversation, _, data in rows:
                self._sift(conversation, intact, data)

    async def _sift_runs(self, ids: list[int]) -> None:
        async for rows in self._pages(ids, RunRow, "number", "state"):
            for conversation, _, state in rows:
                self._sift(conversation, _run_texts, state)

    async def _sift_settings(self, ids: list[int]) -> None:
        async for rows in self._pages(ids, SettingsVersion, "version", "data", "options"):
            for conversation, _, data, options in rows:
                self._sift(conversation, intact, options)
                with self._unless_damaged(conversation):
                    await self._sift_prompt(conversation, decompress(data), bytes)

    async def _sift_prompt(
        self, conversation: int, stored: bytes, read: Callable[[bytes], bytes]
    ) -> None:
        if (may_hold := self._settings.get(stored)) is None:
            raw = read(await SharedReader(self._database, conversation).expand(stored))
            may_hold = await asyncio.to_thread(self._may_be_in_settings, raw)
            self._kept_bytes += len(stored)
            if self._kept_bytes > _KEPT_BYTES:
                self._settings, self._kept_bytes = {}, 0
            self._settings[stored] = may_hold
        if may_hold:
            self._suspects.add(conversation)

    def _may_be_in_settings(self, raw: bytes) -> bool:
        if self._keywords.may_be_in(raw):
            return True
        system = objects(wire.decode(raw, dict).get("system"))
        return bool(self._phrase.in_blocks([b for b in system if as_text(b.get("type"))]))

    async def _sift_messages(self, ids: list[int]) -> None:
        async for rows in self._pages(ids, Pack, "last", "first", "data", limit=_PACKS_AT_ONCE):
            with_attachments = await asyncio.to_thread(self._sift_packs, rows)
            for conversation, body in with_attachments:
                with self._unless_damaged(conversation):
                    whole = await packs.expand(SharedReader(self._database, conversation), [body])
                    if await asyncio.to_thread(self._may_hold, *whole):
                        self._suspects.add(conversation)

    def _sift_packs(self, rows: Rows) -> list[tuple[int, Body]]:
        """Sift their bodies, and give those whose shared values have to be read first."""
        left = []
        for conversation, _, first, data in rows:
            if conversation in self._suspects:
                continue
            with self._unless_damaged(conversation):
                roles = self._roles[conversation]
                for number, body in enumerate(packs.decode_bodies(data), first):
                    roles[number] = body.facts.role
                    if shared.PLAIN in body.raw:
                        left.append((conversation, body))
                    elif self._may_hold(body):
                        self._suspects.add(conversation)
                        break
        return left

    def _may_hold(self, body: Body) -> bool:
        for block in body.facts.blocks:
            if block.flags & HAS_REMOTE:  # Its text may be in a file.
                return True
        if self._keywords.may_be_in(body.raw) or may_be_split(body):
            return self._phrase.in_message(body.raw) is not None
        return False

    async def _sift_calls(self, ids: list[int]) -> None:
        known: dict[tuple[int, int], tuple[bytes | None, bytes | None]] = {}
        async for rows in self._pages(ids, Call, "number", "request", "outcome", limit=256):
            for conversation, number, request, outcome in rows:
                if conversation in self._suspects:
                    continue
                with self._unless_damaged(conversation):
                    base = conversation, documents.base(number)
                    earlier = known.get(base, (None, None))
                    known = {key: each for key, each in known.items() if key <= base}
                    known = known if number > 1 else {}
                    recipe = documents.expand(request or b"", earlier[0])
                    ending = outcome and documents.expand(outcome, earlier[1])
                    known[conversation, number] = recipe, ending
                    await self._sift_call(conversation, recipe, ending or b"")

    async def _sift_call(self, conversation: int, recipe: bytes, outcome: bytes) -> None:
        frame, _, rest = recipe.partition(_AFTER_FRAME)
        await self._sift_prompt(conversation, frame, _request_settings)
        if shared.has_placeholders(rest := rest + outcome):
            rest = await SharedReader(self._database, conversation).expand(rest)
        if b'"inherited":' in rest or self._keywords.may_be_in(rest):
            self._suspects.add(conversation)

    async def _sift_neighbours(self, ids: list[int]) -> Counter[int]:
        """Count messages. A phrase can run from one into the next if they have the same role."""
        counts: Counter[int] = Counter()
        roles: defaultdict[int, dict[int, str]] = defaultdict(dict)  # Then by message.
        names = ("first", "parent", "body", "note", "created_at", "logged_at")
        async for rows in self._pages(ids, Span, "last", *names):
            for conversation, last, first, parent, body, note, created_at, logged_at in rows:
                try:
                    known, of_bodies = roles[conversation], self._roles[conversation]
                    own = [of_bodies[n] for n in spans.bodies(body, last - first + 1, note)]
                    known.update(enumerate(own, first))
                    if any(map(str.__eq__, own, [known[parent] if parent else "", *own])):
                        self._suspects.add(conversation)
                except (KeyError, msgspec.DecodeError):
                    self._suspects.add(conversation)
                if self._period.overlaps(created_at) or (
                    logged_at and self._period.overlaps(logged_at)
                ):
                    counts[conversation] += last - first + 1
        return counts

    async def _pages(
        self, ids: list[int], model: type[SQLModel], *names: str, limit: int = _ROWS_AT_ONCE
    ) -> AsyncIterator[Rows]:
        """Rows of the conversations not yet suspected: the id, then these columns, a key first."""
        within, following = _queries(model, names, limit)
        left = sorted(ids)
        while left := [each for each in left if each not in self._suspects]:
            yield (rows := await self._database.fetch(following, ids=left))
            if len(rows) < limit:
                return
            conversation, left = rows[-1][0], [each for each in left if each > rows[-1][0]]
            while len(rows) == limit and conversation not in self._suspects:
                after = rows[-1][1]
                yield (rows := await self._database.fetch(within, id=conversation, after=after))

    @contextmanager
    def _unless_damaged(self, conversation: int) -> Iterator[None]:
        try:
            yield
        except (Corrupt, InvalidInput, msgspec.DecodeError):
            self._suspects.add(conversation)


@cache
def _queries(model: type[SQLModel], names: tuple[str, ...], limit: int) -> tuple[Query, Query]:
    row = columns(model)
    key = row[names[0]]
    chosen = sa.select(row.conversation, *(row[name] for name in names))
    chosen = chosen.order_by(row.conversation, key).limit(limit)
    return (
        Query(chosen.where(row.conversation == param("id"), key > param("after"))),
        Query(chosen.where(among(row.conversation, "ids"))),
    )


def _details(title: str, name: str, labels: bytes) -> bytes:
    return wire.encode([intact(title), intact(name)]) + intact(labels)


def _run_texts(state: bytes) -> bytes:
    run = decode_run(state)
    texts = [run.summarising and run.summarising.instructions, run.error and run.error.message]
    return wire.encode([each for each in texts if each])


def _request_settings(frame: bytes) -> bytes:
    """A request without its messages, from the start of its recipe."""
    parts = wire.decode(frame + b"}", dict)
    return f"{parts.get('before')}{parts.get('after')}".encode()
