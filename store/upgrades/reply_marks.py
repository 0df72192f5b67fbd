"""Indexing each reply that calls tools by its last call's id, in place of all ids and inputs."""

import logging

from store.db.statements import changed, columns, update
from store.db.tables.conversations import Call
from store.db.tables.ingest import ReplyMark
from store.errors import Corrupt
from store.ingest import matching
from store.ingest.lookup import ConversationFinder
from store.records import ids
from store.records.change import Change
from store.records.store import Store
from store.upgrades import conversations

logger = logging.getLogger("onrecord")

_AT_A_TIME = 128


async def rehash(store: Store, place: str) -> str | None:
    return await conversations.for_each(store, columns(ReplyMark).conversation, place, _rehash_one)


async def _rehash_one(store: Store, conversation: int) -> None:
    try:
        await conversations.change(store, conversation, _rewrite_marks)
    except Corrupt as error:
        logger.error("%s cannot be indexed: %s", ids.conversation_id(conversation), error)


async def _rewrite_marks(change: Change) -> None:
    database, row = change.database, change.row
    if row.erased_at is not None:
        return
    finder = ConversationFinder(change.store, row.tenant, row.user)
    replies = {call.number: call.reply for call in await database.find(Call, conversation=row.id)}
    found = await database.find(ReplyMark, conversation=row.id)
    marks = [mark for mark in found if replies.get(mark.call)]
    for start in range(0, len(marks), _AT_A_TIME):
        some = marks[start : start + _AT_A_TIME]
        nodes = await change.nodes([replies[mark.call] for mark in some])
        for mark, reply in zip(some, await change.messages(nodes, keep=False), strict=True):
            if not any(block.type == "tool_use" for block in reply.facts.blocks):
                continue
            gist = finder.hashes(matching.reply_key(reply.raw), b"")["gist"]
            if gist != mark.gist:
                change.writes.append(update(mark, changed(mark, gist=gist)))
