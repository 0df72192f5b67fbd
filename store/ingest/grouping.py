"""Which conversation a request without a name joins.

A name or a thread joins. Within one user, a recorded reply or an id that the API issued joins. With
no user or name, a request joins only as the next turn at the head, never as a branch, and on text
alone only if it repeats the whole history.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from store.calls.calls import last_turn_call
from store.context.blocks import CALLS, THINKING, Block, is_summary
from store.db.tables.conversations import Call
from store.ingest import lookup, side_requests
from store.ingest.incoming import Incoming
from store.ingest.lookup import Anchor, ConversationFinder
from store.ingest.overlap import Overlap, Recorded
from store.records.change import Change

Check = Callable[[Change, Overlap], Awaitable[bool]]


async def guesses(
    finder: ConversationFinder, incoming: Incoming
) -> AsyncIterator[tuple[Anchor, Check | None]]:
    """Where a request without a name may belong, each with what must then hold of it."""
    if lookup.newest_reply(incoming) >= 0:
        if anchor := await finder.anchor(incoming):
            yield anchor, None if finder.user else _is_next_turn
        elif anchor := await finder.closing_words(incoming):
            yield anchor, _is_at_head if finder.user else _is_next_turn
    elif finder.user and side_requests.may_quote(incoming):
        if anchor := await finder.quoted(incoming):
            yield anchor, None
        elif anchor := await finder.latest():
            yield anchor, partial(side_requests.is_about, incoming)
    if anchor := await finder.unanswered(incoming):
        yield anchor, _is_next_turn


async def _is_at_head(change: Change, overlap: Overlap) -> bool:
    """Whether a request goes on from the head. A short reply shows no more, as it may be chance."""
    return overlap.parent == change.row.head


async def _is_next_turn(change: Change, overlap: Overlap) -> bool:
    """Whether a request goes on from the head without a branch, and is surely no stranger's."""
    row = change.row
    if not overlap.known or not overlap.parent == row.head == row.messages or change.open():
        return False
    if overlap.history.path[-1].facts.role == "assistant":
        return _is_unbroken(overlap)
    # The head waits for a reply. If one is on its way, this is somebody else saying the same.
    last = await change.database.get(Call, conversation=change.id, number=last_turn_call(row))
    return (last is None or last.status != "running") and _is_unbroken(overlap)


def _is_unbroken(overlap: Overlap) -> bool:
    """Whether the request has all the words from the head back to an id of the API's, or the start.

    Results and thinking are not asked for, since clients blank and drop them.
    """
    known, sent = overlap.known, overlap.history.sent
    if len(known) == len(sent) and all(
        one is other or (one.number == other.number != 0 and one.sources is other.sources)
        for one, other in zip(known, sent, strict=True)
    ):
        return True
    kept = {part for each in known for part in _parts(each, unchanged=True)}
    present = {part for each in known for part in _parts(each, unchanged=False)}
    is_answered = False
    for last in reversed(sent):
        is_answered |= last.facts.role == "assistant"
        parts = _parts(last, unchanged=False)
        was_kept = _parts(last, unchanged=True)
        needed = [part for part in was_kept if not (is_answered and _may_go(parts[part]))]
        if not kept.issuperset(needed):
            return False
        if is_answered and any(part in present and _is_issued(parts[part]) for part in parts):
            return True
    return not any(overlap.added())


def _parts(message: Recorded, *, unchanged: bool) -> dict[tuple[object, int], Block]:
    """The blocks that a message carries, by where they were said. The client's own go by bytes."""
    found: dict[tuple[object, int], Block] = {}
    for block in message.facts.blocks:
        source = message.sources[block.index] if message.sources else None
        if source is None or not source.message:
            found[(source is None and message.number) or message.raw, block.index] = block
        elif not (unchanged and source.changed):
            found |= {(source.message, index): block for index in source.blocks}
    return found


def _may_go(block: Block) -> bool:
    return bool(block.tool_use_id) or block.type in THINKING or not block.size


def _is_issued(block: Block) -> bool:
    return block.type in CALLS or block.type in THINKING or is_summary(block)
