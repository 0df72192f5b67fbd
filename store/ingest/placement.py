"""Putting what is new in a request into the tree, and writing the recipe that rebuilds it.

What the tree has already is pointed at, in whatever form the client sent it. The recipe says what
the client removed, changed or added.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

import msgspec
from msgspec.structs import replace

from store.calls.call_reports import StoredCall
from store.context import ranges, wire
from store.context.history.window import Window
from store.context.message import Body, Ending, Message, Origin
from store.context.requests.recipe import CLIENT, Omission, Recipe, Source
from store.context.requests.request import Request
from store.context.view import Outline, Sent
from store.context.view.reading import raw_blocks
from store.conversations import appending, transcript
from store.ingest.incoming import Incoming, held_settings
from store.ingest.overlap import OWN, History, Overlap, Recorded, has_summary, numbers_in
from store.records import offload, spans
from store.records.change import Change

# A client that moves its cache marker leaves one in every stored prompt. Taking them out again at
# each turn would be wasted here; a native run fits the window to its own limit.
_ANY_MARKERS = None


class Placement(msgspec.Struct, frozen=True):
    request: Request
    window: Window  # It ends at the message that the reply will follow.
    said: Message | None = None  # The reply, if a later request has brought it already.


async def place(
    change: Change,
    incoming: Incoming,
    overlap: Overlap,
    origin: Origin,
    *,
    is_call: bool = True,
    replies: Mapping[int, StoredCall] | None = None,
) -> Placement:
    """Add what is new in a request that carries its own history.

    `replies` has, by position, the calls that wrote new messages which joined no transcript then.
    """
    if not incoming.raws:
        return _placed(incoming, incoming.frame, [], Window())
    stored, known = _BodyIndex(change, overlap.history), list(overlap.known)
    window = await _window_at(change, overlap.parent)
    carried = numbers_in(known)
    omitted = await _omissions(change, incoming, known, carried, window)
    is_rewritten = any(each.sources is not None or not each.number for each in known)
    is_rewritten |= any(each.reason == CLIENT for each in omitted)
    call = change.row.calls + 1 if is_rewritten and is_call else 0
    if window.branch_state.rewritten_by != call:
        window = window.extended([], replace(window.branch_state, rewritten_by=call))

    rest = range(len(known), len(incoming.raws))
    parsed = (stored.body(incoming, position) for position in rest)
    bodies = [_new_part(known[position], blocks) for position, blocks in overlap.new.items()]
    bodies += await offload.for_messages(incoming.raws[rest.start :], lambda: list(parsed))
    shift = len(overlap.new) - rest.start
    calls = {position + shift: each for position, each in (replies or {}).items()}
    window, added = await _append(change, window, bodies, stored, origin, calls)
    for (position, blocks), said in zip(overlap.new.items(), added, strict=False):
        known[position] = _with_part(known[position], blocks, said)
    sent = [each if each.body else stored.recorded(each) for each in known]
    sent += added[len(overlap.new) :]
    recipe = _recipe(incoming.frame, sent, omitted, window, overlap.history)
    return _placed(incoming, recipe, sent, window)


async def place_in_thread(
    change: Change, incoming: Incoming, thread: History, origin: Origin
) -> Placement:
    """Add a request's messages after those that the API holds for it."""
    parent, stored = thread.sent[-1].number, _BodyIndex(change, thread)
    held = [known for known in thread.sent if known.facts.blocks or known.number != parent]
    bodies = [stored.body(incoming, position) for position in range(len(incoming.raws))]
    window = await _window_at(change, parent)
    omitted = await _omissions(change, incoming, held, numbers_in(held), window)
    if parent:
        window, added = await _append(change, window, bodies, stored, origin, {})
    else:  # The thread began with a side request.
        added = [Recorded(0, stored.number(each), each.raw, each.facts) for each in bodies]
    numbers = ranges.extend((), [known.number for known in held if known.number])
    frame = replace(
        incoming.frame,
        held=len(held),
        inherited=held_settings(thread.recipe or incoming.frame),
        adjustments=incoming.frame.adjustments | {"thread_history": numbers},
    )
    sent = held + added
    return _placed(incoming, _recipe(frame, sent, omitted, window, thread), sent, window)


class _BodyIndex:
    """The cached bodies by their bytes. One that has sources is never shared with another use."""

    def __init__(self, change: Change, history: History) -> None:
        self._change = change
        self._bodies = dict(change.cached.bodies)
        taken = history.recipe.sources if history.recipe else {}
        self.numbers = {body.raw: n for n, body in self._bodies.items() if n not in taken}

    def body(self, incoming: Incoming, position: int) -> Body:
        raw = incoming.raws[position]
        return self._bodies.get(self.numbers.get(raw, 0)) or Body(raw, incoming.facts(position))

    def number(self, body: Body) -> int:
        if body.raw not in self.numbers:
            self.numbers[body.raw] = self._change.add_body(body)
        return self.numbers[body.raw]

    def recorded(self, message: Recorded) -> Recorded:
        store = self.number if message.sources is None else self._change.add_body
        return replace(message, body=store(Body(message.raw, message.facts)))


def _new_part(message: Recorded, blocks: tuple[int, ...]) -> Body:
    """The message with only these blocks, each in the bytes that it came in."""
    if len(blocks) == len(message.facts.blocks):
        return Body(message.raw, message.facts)
    content = raw_blocks(Sent("", message.raw, message.facts))
    return Body.of(
        wire.encode(wire.fields(message.raw) | {"content": [content[n] for n in blocks]})
    )


