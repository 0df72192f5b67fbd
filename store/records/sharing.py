"""Taking the long texts out of what is about to be stored, and committing them as shared values.

A value is only ever bytes that its referrer has in full. One conversation's prompt is never stored
as a difference from another's, which would keep the other's words past its erasure.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from weakref import WeakValueDictionary

import msgspec
import sqlalchemy as sa

from store.context import wire
from store.context.message import Body
from store.context.requests.recipe import Recipe
from store.db import Database, Stale, encryption
from store.db.statements import Query, Write, columns, insert, insert_missing, new, param
from store.db.tables.shared import SharedReference, SharedValue
from store.records import ids, offload, shared
from store.records.compression import compress
from store.records.shared import SharedText

MIN_PROMPT_BYTES = 1 << 10  # A value and its key take some 300 bytes, and a reference 100.
MIN_ATTACHMENT_BYTES = 32 << 10  # A shorter text gains more by being compressed with its pack.

_STEP = 64
_FRAME = b'{"before":"%b","after":"%b"'
_CONTROLS = bytes(set(range(32)) - set(b"\n\r\t"))  # In no JSON, but perhaps in a bad request.
_STRING_START = re.compile(rb'"(?:data|text|content)"\s*:\s*"')
_STRING_REST = re.compile(rb'[^"\\]*+(?:\\.[^"\\]*+)*+')
_value = columns(SharedValue)
_EXISTS = Query(sa.select(_value.key_id).where(_value.digest == param("digest")))


class RecentPrompts:
    """Finds a tenant's recent prompts by how they start or end.

    It holds none itself. Each lasts only while a cached conversation refers to it.
    """

    def __init__(self) -> None:
        self._texts: WeakValueDictionary[int, SharedText] = WeakValueDictionary()

    def add(self, tenant: int, text: SharedText) -> None:
        for key in _ends(tenant, text.data):
            self._texts[key] = text

    def like(self, tenant: int, data: bytes) -> list[SharedText | None]:
        """One that starts as `data` does, and one that ends as it does."""
        return [self._texts.get(key) for key in _ends(tenant, data)]


def _ends(tenant: int, data: bytes) -> tuple[int, int]:
    return hash((tenant, 0, data[:_STEP])), hash((tenant, 1, data[-_STEP:]))


class SharedWriter:
    """The values of one commit by one owner. `held` are some that it already has references to."""

    def __init__(
        self,
        database: Database,
        recent: RecentPrompts,
        tenant: int,
        owner: int,
        held: Mapping[bytes, SharedText] | None = None,
    ) -> None:
        self.prompts: dict[bytes, SharedText] = {}
        self._attachments: dict[bytes, SharedText] = {}
        self._database = database
        self._recent = recent
        self._tenant = tenant
        self._owner = owner
        self._held = dict(held or {})

    def settings(self, raw: bytes) -> bytes:
        """Settings with placeholders for their prompt, tools and any other long field."""
        return self._without_prompts(raw, _prompts(raw))

    def frame(self, recipe: Recipe) -> bytes:
        """What to store of a recipe's JSON up to the end of `after`.

        The request is shared as it was sent, so that it has the same values as the settings.
        """
        parts = recipe.before.encode(), recipe.after.encode()
        whole = b"".join(parts)
        if len(whole.translate(None, _CONTROLS)) < len(whole) or not (texts := _prompts(whole)):
            return wire.encode({"before": recipe.before, "after": recipe.after})[:-1]
        stored = (shared.escape(self._without_prompts(part, texts)) for part in parts)
        return _FRAME % tuple(stored)

    def body(self, body: Body) -> Body:
        """A message with placeholders for its attachments and other very long texts."""
        parts, done = [], 0
        for start, end in _long_strings(body.raw, MIN_ATTACHMENT_BYTES):
            parts += [body.raw[done:start], self.attachment(body.raw[start:end])]
            done = end
        return Body(b"".join([*parts, body.raw[done:]]), body.facts) if parts else body

    def attachment(self, data: bytes) -> bytes:
        """The placeholder for any bytes, which `commit` then stores."""
        text = self._text(data)
        self._attachments[text.digest] = text
        return text.placeholder

    async def commit(self, writes: Sequence[Write], guard: Write | None = None) -> None:
        """Commit a batch with the references that it needs, and any values that are new.

        If somebody else stores or deletes one of those values first, it is tried again.
        """
        used = sorted((self.prompts | self._attachments).items())
        texts = [text for digest, text in used if digest not in self._held]
        references = [
            insert_missing(new(SharedReference, owner=self._owner, digest=text.digest))
            for text in texts
        ]
        missing = await self._missing(text for text in texts if not text.is_stored)
        for tries in count(1):
            values = [write for text in missing for write in await _value_writes(text)]
            try:
                await self._database.commit([*values, *references, *writes], guard)
                break
            except Stale:
                assumed, missing = missing, await self._missing(texts)
                # It may also have been deleted and stored again, which looks like no change.
                if not texts or (missing == assumed and tries > 2):
                    raise
        for text in self.prompts.values():
            text.is_stored = True
            self._recent.add(self._tenant, text)

    async def _missing(self, texts: Iterable[SharedText]) -> list[SharedText]:
        return [t for t in texts if not await self._database.fetch(_EXISTS, digest=t.digest)]

    def _text(self, data: bytes) -> SharedText:
        digest = self._database.encryption.hash(b"shared %d\n%b" % (self._tenant, data))
        digest = digest[: shared.DIGEST_BYTES]
        return self._held.get(digest) or SharedText(digest, data)

    def _without_prompts(self, data: bytes, texts: list[bytes]) -> bytes:
        for text in texts:
            if (start := _find(data, text)) >= 0:
                data = b"".join((data[:start], self._prompt(text), data[start + len(text) :]))
        return data

    def _prompt(self, data: bytes) -> bytes:
        """What stands for a prompt. If it differs little from a recent one, that little stays."""
        head, tail = (each and each.data for each in self._like(data))
        start = _shared_length(data, head, from_end=False) if head else 0
        end = _shared_length(data[start:], tail, from_end=True) if tail else 0
        if len(data) - start - end > max(MIN_PROMPT_BYTES, len(data) // 8):
            start, end = len(data), 0
        cut = len(data) - end
        return b"".join(map(self._part, (data[:start], data[start:cut], data[cut:])))

    def _part(self, data: bytes) -> bytes:
        if len(data) < MIN_PROMPT_BYTES:
            return data
        same = (each for each in self._like(data) if each and each.data == data)
        text = next(same, None) or self._text(data)
        return self.prompts.setdefault(text.digest, text).placeholder

    def _like(self, data: bytes) -> list[SharedText | None]:
        """The texts that start and end as `data` does: the owner's own before the tenant's."""
        head, tail = self._recent.like(self._tenant, data)
        for text in (self._held | self.prompts).values():
            head = text if text.data[:_STEP] == data[:_STEP] else head
            tail = text if text.data[-_STEP:] == data[-_STEP:] else tail
        return [head, tail]


def stored_recipe(frame: bytes, recipe: Recipe) -> bytes:
    """A recipe's JSON with `frame` for its start."""
    rest = wire.encode(msgspec.structs.replace(recipe, before="", after=""))
    return frame + rest.removeprefix(_FRAME % (b"", b""))


