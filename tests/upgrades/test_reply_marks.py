"""An agent that is in the middle of its tool calls stays in its conversation over an upgrade."""

import sqlalchemy as sa

from store.db.statements import Query, Write, table
from store.db.tables.ingest import ReplyMark
from store.upgrades import reply_marks
from tests.support.gateway import Chat
from tests.support.messages import TOOLS, tool_result, tool_use


async def test_a_reply_that_was_indexed_by_its_inputs_is_found_by_its_id(world):
    chat = Chat(world, user="ann", tools=TOOLS)
    first = await chat.say("Look.", [tool_use("t1", box=1)])
    await world.store.database.commit(
        [Write(Query(sa.update(table(ReplyMark)).values(gist=1)), {})]
    )
    place = await reply_marks.rehash(world.store, "")
    assert await reply_marks.rehash(world.store, place) is None
    assert await chat.say([tool_result("t1")]) == first
