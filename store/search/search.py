"""Searching what users and the assistant said, and titles.

The index only names candidates. Every hit is confirmed against the stored message, so a search is
never behind a write and never wrong. Hits come by conversation, most recently changed first, and
within one newest first.
"""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from itertools import groupby, islice
from typing import Annotated, Any, NamedTuple

import msgspec
import sqlalchemy as sa

from store.access import access_log
from store.access.aliases import Aliases
from store.context import display
from store.context.search_terms import Matcher, spoken
from store.conversations import listing, search_index
from store.conversations.conversations import ConversationSummary, summary
from store.conversations.listing import ListQuery, MetadataFilter
from store.db.statements import Query, among, columns, table
from store.db.tables.conversations import Conversation, Span
from store.errors import Corrupt
from store.records import clock, ids, offload, packs, paging, spans
from store.records.callers import Caller, User
from store.records.paging import Page, Paging
from store.records.spans import Node
from store.records.store import Store

MAX_QUERY = 200
_FEW = 2000
_RECENT = 1500
_NEWEST_PER_HIT = 3  # Conversations that are tried before the index, for each hit wanted.
_SLOWNESS = 16  # Matching a byte costs about as much as decoding this many.
_MAX_CANDIDATES = 500  # For a page. It ends early rather than read more packs than this.

_conversation = columns(Conversation)
_OWNERS = Query(
    sa.select(table(Conversation)).where(
        among(_conversation.id, "ids"), _conversation.erased_at.is_(None)
    )
)
# A conversation's recency and id, and a body's number. A page holds what sorts before its position.
_Position = tuple[paging.Big, paging.Big, paging.Number]


class SearchQuery(Paging, kw_only=True):
    q: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_QUERY)]
    limit: paging.Limit = 20
    user: User | None = None
    metadata: MetadataFilter | None = None
    conversation_id: str | None = None
    distinct: Annotated[bool, msgspec.Meta(description="One hit for each conversation.")] = False
    titles: Annotated[bool, msgspec.Meta(description="Whether titles are found too.")] = True


class Hit(msgspec.Struct):
    conversation_id: str
    title: str | None
    user: str | None
    message_id: str | None  # None where it is the title that matches.
    role: str | None
    snippet: str
    created_at: datetime


class ConversationHit(NamedTuple):
    conversation: ConversationSummary
    hit: Hit


class _SearchMatch(NamedTuple):
    owner: Conversation
    node: Node | None  # None where it is the title that matches.
    role: str
    snippet: str


class _Candidate(NamedTuple):
    updated_at: int
    conversation: int
    first: int
    last: int

    def position(self, body: int) -> _Position:
        return self.updated_at, self.conversation, body


async def messages(store: Store, caller: Caller, query: SearchQuery) -> Page[Hit]:
    """The messages, on any branch, that match."""
    within, user = 0, query.user
    if query.conversation_id is not None:
        within = (await store.read(caller, ids.parse_conversation(query.conversation_id))).id
    scope = ListQuery(user=user, metadata=query.metadata, limit=query.limit, page=query.page)
    extra = [_conversation.id == within] if within else []
    found = await _find(
        store, caller, query.q, scope, extra, distinct=query.distinct, titles=query.titles
    )
    await _log(store, caller, query.q, found, user, within)
    return Page(list(map(_hit, found.data)), found.next_page)


async def conversations(
    store: Store, caller: Caller, text: str, query: ListQuery, *extra: Any
) -> Page[ConversationHit]:
    """What `listing.page` gives, narrowed to those whose title, or one message, matches."""
    text = text[:MAX_QUERY]
    found = await _find(store, caller, text, query, extra, distinct=True, titles=True)
    await _log(store, caller, text, found, query.user)
    hits = [ConversationHit(summary(match.owner), _hit(match)) for match in found.data]
    return Page(hits, found.next_page)