async def _value_writes(text: SharedText) -> list[Write]:
    data = await offload.for_size(len(text.data), lambda: compress(text.data))
    row = new(SharedValue, digest=text.digest, key_id=ids.random_id(), data=data)
    return [encryption.new_key(row.key_id), insert(row)]


def _prompts(settings: bytes) -> list[bytes]:
    """The texts to share: each long field, but of `system` each long block by itself."""
    found: list[bytes] = []
    if len(settings) < MIN_PROMPT_BYTES:
        return found
    with suppress(msgspec.DecodeError, RecursionError):  # The gateway records bad requests too.
        for name, raw in wire.fields(settings).items():
            value = bytes(raw)
            spans = _long_strings(value, MIN_PROMPT_BYTES) if name == "system" else ()
            blocks = [value[start:end] for start, end in spans]
            if 2 * sum(map(len, blocks)) > len(value):
                found += blocks
            else:
                found.append(value[1:-1])  # Without its quotes, it is the same text as in a block.
    return [text for text in found if len(text) >= MIN_PROMPT_BYTES]


def _long_strings(data: bytes, least: int) -> Iterator[tuple[int, int]]:
    """Where the long texts and attachments in some JSON start and end."""
    end = 0
    while len(data) - end >= least and (found := _STRING_START.search(data, end)):
        start = found.end()
        end = data.find(b'"', start)
        if data[end - 1 : end] == b"\\" and (rest := _STRING_REST.match(data, start)):
            end = rest.end()
        if end < 0:
            return
        if end - start >= least:
            yield start, end


def _find(data: bytes, text: bytes) -> int:
    """Like `data.find(text)`, which is slow to prepare for a long text."""
    start = data.find(text[:_STEP])
    return start if start < 0 or data.startswith(text, start) else data.find(text, start)


def _shared_length(data: bytes, other: bytes, *, from_end: bool) -> int:
    """How much of one end of `data` is also that end of `other`.

    Unless that is all of `other`, it stops a little short, so that the cut stays where it is when
    more digits of a timestamp change. Too little to share counts as nothing.
    """
    matches, view = data.endswith if from_end else data.startswith, memoryview(other)
    if matches(other):
        return len(other)
    low, high = 0, len(other) // _STEP
    while low < high:
        middle = (low + high + 1) // 2
        size = middle * _STEP
        if matches(view[-size:] if from_end else view[:size]):
            low = middle
        else:
            high = middle - 1
    size = (low - 1) * _STEP
    return size if size >= MIN_PROMPT_BYTES else 0
