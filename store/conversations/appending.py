"""Adding messages to the tree. Nothing here checks whether the API would take them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise

import msgspec
from msgspec.structs import replace

from store.context import wire
from store.context.history import markers, summaries
from store.context.history.turns import Problem
from store.context.history.window import Window
from store.context.message import Body, BranchState, Ending, Message, Origin
from store.context.requests import refusals, structure
from store.conversations import bound_settings, details
from store.db.statements import new
from store.db.tables.conversations import Span
from store.errors import Conflict, InvalidInput, OnRecordError, TooLarge
from store.files import references
from store.records import committed, offload, spans
from store.records.change import Change
from store.records.spans import Note

_FEW_BODIES = 8


async def read_bodies(messages: Sequence[msgspec.Raw | bytes]) -> list[Body]:
    """Parse a caller's messages, keeping the bytes that each came in."""
    if len(messages) > refusals.MAX_MESSAGES:
        raise TooLarge(f"messages: at most {refusals.MAX_MESSAGES:,} can be sent at once.")
    raws = enumerate(map(bytes, messages))
    bodies = (Body.of(raw, f"messages.{index}") for index, raw in raws)
    return await offload.for_messages(messages, lambda: list(bodies))


def user_message(content: object) -> Body:
    return Body.of(wire.encode({"role": "user", "content": content}))


def closure(calls: Iterable[str]) -> Body:
    """A message of marked error results, for tool calls that nobody will answer."""
    return user_message(structure.closing_results(calls))


def answered_by(bodies: Iterable[Body]) -> set[str]:
    blocks = (block for body in bodies for block in body.facts.blocks)
    return {block.tool_use_id for block in blocks if block.type == "tool_result"}


async def append_input(
    change: Change, window: Window, bodies: Sequence[Body], *, close: bool = False, run: int = 0
) -> Window:
    """Add a caller's messages after `window`, unless the API would then refuse the history."""
    closing = await check_input(change, window, bodies, close=close)
    window = await append(change, window, closing, "closure", run=run)
    return await append(change, window, bodies, "caller", run=run)


async def check_input(
    change: Change, window: Window, bodies: Sequence[Body], *, close: bool = False
) -> list[Body]:
    """Raise if the API would refuse these messages. Gives any closure that has to precede them."""
    answered = answered_by(bodies) if close else set()
    abandoned = [call for call in window.turn.pending if close and call not in answered]
    closing = [closure(abandoned)] if abandoned else []
    if closing:
        window = window.extended(unstored_messages(closing, window), window.branch_state)
    settings, raws = await bound_settings.bind(change), [body.raw for body in bodies]
    if problem := await offload.for_messages(
        raws, lambda: refusals.find(settings, window, unstored_messages(bodies, window))
    ):
        raise refusal(change, problem)
    await references.check_messages(change, bodies)
    return closing


def refusal(change: Change, problem: Problem) -> OnRecordError:
    if problem.code == "request_too_large":
        return TooLarge(str(problem), code=problem.code)
    if problem.field.startswith("history"):
        way_out = f"GET /v1/conversations/{change.public_id}/repair offers a repair."
        return Conflict(f"The API would refuse {problem} {way_out}", code="needs_repair")
    if problem.code == "tool_calls_pending":
        return Conflict(str(problem), code=problem.code)
    return InvalidInput(str(problem), code=problem.code)


async def append(
    change: Change,
    window: Window,
    bodies: Sequence[Body],
    origin: Origin,
    *,
    run: int = 0,
    stored: Mapping[bytes, int] | None = None,
    unsaid: tuple[int, ...] = (),
) -> Window:
    """Add messages after `window`, without moving the head. `stored` names bodies to reuse."""
    work = partial(_append, change, window, bodies, origin, run, stored or {}, unsaid)
    return await offload.for_messages([body.raw for body in bodies], work)


def _append(
    change: Change,
    window: Window,
    bodies: Sequence[Body],
    origin: Origin,
    run: int,
    stored: Mapping[bytes, int],
    unsaid: tuple[int, ...],
) -> Window:
    known = _known_bodies(change, window, bodies) | dict(stored)
    for group in _split_at_summaries(bodies):
        messages: list[Message] = []
        parent, depth = window.head, window.depth
        for body in group:
            if body.raw not in known:
                known[body.raw] = change.add_body(body)
            number = reserve(change)
            messages.append(Message(number, parent, depth, known[body.raw], body.raw, body.facts))
            parent, depth = number, depth + 1
        branch_state = window.branch_state
        if origin in ("gateway", "import"):
            if any(map(markers.count, messages)):
                branch_state = replace(branch_state, relayed_through=parent)
            if branch_state.carried and "signed_compaction" in window.features:
                # Its client sent no older system message, and later thinking is bound to that.
                branch_state = replace(branch_state, carried={})
        window = _write_spans(change, window, messages, branch_state, origin, unsaid, run=run)
    return window