def _with_part(message: Recorded, blocks: tuple[int, ...], said: Recorded) -> Recorded:
    """The message, now that these of its blocks have joined the transcript as `said`."""
    if len(blocks) == len(message.facts.blocks):
        return said
    sources = list(message.sources or [OWN] * len(message.facts.blocks))
    for index, block in enumerate(blocks):
        sources[block] = Source(said.number, (index,))
    return replace(message, number=message.number or said.number, body=0, sources=tuple(sources))


async def _append(
    change: Change,
    window: Window,
    bodies: list[Body],
    stored: _BodyIndex,
    origin: Origin,
    calls: Mapping[int, StoredCall],
) -> tuple[Window, list[Recorded]]:
    """Add these messages. `calls` wrote some, by their place among them."""
    first, start = change.row.messages + 1, 0
    numbers = {body.raw: stored.number(body) for body in bodies}
    for place, call in calls.items():
        window = await appending.append(change, window, bodies[start:place], origin, stored=numbers)
        ending = Ending(call.report().stop_reason or "")
        window = appending.append_reply(change, window, bodies[place], ending, call=call.row.number)
        start = place + 1
    window = await appending.append(change, window, bodies[start:], origin, stored=numbers)
    nodes = enumerate(bodies, first)
    return window, [Recorded(node, numbers[body.raw], body.raw, body.facts) for node, body in nodes]


async def _window_at(change: Change, head: int) -> Window:
    """The window that ends at `head`, cut from the cached one where possible."""
    cached = change.cached.window or Window()
    later = cached.messages_from(head + 1)
    if later and later[0].parent == head >= cached.branch_state.start:
        (node,) = await change.nodes([head])
        branch_state = spans.decode_note(node.span.note).branch_state
        if branch_state.frames_like(cached.branch_state):
            return Window.of(cached.messages[: -len(later)], branch_state, _ANY_MARKERS)
    window = await change.window_at(head)
    if window.markers is _ANY_MARKERS and not window.relayed:
        return window
    return Window.of(window.messages, window.branch_state, _ANY_MARKERS)


def _recipe(
    frame: Recipe,
    sent: list[Recorded],
    omitted: tuple[Omission, ...],
    window: Window,
    history: History,
) -> Recipe:
    summary = (
        next((known.number for known in sent if has_summary(known.facts)), 0) if omitted else 0
    )
    rewritten = [known for known in sent if known.sources is not None]
    return replace(
        frame,
        messages=ranges.extend((), [known.number for known in sent]),
        bodies=ranges.extend((), [known.body for known in sent]),
        omitted=omitted,
        summary=summary,
        sources={known.body: known.sources or () for known in rewritten},
        rewritten=_lost_blocks(rewritten, window, history) if rewritten else {},
    )


def _lost_blocks(
    rewritten: list[Recorded], window: Window, history: History
) -> dict[int, tuple[int, ...]]:
    """For each message that these carry, the blocks that they do not carry as they were said."""
    kept: dict[int, tuple[int, ...]] = {known.number: () for known in rewritten}
    for known in rewritten:
        for source in known.sources or ():
            kept[source.message] = kept.get(source.message, ()) + source.blocks * (
                not source.changed
            )
    kept.pop(0, None)
    # What is older than the window is as it was in the last request, or it would have been read.
    earlier = history.recipe.rewritten if history.recipe else {}
    found = {number: earlier.get(number, ()) for number in kept}
    said: Sequence[Message] = window.messages
    if len(history.path) > len(said):
        said = [*history.path, *said]
    for message in said:
        if (blocks := kept.get(message.number)) is not None:
            found[message.number] = tuple(
                [index for index in range(len(message.facts.blocks)) if index not in blocks]
            )
    return found


async def _omissions(
    change: Change,
    incoming: Incoming,
    known: Sequence[Recorded],
    carried: set[int],
    window: Window,
) -> tuple[Omission, ...]:
    """The stretches of the path up to the window's head that a request does not carry."""
    if len(carried) == window.depth:
        return ()
    summaries = [each.number for each in known if each.number and has_summary(each.facts)]
    summary, newest = min(summaries, default=0), max(carried, default=0)
    is_summarising = bool(incoming.settings.get("compaction"))
    empty = {each.number for each in window.messages if not each.facts.blocks}

    def reason(number: int) -> str | None:
        if number in carried:
            return None
        if number < summary:
            return "compacted"
        if is_summarising and number > newest:
            return "kept_verbatim"
        return "empty_reply" if number in empty else CLIENT

    found, first = [], window.messages[0]
    path = [each.number for each in window.messages]
    is_unbroken = first.depth + len(path) == window.depth
    if first.depth and is_unbroken and min(carried, default=first.number) >= first.number:
        # All that is older than the window is left out, and need not be read.
        before = "compacted" if summary else CLIENT
        found.append(Omission(window.branch_state.root, first.parent, first.depth, before))
    elif len(path) < window.depth:
        path = ranges.expand(await transcript.path(change, window.head))
    for why, group in groupby(path, key=reason):
        if why:
            numbers = list(group)
            found.append(Omission(numbers[0], numbers[-1], len(numbers), why))
    return tuple(found)


def _placed(incoming: Incoming, recipe: Recipe, sent: list[Recorded], window: Window) -> Placement:
    facts, raws = [known.facts for known in sent], [known.raw for known in sent]
    # A window's outline grows with it, so it need not be made anew for a long history.
    is_as_stored = facts == [message.facts for message in window.sent]
    outline = window.outline() if is_as_stored else Outline().extended(facts, raws)
    settings = wire.decode(recipe.inherited.encode() or b"{}", dict) | incoming.settings
    request = Request(recipe, raws, incoming.digest, len(incoming.body), settings, outline)
    return Placement(request, window)
