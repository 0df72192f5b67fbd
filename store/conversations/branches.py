"""The places where a conversation branches, and the newest message down each branch.

Numbers rise along every path, so the newest message under a child is its highest-numbered
descendant. The tree is read as stretches of consecutive messages: one row for each fork.
"""

from bisect import bisect_right
from collections import defaultdict
from typing import Annotated

import msgspec
import sqlalchemy as sa

from store.context.ranges import contains
from store.db.statements import Query, columns, param, table
from store.db.tables.conversations import Span
from store.records import ids, paging, spans
from store.records.paging import Page, Paging
from store.records.snapshot import Snapshot

_span, _earlier = columns(Span), table(Span).alias("earlier").c
# A run that failed leaves a number unused, so a stretch may end well before the next begins.
_end_before = (
    sa.select(sa.func.max(_earlier.last))
    .where(_earlier.conversation == _span.conversation, _earlier.last < _span.first)
    .scalar_subquery()
)
_is_theirs = _span.conversation == param("conversation")
_FORKS = Query(
    sa.union_all(
        sa.select(_span.first, _span.parent, _end_before).where(
            _is_theirs, sa.text("spans.parent + 1 <> spans.first")
        ),
        sa.select(sa.null(), sa.null(), sa.func.max(_span.last)).where(_is_theirs),
    )
)


class Child(msgspec.Struct):
    id: str
    leaf_id: Annotated[str, msgspec.Meta(description="Its newest descendant, or itself.")]


class Branching(msgspec.Struct):
    parent_id: str | None
    children: Annotated[list[Child], msgspec.Meta(description="Oldest first.")]
    current: Annotated[str, msgspec.Meta(description="The child on the head's path.")] | None


class BranchQuery(Paging, kw_only=True):
    limit: paging.Limit = 1000
    head: str | None = None


async def page(snapshot: Snapshot, query: BranchQuery) -> Page[Branching]:
    """Each message that has several children, oldest first."""
    head = snapshot.row.head
    if query.head is not None and (head := ids.parse_message(snapshot.id, query.head)):
        await snapshot.nodes([head])
    rows = await snapshot.database.fetch(_FORKS, conversation=snapshot.id)
    forks = sorted((row[0], row[1]) for row in rows if row[0])
    children = _children(forks, sorted(row[2] or 0 for row in rows))
    path = spans.path(forks, head)
    start = query.position(paging.Number, 0)
    parents = sorted(each for each in children if each >= start and len(children[each]) > 1)
    name = snapshot.message_id
    found = [
        Branching(
            parent_id=ids.optional_message_id(snapshot.id, parent),
            children=[Child(name(child), name(leaf)) for child, leaf in children[parent].items()],
            current=next(
                (name(child) for child in children[parent] if contains(path, child)), None
            ),
        )
        for parent in parents[: query.limit]
    ]
    return Page(found, paging.token(parents[query.limit]) if parents[query.limit :] else None)


def _children(forks: list[tuple[int, int]], ends: list[int]) -> dict[int, dict[int, int]]:
    """For the parent of each fork, its children with their newest leaves.

    Stretch 0 starts at the root, and stretch n at the nth fork. `ends` are their last messages.
    """
    firsts = [0, *(first for first, _ in forks)]
    forked: defaultdict[int, list[int]] = defaultdict(list)
    for stretch, (_, parent) in enumerate(forks, 1):
        forked[parent].append(stretch)
    newest, found = list(ends), {}
    for parent in sorted(forked, reverse=True):  # So all that lies below a parent is done first.
        own = bisect_right(firsts, parent) - 1
        leaves = {parent + 1: newest[own]} if parent < ends[own] else {}
        leaves |= {firsts[stretch]: newest[stretch] for stretch in forked[parent]}
        newest[own] = max(leaves.values())
        found[parent] = leaves
    return found
