"""Comparing a request with a conversation's earlier histories, to find the messages they share.

Bytes are compared first. A message is parsed only where they differ.
"""

from collections.abc import AsyncIterator, Sequence

import msgspec

from store.calls import call_reports
from store.context import ranges
from store.context.blocks import Facts, is_summary
from store.context.message import Message
from store.context.requests.recipe import Recipe
from store.conversations import transcript
from store.ingest import lookup, matching
from store.ingest.incoming import Incoming
from store.ingest.lookup import Anchor, ConversationFinder
from store.records.change import Change


class Recorded(msgspec.Struct, frozen=True):
    """A stored message, with the body in which a request carried it."""

    number: int
    body: int
    raw: bytes
    facts: Facts


class History(msgspec.Struct, frozen=True):
    """Messages of one path, oldest first, and the recipe that most of them came from."""

    messages: list[Recorded]
    recipe: Recipe | None = None


class Overlap(msgspec.Struct, frozen=True):
    history: History
    start: int = 0  # Where in the history the request begins: after 0, at a summary.
    length: int = 0  # How many of the request's first messages are those of the history.

    @property
    def shared(self) -> list[Recorded]:
        return self.history.messages[self.start : self.start + self.length]


async def overlaps(change: Change, incoming: Incoming, anchor: Anchor | None) -> list[Overlap]:
    """The request's overlap with each candidate history, the longest first."""
    found = []
    enough = max(lookup.newest_reply(incoming) + 1, 1)
    async for history in _histories(change, incoming, anchor):
        found.append(_overlap(history, incoming))
        if found[-1].length >= enough:
            break
    return sorted(found, key=lambda each: (each.length, each.start), reverse=True)


async def of_call(change: Change, number: int) -> History:
    """What a call was sent, and its reply."""
    call = await call_reports.numbered(change, number)
    messages = await _sent(change, call.recipe)
    if call.row.reply and call.outcome and (reply := await call.reply()):
        messages.append(Recorded(call.row.reply, call.outcome.body, reply.raw, reply.facts))
    return History(messages, call.recipe)


def has_summary(facts: Facts) -> bool:
    return any(map(is_summary, facts.blocks))


async def _histories(
    change: Change, incoming: Incoming, anchor: Anchor | None
) -> AsyncIterator[History]:
    row = change.row
    latest = await _latest(change) if row.calls else History([])
    yield latest
    if row.calls and anchor is None:
        anchor = await ConversationFinder(change.store, row.tenant, row.user).anchor(
            incoming, change.id
        )
    reaches_head = bool(latest.messages) and latest.messages[-1].number == row.head
    if anchor and not (anchor.call == row.calls and reaches_head):
        yield await of_call(change, anchor.call)
    if row.head and not (reaches_head and len(latest.messages) == row.length):
        window = await change.window()
        yield History(_as_history(window.messages))
        if len(window.messages) < row.length and not has_summary(incoming.facts(0)):
            numbers = ranges.expand(await transcript.path(change, row.head))
            opening = await change.nodes(numbers[: len(incoming.raws)])
            yield History(_as_history(await change.messages(opening)))


async def _latest(change: Change) -> History:
    """The last request's messages and those after it, up to the head. Usually all are cached."""
    number = change.row.calls
    if (last_call := change.cached.last_call) and last_call.number == number:
        recipe = last_call.recipe
    else:
        recipe = (await call_reports.numbered(change, number)).recipe
    messages = await _sent(change, recipe)
    last = messages[-1].number if messages else 0
    later = (await change.window()).messages_from(last + 1)
    if later and later[0].parent == last:
        messages += _as_history(later)
    return History(messages, recipe)


async def _sent(change: Change, recipe: Recipe) -> list[Recorded]:
    numbers = ranges.expand(recipe.bodies)
    bodies = await change.bodies(numbers)
    # A native run may have sent fillers, and its summary ahead of older turns.
    pairs = sorted(zip(ranges.expand(recipe.messages), numbers, strict=True))
    return [Recorded(node, n, bodies[n].raw, bodies[n].facts) for node, n in pairs if node]


def _as_history(messages: Sequence[Message]) -> list[Recorded]:
    return [Recorded(each.number, each.body, each.raw, each.facts) for each in messages]


def _overlap(history: History, incoming: Incoming) -> Overlap:
    messages = history.messages
    length = _shared_length(messages, incoming)
    if length or not messages or not has_summary(incoming.facts(0)):
        return Overlap(history, 0, length)
    summary = matching.summary_of(incoming.raws[0])
    for start in reversed(range(len(messages))):
        known = messages[start]
        if has_summary(known.facts) and matching.summary_of(known.raw) == summary:
            return Overlap(history, start, _shared_length(messages[start:], incoming))
    return Overlap(history)


def _shared_length(messages: list[Recorded], incoming: Incoming) -> int:
    for position, (known, raw) in enumerate(zip(messages, incoming.raws, strict=False)):
        if known.raw != raw and matching.identity(known.raw) != incoming.identity(position):
            return position
    return min(len(messages), len(incoming.raws))
