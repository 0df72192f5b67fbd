"""Reading the histories of a conversation that a request may go on from, the likeliest first."""

from collections.abc import AsyncIterator, Sequence
from functools import partial

from store.calls import call_reports
from store.calls.calls import last_turn_call
from store.context import ranges
from store.context.message import Message
from store.context.requests.recipe import CLIENT, Recipe
from store.conversations import transcript
from store.ingest import alignment, lookup
from store.ingest.incoming import Incoming
from store.ingest.lookup import Anchor, ConversationFinder
from store.ingest.overlap import History, Overlap, Recorded, numbers_in, repeated
from store.records import offload
from store.records.change import Change

_RECENT_MESSAGES = 8


async def overlap(change: Change, incoming: Incoming, anchor: Anchor | None) -> Overlap:
    """The request's overlap with the history that explains most of it."""
    found = []
    newest = lookup.newest_reply(incoming)
    async for history in _histories(change, incoming, anchor):
        best = repeated(history, incoming)
        if len(best.known) < len(history.sent):
            work = partial(alignment.align, best, incoming)
            best = await offload.for_messages(incoming.raws, work)
        if len(best.known) > newest and not any(best.added()):
            return best
        found.append(best)
    return max(found, key=lambda each: len(numbers_in(each.known)))


async def of_call(change: Change, number: int) -> History:
    """What a call was sent, and its reply."""
    call = await call_reports.numbered(change, number)
    messages = await _sent(change, call.recipe)
    is_answered = call.row.reply or call.recipe.is_side_request
    if call.outcome and is_answered and (reply := await call.reply()):
        messages.append(Recorded(call.row.reply, call.outcome.body, reply.raw, reply.facts))
    return History((), messages, call.recipe)


async def _histories(
    change: Change, incoming: Incoming, anchor: Anchor | None
) -> AsyncIterator[History]:
    row = change.row
    latest = await _latest(change)
    yield latest
    if len(latest.path) < row.length:
        yield History(await _path(change, row.head), latest.sent, latest.recipe)
    if row.messages > row.length:  # It has other branches.
        finder = ConversationFinder(change.store, row.tenant, row.user)
        anchor = anchor or await finder.anchor(incoming, change.id)
        branch = await of_call(change, anchor.call) if anchor and anchor.call else History()
        if branch.sent and (head := branch.sent[-1].number):
            yield History(await _path(change, head), branch.sent, branch.recipe)


async def _latest(change: Change) -> History:
    """The last request on the head's path, and what followed it. Usually all of it is cached."""
    window = await change.window()
    async for number in _recent_calls(change, window.messages):
        last_call = change.cached.last_call
        if last_call and last_call.number == number:
            recipe = last_call.recipe
        else:
            recipe = (await call_reports.numbered(change, number)).recipe
        if recipe.is_side_request:
            continue
        trimmed = ((each.first, each.last) for each in recipe.omitted if each.reason == CLIENT)
        last = max([0, *(high for _, high in (*recipe.messages, *trimmed)), *recipe.rewritten])
        later = window.messages_from(last + 1)
        if last and last == (later[0].parent if later else window.head):
            return History(window.messages, await _sent(change, recipe) + _as_sent(later), recipe)
    return History(window.messages, _as_sent(window.messages))


async def _recent_calls(change: Change, path: Sequence[Message]) -> AsyncIterator[int]:
    """The conversation's last call, and then the one that wrote the newest reply of this path."""
    if last := last_turn_call(change.row):
        yield last
        nodes = await change.nodes([each.number for each in path[-_RECENT_MESSAGES:]])
        if call := max((node.span.call for node in nodes), default=0):
            yield call


async def _path(change: Change, head: int) -> list[Message]:
    numbers = ranges.expand(await transcript.path(change, head))
    return await change.messages(await change.nodes(numbers), keep=False)


async def _sent(change: Change, recipe: Recipe) -> list[Recorded]:
    numbers = ranges.expand(recipe.bodies)
    bodies, sources = await change.bodies(numbers), recipe.sources.get
    pairs = zip(ranges.expand(recipe.messages), numbers, strict=True)
    # A native run may have sent fillers, which have no body.
    return [Recorded(node, n, bodies[n].raw, bodies[n].facts, sources(n)) for node, n in pairs if n]


def _as_sent(messages: Sequence[Message]) -> list[Recorded]:
    return [Recorded(each.number, each.body, each.raw, each.facts) for each in messages]
