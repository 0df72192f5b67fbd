"""The runs of a whole tenant, oldest first."""

from contextlib import suppress
from typing import Annotated, Any

import msgspec
import sqlalchemy as sa

from store.access import disclosures
from store.conversations import listing
from store.conversations.listing import ListQuery, MetadataFilter
from store.db.statements import Query, columns, table
from store.db.tables.chat import ClaimRow
from store.db.tables.conversations import Conversation, RunRow
from store.errors import Erased, InvalidInput
from store.records import clock, paging
from store.records.callers import Caller, User
from store.records.paging import Page, Paging
from store.records.run_state import OPEN, Status
from store.records.store import Store
from store.runs import run_reports
from store.runs.run_reports import RunReport

_conversation, _run, _claim = columns(Conversation), columns(RunRow), columns(ClaimRow)


class RunListQuery(Paging, kw_only=True):
    status: (
        Annotated[Status, msgspec.Meta(description="`requires_action`: those that still wait.")]
        | None
    ) = None
    claimable: Annotated[
        bool, msgspec.Meta(description="Only those that are not claimed, hidden or unapproved.")
    ] = False
    user: User | None = None
    metadata: MetadataFilter | None = None


async def page(store: Store, caller: Caller, query: RunListQuery) -> Page[RunReport]:
    hidden = False if query.claimable else None
    wanted = ListQuery(user=query.user, metadata=query.metadata, hidden=hidden)
    order = (_run.created_at, _run.conversation, _run.number)
    has_own_index = query.status in (*OPEN, "requires_action")
    is_wide = not has_own_index and await listing.is_wide(store, caller, wanted)
    if not (is_wide and query.status in (None, "completed")):  # Few match, so sorting is quicker.
        order = (listing.unindexed(order[0]), *order[1:])
    allowed = await listing.conditions(store, caller, wanted, by_id=is_wide or query.status in OPEN)
    statement = sa.select(table(RunRow)).where(
        *_conditions(query), *listing.joined(_run.conversation, allowed, rows_first=is_wide)
    )
    if after := query.position(tuple[paging.Big, paging.Big, paging.Number], ()):
        bounds = (sa.literal(value, sa.BigInteger) for value in after)
        statement = statement.where(sa.tuple_(*order) > sa.tuple_(*bounds))
    statement = statement.order_by(*order).limit(query.limit + 1)
    rows = await store.database.rows(RunRow, Query(statement))
    shown, found, next_page = rows[: query.limit], [], None
    for row in shown:
        with suppress(Erased):
            found.append(await run_reports.report(await store.read(caller, row.conversation), row))
            disclosures.opened(row.conversation)
    if len(rows) > query.limit:
        next_page = paging.token((shown[-1].created_at, shown[-1].conversation, shown[-1].number))
    return Page(found, next_page)


def _conditions(query: RunListQuery) -> list[Any]:
    if query.status != "requires_action":
        if query.claimable:
            raise InvalidInput("claimable: needs `status=requires_action`.")
        found = [_run.status == query.status] if query.status else []
        return found + [_run.ended_at.is_(None)] * (query.status in OPEN)
    # The literal lets the planner use the index.
    found = [sa.text("waiting_run <> 0"), _run.number == _conversation.waiting_run]
    found.append(_conversation.due_at.is_(None))
    if query.claimable:
        now = sa.literal(clock.now(), sa.BigInteger)
        is_held = sa.exists().where(
            _claim.conversation == _conversation.id, _claim.expires_at > now
        )
        found += [_conversation.needs_approval == 0, ~is_held]
    return found