async def _log(
    store: Store,
    caller: Caller,
    text: str,
    found: Page[_SearchMatch],
    user: str | None,
    within: int = 0,
) -> None:
    named = [ids.conversation_id(match.owner.id) for match in found.data]
    await access_log.record(
        store, caller, "search", {"q": text}, conversation=within, user=user or "", found=named
    )


async def _find(
    store: Store,
    caller: Caller,
    text: str,
    scope: ListQuery,
    extra: Sequence[Any],
    *,
    distinct: bool,
    titles: bool,
) -> Page[_SearchMatch]:
    matcher = Matcher(text)
    start = scope.position(_Position, (2**63 - 1, 0, 0))
    if not matcher.terms:
        return Page([])
    candidates, has_more = await _candidates(
        store, caller, matcher, scope, extra, start, titles=titles
    )
    found: list[_SearchMatch] = []
    end = start
    async for owner, theirs in _with_owners(store, _merge_adjacent(candidates), scope.limit + 1):
        nodes: dict[int, Node] = {}
        for candidate in theirs:
            if candidate.position(candidate.first) >= end:  # It has given its one hit.
                break
            if candidate.first == search_index.TITLE:
                title = matcher.snippet(owner.title)
                matches = [(search_index.TITLE, "", title)] if title else []
            else:
                nodes = nodes or await _nodes_by_body(store, owner.id)
                newest_first = range(candidate.last, candidate.first - 1, -1)
                numbers = [n for n in newest_first if n in nodes and candidate.position(n) < end]
                left = {number: nodes[number] for number in numbers}
                matches = await _confirm(store, matcher, owner, left, 1 if distinct else None)
            for body, role, snippet in matches:
                if len(found) == scope.limit:
                    return Page(found, paging.token(end))
                found.append(_SearchMatch(owner, nodes.get(body), role, snippet))
                end = candidate.position(0 if distinct else body)
            end = min(end, candidate.position(candidate.first))
    if not has_more:
        return Page(found)
    return Page(found, paging.token(min(end, candidates[-1].position(candidates[-1].first))))


async def _with_owners(
    store: Store, candidates: Sequence[_Candidate], at_a_time: int
) -> AsyncIterator[tuple[Conversation, list[_Candidate]]]:
    """Each conversation with its candidates. Rows are read as needed, since each is decrypted."""
    groups = [(key, list(each)) for key, each in groupby(candidates, lambda c: c.conversation)]
    for start in range(0, len(groups), at_a_time):
        some = dict(groups[start : start + at_a_time])
        rows = await store.database.rows(Conversation, _OWNERS, ids=list(some))
        owners = {row.id: row for row in rows}
        for conversation, theirs in some.items():
            if conversation in owners:
                yield owners[conversation], theirs


