"""Putting a request's messages into the tree, and writing the recipe that rebuilds it.

What the tree has already is pointed at. From the first difference on, the request is a branch.
"""

from collections.abc import Sequence
from itertools import groupby

import msgspec
from msgspec.structs import replace

from store.context import ranges
from store.context.history.window import Window
from store.context.message import Body, Origin
from store.context.requests.recipe import Omission, Recipe
from store.context.requests.request import Request
from store.context.view import Outline
from store.context.wire import decode
from store.conversations import appending, transcript
from store.ingest.histories import History, Overlap, Recorded, has_summary
from store.ingest.incoming import Incoming, held_settings
from store.records import offload, spans
from store.records.change import Change

# A client that moves its cache marker leaves one in every stored prompt. Taking them out again at
# each turn would be wasted here; a native run fits the window to its own limit.
_ANY_MARKERS = None


class Placement(msgspec.Struct, frozen=True):
    request: Request
    window: Window  # It ends at the request's last message.


async def place(change: Change, incoming: Incoming, overlap: Overlap, origin: Origin) -> Placement:
    """Add what is new in a request that carries its own history."""
    if not incoming.raws:
        return _placed(incoming, incoming.frame, [], Window())
    shared = overlap.shared
    parent = shared[-1].number if shared else 0
    if overlap.start and not shared:
        # The summary is a recorded one, in a message that the client has put together itself.
        parent = (await change.nodes([overlap.history.messages[overlap.start].number]))[0].parent
    stored = _BodyIndex(change)
    resent = [
        known if known.raw == raw else stored.variant(known.number, incoming, position)
        for position, (known, raw) in enumerate(zip(shared, incoming.raws, strict=False))
    ]
    window, added = await _append(change, incoming, len(shared), parent, stored, origin)
    sent = resent + added
    recipe = await _recipe(change, incoming.frame, sent, window, overlap.history)
    return _placed(incoming, recipe, sent, window)


async def place_in_thread(
    change: Change, incoming: Incoming, thread: History, origin: Origin
) -> Placement:
    """Add a request's messages after those that the API holds for it."""
    parent = thread.messages[-1].number
    held = [known for known in thread.messages if known.facts.blocks or known.number != parent]
    window, added = await _append(change, incoming, 0, parent, _BodyIndex(change), origin)
    numbers = ranges.extend((), [known.number for known in held])
    frame = replace(
        incoming.frame,
        held=len(held),
        inherited=held_settings(thread.recipe or incoming.frame),
        adjustments=incoming.frame.adjustments | {"thread_history": numbers},
    )
    sent = held + added
    return _placed(incoming, await _recipe(change, frame, sent, window, thread), sent, window)


class _BodyIndex:
    """The cached bodies by their bytes, including those of every history that was compared."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self._bodies = dict(change.cached.bodies)
        self.numbers = {body.raw: number for number, body in self._bodies.items()}

    def body(self, incoming: Incoming, position: int) -> Body:
        raw = incoming.raws[position]
        return self._bodies.get(self.numbers.get(raw, 0)) or Body(raw, incoming.facts(position))

    def number(self, body: Body) -> int:
        if body.raw not in self.numbers:
            self.numbers[body.raw] = self._change.add_body(body)
        return self.numbers[body.raw]

    def variant(self, node: int, incoming: Incoming, position: int) -> Recorded:
        body = self.body(incoming, position)
        return Recorded(node, self.number(body), body.raw, body.facts)


async def _append(
    change: Change, incoming: Incoming, start: int, parent: int, stored: _BodyIndex, origin: Origin
) -> tuple[Window, list[Recorded]]:
    parsed = (stored.body(incoming, position) for position in range(start, len(incoming.raws)))
    bodies = await offload.for_messages(incoming.raws[start:], lambda: list(parsed))
    numbers = {body.raw: stored.number(body) for body in bodies}
    first = change.row.messages + 1
    window = await _window_at(change, parent)
    window = await appending.append(change, window, bodies, origin, stored=numbers)
    nodes = enumerate(bodies, first)
    return window, [Recorded(node, numbers[body.raw], body.raw, body.facts) for node, body in nodes]


async def _window_at(change: Change, head: int) -> Window:
    """The window that ends at `head`, cut from the cached one where possible.

    A client that drops blocks from each reply branches just behind the head, at every turn.
    """
    cached = change.cached.window or Window()
    later = cached.messages_from(head + 1)
    if later and later[0].parent == head >= cached.branch_state.start:
        (node,) = await change.nodes([head])
        branch_state = spans.decode_note(node.span.note).branch_state
        if branch_state.frames_like(cached.branch_state):
            return Window.of(cached.messages[: -len(later)], branch_state, _ANY_MARKERS)
    window = await change.window_at(head)
    if window.markers is _ANY_MARKERS:
        return window
    return Window.of(window.messages, window.branch_state, _ANY_MARKERS)


async def _recipe(
    change: Change, frame: Recipe, sent: list[Recorded], window: Window, history: History
) -> Recipe:
    recipe = replace(
        frame,
        messages=ranges.extend((), [known.number for known in sent]),
        bodies=ranges.extend((), [known.body for known in sent]),
    )
    missing = window.depth - len(sent)
    if not missing:
        return recipe
    summary = next((known.number for known in sent if has_summary(known.facts)), 0)
    earlier = history.recipe
    # Nearly always the same messages are left out as the last time, and nothing has to be read.
    if earlier and _still_omits(earlier, recipe, window.head, missing):
        return replace(recipe, omitted=earlier.omitted, summary=summary)
    return replace(recipe, omitted=await _omissions(change, sent, window, summary), summary=summary)


def _still_omits(earlier: Recipe, recipe: Recipe, head: int, missing: int) -> bool:
    return (
        sum(each.count for each in earlier.omitted) == missing
        and earlier.messages[0][0] == recipe.messages[0][0]
        and all(each.last < min(head, recipe.messages[0][0]) for each in earlier.omitted)
    )


async def _omissions(
    change: Change, sent: Sequence[Recorded], window: Window, summary: int
) -> tuple[Omission, ...]:
    """The stretches of the request's path that it did not carry."""
    carried = {known.number for known in sent}
    # The nodes of this change are not stored yet, and all of them were sent.
    fork = change.spans[0].parent if change.spans else window.head
    found = []
    path = ranges.expand(await transcript.path(change, fork))
    for is_carried, group in groupby(path, key=carried.__contains__):
        if not is_carried:
            numbers = list(group)
            reason = "compacted" if numbers[-1] < summary else "not_sent"
            found.append(Omission(numbers[0], numbers[-1], len(numbers), reason))
    return tuple(found)


def _placed(incoming: Incoming, recipe: Recipe, sent: list[Recorded], window: Window) -> Placement:
    facts, raws = [known.facts for known in sent], [known.raw for known in sent]
    # A window's outline grows with it, so it need not be made anew for a long history.
    is_as_stored = facts == [message.facts for message in window.sent]
    outline = window.outline() if is_as_stored else Outline().extended(facts, raws)
    settings = decode(recipe.inherited.encode() or b"{}", dict) | incoming.settings
    request = Request(recipe, raws, incoming.digest, len(incoming.body), settings, outline)
    return Placement(request, window)
