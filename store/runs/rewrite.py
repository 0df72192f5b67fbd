"""Writing a branch that is the current one with some of its messages replaced."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple, cast

from msgspec.structs import replace

from store.context import display, ranges, text
from store.context.history import summaries
from store.context.history.window import Window
from store.context.message import Body, Message, Origin
from store.context.requests.structure import CLOSED
from store.conversations import appending, transcript
from store.pins import following
from store.records import offload, spans
from store.records.change import Change
from store.records.spans import Node

_ORDINARY_STOPS = ("", "end_turn", "tool_use")


class _Copy(NamedTuple):
    body: Body
    unsaid: tuple[int, ...]


async def branch(change: Change, changes: Mapping[int, Sequence[Body]]) -> None:
    """Move the head to a copy of the transcript in which `changes` replace those messages.

    The copy begins at the first change. Summaries cover what they did, and replies end as they did.
    """
    current = await change.window()
    changes = _without_abandoned_calls(current, changes)
    old, first = current.branch_state, min(changes)
    numbers = [
        n for n in ranges.expand(await transcript.path(change, change.row.head)) if n >= first
    ]
    nodes = await change.nodes(numbers)
    messages = await change.messages(nodes)
    bodies = [changes.get(each.number, [Body(each.raw, each.facts)]) for each in messages]
    ends = list(accumulate(map(len, bodies), initial=change.row.messages))

    def through(number: int) -> int:
        """The last message that is, or copies, one up to `number`."""
        return ends[bisect_right(numbers, number)] if number >= first else number

    window = await change.window_at(messages[0].parent)
    branch_state = replace(
        window.branch_state,
        prefix=old.prefix,
        context_tokens=old.context_tokens,
        container=old.container,
        container_expires=old.container_expires,
        unbound_through=ends[-1],  # Thinking is bound to the messages as they were.
        stripped_through=through(old.stripped_through),
        relayed_through=through(old.relayed_through),
        pin_tools=old.pin_tools,
        pinned_through=through(old.pinned_through),
    )
    window = window.extended([], branch_state)
    stored = {each.raw: each.body for each in messages}
    # A copy of OnRecord's own words, even an edited one, must not pass for the user's.
    own = {
        new[0].raw: node.span.origin
        for node, new in zip(nodes, bodies, strict=True)
        if new and node.span.origin in display.NOT_SAID
    }
    copies = await offload.for_messages(
        [each.raw for each in messages], lambda: list(map(_copies, nodes, messages, bodies))
    )
    plain: list[_Copy] = []
    for node, message, new in zip(nodes, messages, copies, strict=True):
        was = spans.decode_note(node.span.note).branch_state
        is_summary = was.summary == message.number
        is_ordinary = message.ending.stop_reason in _ORDINARY_STOPS and not is_summary
        if is_ordinary or not new or new[0].body.facts.role != "assistant":
            plain += new
            continue
        window = await _append(change, window, plain, stored, own)
        keep_from = 0
        if is_summary and was.start < message.number:
            keep_from = was.start if was.start < first else ends[numbers.index(was.start)] + 1
        window = _append_reply(change, window, message, new[0], is_summary, keep_from)
        plain = new[1:]
    change.move_head(await _append(change, window, plain, stored, own))
    places = zip(numbers, bodies, ends, strict=False)
    moved = {number: list(enumerate(new, end + 1)) for number, new, end in places}
    await following.to_repair(change, messages, moved)


def _copies(node: Node, old: Message, new: Sequence[Body]) -> list[_Copy]:
    """What takes a message's place, with the blocks marked that would show more than it did."""
    if [body.raw for body in new] == [old.raw]:
        return [_Copy(new[0], node.unsaid)]
    said = display.said(old.facts.role, text.blocks_of(old.raw), node.span.origin, node.unsaid)
    return [_Copy(body, display.newly_shown(text.blocks_of(body.raw), said)) for body in new]


def _without_abandoned_calls(
    window: Window, changes: Mapping[int, Sequence[Body]]
) -> Mapping[int, Sequence[Body]]:
    """Extend the changes to drop what belongs to a server call that an edited message has lost."""
    touched = ranges.expand(window.adjusted.get("abandoned_server_call", ()))
    if changes.keys().isdisjoint(touched):
        return changes
    sent = {each.number: [Body(each.raw, each.facts)] for each in window.sent}
    return {**{number: sent.get(number, []) for number in touched}, **changes}


async def _append(
    change: Change,
    window: Window,
    copies: list[_Copy],
    stored: Mapping[bytes, int],
    own: Mapping[bytes, str],
) -> Window:
    def origin(body: Body) -> Origin:
        if body.raw in own:
            return cast(Origin, own[body.raw])
        return "closure" if body.raw not in stored and CLOSED.encode() in body.raw else "repair"

    for (name, unsaid), group in groupby(copies, lambda each: (origin(each.body), each.unsaid)):
        bodies = [each.body for each in group]
        window = await appending.append(change, window, bodies, name, stored=stored, unsaid=unsaid)
    return window


def _append_reply(
    change: Change, window: Window, old: Message, copy: _Copy, is_summary: bool, keep_from: int
) -> Window:
    body, unsaid = copy
    number, branch_state = appending.reserve(change), window.branch_state
    if is_summary and not summaries.holds_summary(body):
        # A summary that has become text still stands in for what came before it.
        branch_state = summaries.state_after_summary(
            window, branch_state, replace(old, number=number), keep_from
        )
    return appending.append_reply(
        change,
        window,
        body,
        # An edit starts from the form that is sent, which has no unfinished blocks.
        old.ending if body.raw == old.raw else replace(old.ending, unfinished=()),
        call=0,
        number=number,
        origin="repair",
        branch_state=branch_state,
        keep_from=keep_from,
        unsaid=unsaid,
    )
