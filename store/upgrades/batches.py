"""Reading the rows that steps rewrite, a bounded batch at a time."""

from collections.abc import Iterator
from contextlib import suppress

import sqlalchemy as sa

from store.calls import documents
from store.db.statements import Query, Row, columns, following, param, table
from store.db.tables.access import UserToken
from store.db.tables.conversations import Call, Conversation
from store.errors import Corrupt
from store.records.change import Change
from store.records.store import Store

ROWS_AT_A_TIME = 32
CALLS_AT_A_TIME = 64  # A power of two, so that only the first has its base outside them.

_token = columns(UserToken)
_USER_TOKENS = Query(
    sa.select(table(UserToken))
    .where(_token.digest > param("after"))
    .order_by(_token.digest)
    .limit(ROWS_AT_A_TIME)
)


async def rows_after(
    change: Change, model: type[Row], numbered_by: str, after: int, limit: int
) -> list[Row]:
    scope = {"conversation": change.id, "after": after, "limit": limit}
    return await change.database.rows(model, following(model, numbered_by), **scope)


async def user_tokens(store: Store, place: str) -> tuple[list[UserToken], str | None]:
    """The user tokens that follow a place, and the place that follows them."""
    rows = await store.database.rows(UserToken, _USER_TOKENS, after=bytes.fromhex(place))
    return rows, rows[-1].digest.hex() if rows else None


def call_starts(row: Conversation) -> Iterator[int]:
    """The `after` of each batch of calls.

    From the last, so that no call is still stored against a recipe by the time that it changes.
    """
    return reversed(range(0, row.calls, CALLS_AT_A_TIME))


async def calls(change: Change, after: int) -> tuple[list[Call], dict[int, bytes]]:
    """A batch of calls, and by number each recipe of theirs and their bases' that can be read."""
    rows = await rows_after(change, Call, "number", after, CALLS_AT_A_TIME)
    earlier = await documents.with_bases(change, documents.base(after + 1)) if after else {}
    recipes: dict[int, bytes] = {}
    for row in [*(earlier[number] for number in sorted(earlier)), *rows]:
        with suppress(Corrupt):
            base = recipes.get(documents.base(row.number))
            recipes[row.number] = documents.expand(row.request or b"", base)
    return rows, recipes
