"""Which conversation a request belongs to: the one it names, or the one whose reply it repeats.

A reply counts only within one tenant and user, and only if one conversation alone has it.
"""

import hmac
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from store.context import wire
from store.context.lenient import as_text
from store.context.requests.request import Request
from store.context.responses.exchange import Reply
from store.context.wire import Json
from store.db.statements import Query, columns, insert, new, param
from store.db.tables.conversations import Conversation
from store.db.tables.ingest import ReplyMark
from store.ingest import matching
from store.ingest.incoming import Incoming
from store.ingest.matching import ReplyKey
from store.records import clock
from store.records.change import Change
from store.records.resources import Resources

_NEWEST_REPLIES = 8
_OPENING_MESSAGES = 4
_ACTIVE_SECONDS = 600
_TOOL_USE_ID = re.compile(rb"toolu_[A-Za-z0-9_]{8,}")

_mark, _conversation = columns(ReplyMark), columns(Conversation)
_marks = sa.select(_mark.conversation, _mark.call).limit(2)
_by_gist = _marks.where(_mark.gist == param("gist"))
_by_pair = _by_gist.where(_mark.prompt == param("prompt"))
_elsewhere = _mark.conversation != param("conversation")
_here = _mark.conversation == param("conversation")
_by_thread = _marks.where(_mark.thread == param("thread"))
_BY_THREAD = Query(_by_thread)
_BY_THREAD_OF_USER = Query(
    _by_thread.where(
        _conversation.id == _mark.conversation, _conversation.user_hash == param("user")
    )
)
_UNANSWERED = Query(
    _by_gist.where(_conversation.id == _mark.conversation)
    .where(_conversation.calls - _conversation.side_calls == _mark.call)
    .where(_conversation.hidden_at.is_(None))
    .order_by(_conversation.updated_at.desc())
)
_LATEST = Query(
    sa.select(_conversation.id)
    .where(_conversation.tenant == param("tenant"), _conversation.user_hash == param("user"))
    .where(sa.text("user_hash <> '' AND calls > 1"), _conversation.updated_at > param("since"))
    .order_by(_conversation.updated_at.desc())
    .limit(1)
)
_NAMED = Query(
    sa.select(_conversation.id).where(
        _conversation.tenant == param("tenant"),
        _conversation.user_hash == param("user"),
        _conversation.name_hash == param("name"),
        sa.text("name_hash <> ''"),
    )
)


class _Lookup(NamedTuple):
    anywhere: Query
    elsewhere: Query
    newest_here: Query


_BY_SIGNED_PAIR, _BY_PAIR, _BY_GIST = (
    _Lookup(
        Query(marks),
        Query(marks.where(_elsewhere)),
        Query(marks.where(_here).order_by(_mark.call.desc())),
    )
    for marks in (_by_pair.where(_mark.signature == param("signature")), _by_pair, _by_gist)
)


class Anchor(NamedTuple):
    """A recorded reply that a request repeats, or that its thread continues."""

    conversation: int
    call: int
    position: int = 0  # In the request.


class ConversationFinder(msgspec.Struct, frozen=True):
    store: Resources
    tenant: int
    user: str

    async def named(self, name: str) -> int | None:
        params = {"tenant": self.tenant, "user": self.user, "name": name}
        rows = await self.store.database.fetch(_NAMED, **params)
        return rows[0][0] if rows else None

    async def thread(self, response_id: str) -> Anchor | None:
        """The call that a thread continues. A continuation need not repeat who its user is."""
        thread = id_hash(self.store, self.tenant, "thread", response_id)
        query = _BY_THREAD_OF_USER if self.user else _BY_THREAD
        rows = await self.store.database.fetch(query, thread=thread, user=self.user)
        return Anchor(*rows[0]) if len(rows) == 1 else None

    async def anchor(self, incoming: Incoming, within: int = 0) -> Anchor | None:
        """The newest reply in a request that only one conversation has, or that `within` has."""
        for position in _replies(incoming):
            incoming.facts(position)
            key = matching.reply_key(incoming.raws[position])
            hashes = self.hashes(key, incoming.identity(position - 1) if position else b"")
            lookup = _BY_SIGNED_PAIR if key.signature else _BY_PAIR
            found = await self._matches(lookup, hashes, within)
            # Some clients change a prompt once it is answered, say to drop retrieved passages.
            if not found and (key.is_distinctive or within):
                found = await self._matches(_BY_GIST, hashes, within)
            if len(found) == 1:
                return Anchor(*found[0], position)
        return None

    async def closing_words(self, incoming: Incoming) -> Anchor | None:
        """The one reply that says what the request's newest ends with, after whatever prompt."""
        position = newest_reply(incoming)
        for key in matching.closing_keys(incoming.raws[position]):
            if len(found := await self._matches(_BY_GIST, self.hashes(key, b""), 0)) == 1:
                return Anchor(*found[0], position)
        return None

    async def latest(self) -> Anchor | None:
        """The conversation that the user is in the middle of, if any."""
        since = clock.after(-_ACTIVE_SECONDS, clock.now())
        params = {"tenant": self.tenant, "user": self.user, "since": since}
        rows = await self.store.database.fetch(_LATEST, **params)
        return Anchor(rows[0][0], 0, -1) if rows else None

    async def quoted(self, incoming: Incoming) -> Anchor | None:
        """The call whose tool call the request's last prompt names, as a summariser's does."""
        for name in _TOOL_USE_ID.findall(incoming.raws[-1])[: -_NEWEST_REPLIES - 1 : -1]:
            hashes = self.hashes(matching.call_key(name.decode()), b"")
            if len(found := await self._matches(_BY_GIST, hashes, 0)) == 1:
                return Anchor(*found[0], -1)
        return None

    async def unanswered(self, incoming: Incoming) -> Anchor | None:
        """A conversation whose last call was this same request, and got no reply."""
        incoming.facts(len(incoming.raws) - 1)
        key = _request_key(incoming.settings, incoming.raws)
        rows = await self.store.database.fetch(_UNANSWERED, gist=self.hashes(key, b"")["gist"])
        return Anchor(rows[0][0], rows[0][1], -1) if rows else None

    def hashes(self, key: ReplyKey, prompt: bytes) -> dict[str, int]:
        parts = {"gist": key.digest, "prompt": prompt, "signature": key.signature}
        return {
            name: _number(keyed_hash(self.store, self.tenant, name, self.user, part)) if part else 0
            for name, part in parts.items()
        }

    async def _matches(
        self, lookup: _Lookup, hashes: dict[str, int], within: int
    ) -> list[tuple[int, int]]:
        """A conversation and call for each conversation that has the reply, up to a few."""
        fetch = self.store.database.fetch
        if within:
            rows = (await fetch(lookup.newest_here, conversation=within, **hashes))[:1]
        else:
            rows = await fetch(lookup.anywhere, **hashes)
            if len(rows) > 1 and rows[0][0] == rows[1][0]:
                others = await fetch(lookup.elsewhere, conversation=rows[0][0], **hashes)
                if not others:
                    return await self._matches(lookup, hashes, rows[0][0])
        return [(row[0], row[1]) for row in rows]


