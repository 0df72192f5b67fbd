"""Giving an ownerless conversation its user, along with every conversation below it.

The ledger keeps who did so and when, and the details as they were. Whatever is filed by user moves
in the same commit: the totals, the search index and the replies by which requests are recognised.
"""

import sqlalchemy as sa

from store.access import access_log
from store.conversations import details, family, search_index
from store.db import sums
from store.db.statements import Write, changed, columns, guarded, param, table, update
from store.db.tables.conversations import Call, Conversation, Pack
from store.db.tables.ingest import ReplyMark
from store.db.tables.usage import ConversationTally, Tally
from store.errors import Conflict
from store.ingest import matching
from store.ingest.lookup import ConversationFinder
from store.records import ids
from store.records.callers import Caller
from store.records.change import Change
from store.records.resources import Resources
from store.records.store import Store
from store.usage.tallies import COUNTED, Tallies

USER_ASSIGNED = "user_assigned"

# A search reads every loose pack, until a worker has indexed it again under its user.
_LOOSEN = guarded(
    sa.update(table(Pack)).where(columns(Pack).conversation == param("id")).values(loose_since=1)
)
_tally = columns(Tally)
_DELETE_EMPTY_TOTALS = guarded(
    sa.delete(table(Tally))
    .where(_tally.tenant == param("owner"), _tally.per_user == 1, _tally.user == "")
    .where(sums.are_zero(COUNTED, sums.parts(_tally, COUNTED)))
)


async def assign(store: Store, caller: Caller, conversation: int, user: str) -> None:
    """Give a conversation and its descendants their user. A repeat finishes what one began."""

    async def work(change: Change) -> bool:
        await _check(store, change.row, user)
        if change.row.user:
            return False
        details.update(change, user=user)
        await _file_under_user(change)
        return True

    top = (await store.read(caller, conversation)).row
    parent = await store.database.get(Conversation, id=top.parent) if top.parent else None
    if parent and parent.erased_at is None and not parent.user:
        raise Conflict(
            f"A child has its parent's user. Give one to {ids.conversation_id(parent.id)}.",
            code="is_child",
        )
    below = await family.descendants(store.database, top.id)
    rows = [row for row in (top, *below) if row.erased_at is None]
    for row in filter(None, [parent, *rows]):
        await _check(store, row, user)
    for row in rows:
        if await store.change(caller, row.id, work):
            await access_log.record(store, caller, USER_ASSIGNED, {}, conversation=row.id)
    await store.database.commit([Write(_DELETE_EMPTY_TOTALS, {"owner": top.tenant})])


async def _check(store: Resources, row: Conversation, user: str) -> None:
    name = ids.conversation_id(row.id)
    if row.user not in ("", user):
        raise Conflict(f"{name} has another user, which cannot be changed.", code="has_user")
    namesake = row.name and await ConversationFinder(store, row.tenant, user).named(row.name)
    if namesake and namesake != row.id:
        raise Conflict(
            f"That user's {ids.conversation_id(namesake)} has the same name as {name}.",
            code="name_taken",
        )


async def _file_under_user(change: Change) -> None:
    row, database = change.row, change.database
    totals = await database.find(ConversationTally, tenant=row.tenant, conversation=row.id)
    change.part(Tallies).move(change.before, totals, row.user)
    title = search_index.TITLE
    change.writes += [
        Write(_LOOSEN, {"id": row.id}),
        search_index.remove(row.id, title, row.bodies),
        *search_index.add(database.encryption, row, title, title, [row.title]),
    ]
    for mark in await database.find(ReplyMark, conversation=row.id):
        hashes = await _hashes(change, mark.call)
        if (marked := changed(mark, **hashes)) != mark:
            change.writes.append(update(mark, marked))


async def _hashes(change: Change, number: int) -> dict[str, int]:
    """What a call's reply is recognised by, in a request with the user and in no other."""
    call = await change.database.get(Call, conversation=change.id, number=number)
    if not (call and call.reply and call.parent):
        return {"gist": 0, "prompt": 0, "signature": 0}
    prompt, reply = await change.messages(await change.nodes([call.parent, call.reply]), keep=False)
    finder = ConversationFinder(change.store, change.row.tenant, change.row.user)
    return finder.hashes(matching.reply_key(reply.raw), matching.identity(prompt.raw))
