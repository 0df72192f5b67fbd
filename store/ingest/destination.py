"""Where an import writes, and how it tells what is there already."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from store.calls import call_reports
from store.context.lenient import as_text
from store.context.responses.exchange import Reply
from store.db.statements import Query, columns, insert, new, param
from store.db.tables.conversations import Conversation
from store.db.tables.ingest import Imported, ReplyMark
from store.errors import Erased
from store.ingest import lookup, matching
from store.records.callers import Caller
from store.records.change import Change
from store.records.store import Store

_ISSUED_ID_CHARACTERS = 20  # A shorter id comes from a counter or a mock, and may be used again.

_mark = columns(ReplyMark)
_BY_ID = Query(
    sa.select(_mark.conversation).where(
        (_mark.thread == param("response")) | (_mark.thread == param("thread"))
    )
)
# Earlier releases did not index a reply's id. The limit is for stock replies, which are many.
_same_words = (
    sa.select(_mark.conversation, _mark.call, _mark.thread)
    .where(_mark.gist == param("gist"), _mark.prompt == param("prompt"))
    .limit(200)
    .subquery()
    .c
)
_BY_WORDS = Query(
    sa.select(_same_words.conversation, _same_words.call).where(_same_words.thread.is_(None))
)


class ResponseName(NamedTuple):
    """What one response is known by, in every log that has it."""

    id: str
    content: bytes = b""  # Its words, prompt and size, where the id alone proves nothing.


def response_names(
    reply: Reply | None, prompt: bytes | None, other_ids: Iterable[str] = ()
) -> list[ResponseName]:
    """The names of a reply. `prompt` is the message before it."""
    if reply is None:
        return []
    content = matching.reply_key(reply.body.raw).digest
    content += matching.identity(prompt) if prompt else b""
    content += b"%d" % reply.context_tokens
    given = sorted({as_text(reply.values.get("id")), *other_ids} - {""})
    return [ResponseName(each, content * (len(each) < _ISSUED_ID_CHARACTERS)) for each in given]


@dataclass(frozen=True)
class Destination:
    store: Store
    caller: Caller
    user: str = ""  # For records that name none.
    conversation: str = ""
    real: "Destination | None" = None  # In a dry run, the store that this one stands in for.

    async def imported_into(self, *parts: object) -> Conversation | None:
        """The conversation for which `remember` was given these parts."""
        database = self.store.database
        if row := await database.get(Imported, fingerprint=self._fingerprint(parts)):
            return await database.get(Conversation, id=row.conversation)
        return await self.real.imported_into(*parts) if self.real else None

    def remember(self, change: Change, *parts: object) -> None:
        row = new(Imported, conversation=change.id, fingerprint=self._fingerprint(parts))
        change.writes.append(insert(row))

    async def holder_of(
        self, reply: Reply, prompt: bytes | None, user: str, other_ids: Iterable[str] = ()
    ) -> Conversation | None:
        """The conversation that has this response, from an import or from the gateway."""
        names = response_names(reply, prompt, other_ids)
        for name in names:
            found = await self.imported_into("response", name)
            if found and name.content and user and found.user not in ("", user):
                found = await self.imported_into("response", name, user)
            if found:
                return found
        return await (self.real or self)._marked(reply, prompt, user, names)

    async def mark(
        self, change: Change, reply: Reply, prompt: bytes | None, other_ids: Iterable[str] = ()
    ) -> None:
        """Note that this change records the response."""
        for name in response_names(reply, prompt, other_ids):
            is_reused = name.content and await self.imported_into("response", name)
            self.remember(change, "response", name, *([change.row.user] if is_reused else []))

    async def _marked(
        self, reply: Reply, prompt: bytes | None, user: str, names: list[ResponseName]
    ) -> Conversation | None:
        """Find a gateway's response by its id, or by its words where the id has no mark."""
        database, tenant = self.store.database, self.caller.tenant
        for name in (each for each in names if not each.content):
            kinds = ("response", "thread")
            hashes = {kind: lookup.id_hash(self.store, tenant, kind, name.id) for kind in kinds}
            if rows := await database.fetch(_BY_ID, **hashes):
                return await database.get(Conversation, id=rows[0][0])
        if not (names and prompt):
            return None
        key, ids = matching.reply_key(reply.body.raw), {name.id for name in names}
        for owner in {user, ""}:
            finder = lookup.ConversationFinder(self.store, tenant, owner)
            words = finder.hashes(key, matching.identity(prompt))
            rows = await database.fetch(_BY_WORDS, gist=words["gist"], prompt=words["prompt"])
            for conversation, number in rows:
                with suppress(Erased):
                    snapshot = await self.store.read(self.caller, conversation)
                    outcome = (await call_reports.numbered(snapshot, number)).outcome
                    if outcome and as_text(outcome.response().get("id")) in ids:
                        return snapshot.row
        return None

    def _fingerprint(self, parts: tuple[object, ...]) -> bytes:
        return lookup.keyed_hash(self.store, self.caller.tenant, *parts)[:16]