def append_reply(
    change: Change,
    window: Window,
    body: Body,
    ending: Ending,
    *,
    call: int,
    run: int = 0,
    number: int = 0,
    origin: Origin = "model",
    branch_state: BranchState | None = None,
    keep_from: int | None = 0,
    unsaid: tuple[int, ...] = (),
) -> Window:
    """Add a call's reply after `window`, without moving the head. `number` may be reserved.

    After a summary, the messages from `keep_from` on are still sent; with None, all of them are.
    """
    body_number = _known_bodies(change, window, [body]).get(body.raw) or change.add_body(body)
    number = number or reserve(change)
    message = Message(number, window.head, window.depth, body_number, body.raw, body.facts, ending)
    branch_state = branch_state or window.branch_state
    return _write_spans(
        change,
        window,
        [message],
        branch_state,
        origin,
        unsaid,
        run=run,
        call=call,
        keep_from=keep_from,
    )


def reserve(change: Change) -> int:
    change.row.messages += 1
    return change.row.messages


def write_span(change: Change, span: Span, raws: Iterable[bytes]) -> None:
    change.spans.append(span)
    change.record("messages", span.first, committed.messages(span, raws))


def _write_spans(
    change: Change,
    window: Window,
    messages: list[Message],
    branch_state: BranchState,
    origin: Origin,
    unsaid: tuple[int, ...],
    *,
    run: int,
    call: int = 0,
    keep_from: int | None = 0,
) -> Window:
    first = messages[0]
    references.note(change, messages)
    covers = 0
    if not branch_state.root:
        branch_state = replace(branch_state, root=first.number, start=first.number)
    if summaries.holds_summary(first):
        if keep_from is not None:
            branch_state = summaries.state_after_summary(window, branch_state, first, keep_from)
        covers = next((m.parent for m in window.messages if m.number == keep_from), first.parent)
    for logged_at, group in _span_groups(change, messages):
        steps = tuple(later.body - earlier.body for earlier, later in pairwise(group))
        note = Note(branch_state, first.ending, covers, () if set(steps) <= {1} else steps, unsaid)
        span = new(
            Span,
            conversation=change.id,
            first=group[0].number,
            last=group[-1].number,
            parent=group[0].parent,
            depth=group[0].depth,
            body=group[0].body,
            origin=origin,
            run=run,
            call=call,
            created_at=change.now,
            logged_at=logged_at,
            note=spans.encode_note(note),
        )
        write_span(change, span, [message.raw for message in group])
    return window.extended(messages, branch_state)


def _span_groups(
    change: Change, messages: list[Message]
) -> Iterator[tuple[int | None, list[Message]]]:
    """The messages of each span, with the time that a log gives them."""
    for logged_at, same in groupby(messages, change.logged_at or (lambda message: None)):
        if logged_at:
            details.backdate(change, logged_at)
        group = list(same)
        for start in range(0, len(group), spans.MAX_MESSAGES):
            yield logged_at, group[start : start + spans.MAX_MESSAGES]


def _known_bodies(change: Change, window: Window, bodies: Sequence[Body]) -> dict[bytes, int]:
    """Bodies that equal one in this window, or in the one that a new branch leaves behind."""
    left = change.cached.window
    windows = (
        [window, left] if left and left is not window and left.head > window.head else [window]
    )
    if len(bodies) > _FEW_BODIES:
        return {m.raw: m.body for each in windows for m in each.messages}
    # Comparing bytes of different lengths is far cheaper than hashing a whole history.
    return {
        body.raw: match.body
        for body in bodies
        for each in windows
        if (match := each.holding(body.raw))
    }


def unstored_messages(bodies: Sequence[Body], window: Window) -> list[Message]:
    """Messages that are not stored, numbered so that they can follow `window`."""
    numbered = enumerate(bodies, window.head + 1)
    return [Message(number, 0, 0, 0, body.raw, body.facts) for number, body in numbered]


def _split_at_summaries(bodies: Sequence[Body]) -> Iterator[list[Body]]:
    """Split before each summary, which changes the branch state and so opens a span."""
    group: list[Body] = []
    for body in bodies:
        if group and summaries.holds_summary(body):
            yield group
            group = []
        group.append(body)
    if group:
        yield group