async def _candidates(
    store: Store,
    caller: Caller,
    matcher: Matcher,
    scope: ListQuery,
    extra: Sequence[Any],
    start: _Position,
    *,
    titles: bool,
) -> tuple[list[_Candidate], bool]:
    """The packs that may match, in the order of the hits, and whether more may follow them."""
    user = caller.user or scope.user
    if user and await store.shared(Aliases).exist_for(caller.tenant, user):
        user = None  # The index has each alias apart, so only the list's conditions narrow it.
    sought = (store.database, caller.tenant, user, matcher.terms)
    pack = search_index.candidates(*sought, titles=titles)
    listed = [*await listing.conditions(store, caller, scope), *extra]

    async def fetch(
        source: sa.Subquery, *conditions: Any, **params: Any
    ) -> tuple[list[_Candidate], bool]:
        order = (_conversation.updated_at, _conversation.id, source.c.first)
        statement = (
            sa.select(*order, source.c.last)
            .select_from(table(Conversation))
            .join(source, source.c.conversation == _conversation.id)
            .where(sa.tuple_(*order) < sa.tuple_(*(sa.literal(n, sa.BigInteger) for n in start)))
            .where(*conditions)
            .order_by(*(column.desc() for column in order))
            .limit(_MAX_CANDIDATES)
        )
        rows = await store.database.fetch(Query(statement), **params)
        return [_Candidate(*row) for row in rows], len(rows) == _MAX_CANDIDATES

    async def of_newest(source: sa.Subquery, count: int) -> tuple[list[_Candidate], bool]:
        some = recent[:count]
        are_new = among(source.c.conversation, "some"), _conversation.updated_at >= some[-1][1]
        return await fetch(source, *listed, *are_new, some=[row[0] for row in some])

    if user is not None:
        return await fetch(pack, *listed)
    # No planner knows whether the words are so common that recent conversations will do, or rare.
    newest = (
        sa.select(_conversation.id, _conversation.updated_at)
        .where(*listed, _conversation.updated_at <= sa.literal(start[0], sa.BigInteger))
        .order_by(_conversation.updated_at.desc(), _conversation.id.desc())
        .limit(_RECENT)
    )
    recent = await store.database.fetch(Query(newest))
    if len(recent) < _RECENT:
        return await fetch(pack, *listed)
    row_by_row = search_index.candidates(*sought, titles=titles, of_few=True)
    found, is_full = await of_newest(row_by_row, _NEWEST_PER_HIT * (scope.limit + 1))
    if is_full or len({each.conversation for each in found}) > scope.limit:
        return found, True
    found, is_full = await of_newest(pack, _RECENT)
    if is_full:
        return found, True
    sample = await store.database.fetch(Query(sa.select(pack.c.conversation).limit(_FEW)))
    if len(sample) == _FEW:
        return await fetch(pack, *listed)
    listed = [*await listing.conditions(store, caller, scope, by_id=True), *extra]
    return await fetch(
        pack, *listed, among(_conversation.id, "some"), some=[row[0] for row in sample]
    )


def _merge_adjacent(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Join neighbouring candidates, so that small loose packs are read together."""
    merged: list[_Candidate] = []
    for each in candidates:
        is_same_owner = merged and merged[-1].conversation == each.conversation
        is_pack = each.first != search_index.TITLE
        if is_same_owner and is_pack and merged[-1].last - each.first < packs.MAX_BODIES:
            merged[-1] = merged[-1]._replace(first=each.first)
        else:
            merged.append(each)
    return merged


async def _confirm(
    store: Store, matcher: Matcher, owner: Conversation, nodes: dict[int, Node], at_most: int | None
) -> list[tuple[int, str, str]]:
    """The number, role and snippet of the first of these bodies that match."""
    try:
        bodies = await packs.read(store.database, owner.id, list(nodes))
    except Corrupt:
        row = await store.database.get(Conversation, id=owner.id)
        if row and row.erased_at:  # Since the search began.
            return []
        raise

    def find_matches() -> list[tuple[int, str, str]]:
        found = (
            (number, body.facts.role, snippet)
            for number, node in nodes.items()
            if (body := bodies.get(number))
            and (snippet := matcher.snippet(spoken(body, node.unsaid)))
        )
        return list(islice(found, at_most))

    return await offload.for_size(
        _SLOWNESS * sum(len(body.raw) for body in bodies.values()), find_matches
    )


async def _nodes_by_body(store: Store, conversation: int) -> dict[int, Node]:
    """The newest message that has each body. A reply that joined no transcript has none."""
    found = await store.database.find(Span, conversation=conversation)
    return {
        node.body: node
        for span in sorted(found, key=lambda span: span.last)
        if span.origin not in display.NOT_SAID
        for node in (Node(number, span) for number in range(span.first, span.last + 1))
    }


def _hit(match: _SearchMatch) -> Hit:
    owner, node = match.owner, match.node
    return Hit(
        conversation_id=ids.conversation_id(owner.id),
        title=owner.title or None,
        user=owner.user or None,
        message_id=ids.message_id(owner.id, node.number) if node else None,
        role=match.role or None,
        snippet=match.snippet,
        created_at=clock.shown(spans.said_at(node.span) if node else owner.created_at),
    )