def mark_reply(
    change: Change, call: int, reply: bytes, prompt: bytes, response: Json, *, is_held: bool
) -> None:
    """Index a reply for later lookups. `is_held` says that its id names a thread."""
    store, tenant = change.store, change.row.tenant
    finder = ConversationFinder(store, tenant, change.row.user)
    hashes = finder.hashes(matching.reply_key(reply), prompt)
    thread = id_hash(
        store, tenant, "thread" if is_held else "response", as_text(response.get("id"))
    )
    row = new(ReplyMark, conversation=change.id, call=call, thread=thread, **hashes)
    change.writes.append(insert(row))


def mark_unanswered(change: Change, call: int, request: Request | None, part: Reply | None) -> None:
    """Index a call without a whole reply: its request for a retry, and its id for an import."""
    response_id = as_text(part.values.get("id")) if part else ""
    if request or response_id:
        key = _request_key(request.settings, request.raws) if request else ReplyKey(b"", False)
        _mark_as(change, call, key, b"", response_id)


def mark_shared(change: Change, incoming: Incoming, position: int) -> None:
    """Note that a new conversation has this tool call too, so that its id identifies neither."""
    if position < 0 or not any(block.tool_use_id for block in incoming.facts(position).blocks):
        return
    prompt = incoming.identity(position - 1) if position else b""
    _mark_as(change, 0, matching.reply_key(incoming.raws[position]), prompt)


def _mark_as(
    change: Change, call: int, key: ReplyKey, prompt: bytes, response_id: str = ""
) -> None:
    store, tenant = change.store, change.row.tenant
    hashes = ConversationFinder(store, tenant, change.row.user).hashes(key, prompt)
    thread = id_hash(store, tenant, "response", response_id) if response_id else None
    row = new(ReplyMark, conversation=change.id, call=call, thread=thread, **hashes)
    change.writes.append(insert(row))


def _request_key(settings: Json, raws: Sequence[bytes]) -> ReplyKey:
    # Two people may ask the same thing, each with a system prompt that tells who they are.
    parts = ["unanswered", settings.get("system"), len(raws), matching.identity(raws[-1])]
    return ReplyKey(wire.encode(parts), True)


def keyed_hash(store: Resources, tenant: int, *parts: object) -> bytes:
    """An HMAC, which says nothing of its content to anyone without the data keys."""
    key = store.database.encryption.match_key
    return hmac.digest(key, b"match\n" + wire.encode([tenant, *parts]), "sha256")


def newest_reply(incoming: Incoming) -> int:
    """The position of the request's last assistant message, or -1."""
    return next(_replies(incoming), -1)


def _replies(incoming: Incoming) -> Iterator[int]:
    """Positions of the newest replies, then of the first, where similar chats most often differ."""
    count = len(incoming.raws)
    position = 0
    for position in islice(filter(incoming.is_reply, reversed(range(count))), _NEWEST_REPLIES):
        yield position
    yield from filter(incoming.is_reply, reversed(range(min(position, _OPENING_MESSAGES))))


def id_hash(store: Resources, tenant: int, kind: str, response_id: str) -> int:
    """What a reply's mark holds of its id. The kind is `thread` if it names one, or `response`."""
    return _number(keyed_hash(store, tenant, kind, response_id))


def _number(digest: bytes) -> int:
    return int.from_bytes(digest[:8], signed=True)
