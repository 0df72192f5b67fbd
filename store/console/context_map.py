"""The context map: calls across, messages down, and in each cell what that call had of them.

Its size is bounded, whatever the conversation's. Where there are too many calls, a column shows
one real call out of several. Where there are too many messages, a row is a band of them, and a cell
has a stripe for every state that occurs there: it never picks one to stand for the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from store.audit import timeline
from store.audit.call_views import CallViewLoader
from store.audit.timeline import Step
from store.audit.visibility import NOT_WRITTEN, OTHER_BRANCH, CallView, Visibility
from store.calls.call_reports import StoredCall
from store.console import charts, content, edits, formats, wording
from store.console.charts import Bar, Chart
from store.console.content import ShownBlock
from store.console.rendering import block_link, link
from store.console.zoom import Zoom, named, split, widened, within
from store.context.pins.pin import Pin
from store.context.requests.recipe import REPLAY
from store.conversations import branches
from store.conversations.branches import BranchQuery
from store.records import ids, spans
from store.records.snapshot import Snapshot

MAX_COLUMNS = 48
MAX_ROWS = 96
MAX_LABELS = 48
BANDS = 32
_ORDER = ("compacted", "omitted", "cleared", "dropped", "hidden", "unknown", "unread", "seen")
_ORDER_OF = {state: n for n, state in enumerate((*_ORDER, "reply", "other_branch", "not_written"))}


class Stripe(NamedTuple):
    state: str
    grade: str
    title: str
    href: str


class RowLabel(NamedTuple):
    messages: range
    role: str
    piece: ShownBlock | None
    href: str
    is_copy: bool = False  # Of a pin.


@dataclass(frozen=True, slots=True)
class Column:
    steps: list[Step]  # The cells are those of the first.
    href: str
    cells: list[list[Stripe]]
    lost_a_pin: bool = False

    @property
    def events(self) -> list[str]:
        happened = {
            "cleared": any(step.cleared_more for step in self.steps),
            "compacted": any(step.compacted for step in self.steps),
            "failed": any(step.status not in ("completed", "running") for step in self.steps),
            "lost": self.lost_a_pin,
        }
        return [event for event, did in happened.items() if did]

    @property
    def name(self) -> str:
        return named("Call", range(self.steps[0].number, self.steps[-1].number + 1))


@dataclass(frozen=True, slots=True)
class ContextMap:
    calls: range
    messages: range
    columns: list[Column]
    rows: list[range]
    labels: list[RowLabel]
    rows_per_label: int
    context: Chart
    cost: Chart
    is_cost_partial: bool  # Some of the whole conversation's cost is unknown.
    moves: dict[str, str | None]  # Addresses of the maps next to this one and around it.
    hides_branches: bool  # Its cells are too coarse to show the other branches that there are.
    pinned: frozenset[int]  # The messages that hold a pinned block.

    @property
    def is_sampled(self) -> bool:
        return any(len(column.steps) > 1 for column in self.columns)

    @property
    def is_banded(self) -> bool:
        return len(self.messages) > MAX_ROWS

    def has_pin(self, label: RowLabel) -> bool:
        return label.is_copy or any(number in label.messages for number in self.pinned)

    @property
    def grades(self) -> set[str]:
        return {s.grade for column in self.columns for cell in column.cells for s in cell}

    @property
    def events(self) -> set[str]:
        return {event for column in self.columns for event in column.events}

    @property
    def legend(self) -> list[Visibility]:
        """The states on the map, each once."""
        found = {s.state for column in self.columns for cell in column.cells for s in cell}
        return [
            Visibility(state, "none" if state == "unknown" else "derived")
            for state in _ORDER_OF
            if state in found - {"not_written"}
        ]


async def draw(snapshot: Snapshot, zoom: Zoom, pins: Sequence[Pin] = ()) -> ContextMap | None:
    """Lay out the map. None if the conversation has no call, or no message, to show."""
    row = snapshot.row
    if not row.calls or not row.messages:
        return None
    steps = await timeline.read(snapshot)
    calls = within(zoom.first_call, zoom.last_call, row.calls)
    turns = [step for step in steps if step.source != REPLAY]  # A replay changed no answer.
    drawn = [step for step in turns if step.number in calls] or turns[-1:]
    groups = [drawn[each.start : each.stop] for each in split(range(len(drawn)), MAX_COLUMNS)]
    reader = CallViewLoader(snapshot)
    shown = await reader.calls([group[0].number for group in groups])
    call_views = await reader.load(shown)
    first, last = zoom.first_message, zoom.last_message
    if len(calls) < row.calls:
        (final,) = await reader.calls([drawn[-1].number])
        sent = [low for call in shown for low, high in call.recipe.messages if high]
        first = first or min(sent, default=1) - 2  # With a glimpse of what was not sent.
        last = last or max(n for c in (*shown, final) for n in (c.row.parent, c.row.reply))
    messages = within(first, last, row.messages)
    is_banded = len(messages) > MAX_ROWS
    grid = _Grid(snapshot, calls, messages, is_banded or len(groups) < len(drawn))
    labels = grid.bands(split(messages, BANDS)) if is_banded else await _labels(snapshot, messages)
    rows = [label.messages for label in labels]
    columns = [
        grid.column(group, call_view, rows)
        for group, call_view in zip(groups, call_views, strict=True)
    ]
    losses = {pin.loss.call for pin in pins if pin.loss}
    columns = [
        replace(column, lost_a_pin=not losses.isdisjoint(step.number for step in group))
        for column, group in zip(columns, groups, strict=True)
    ]
    per_label = -(-len(rows) // MAX_LABELS) or 1
    if per_label > 1:  # The rows are too thin for a line of text each.
        spanned = (rows[start : start + per_label] for start in range(0, len(rows), per_label))
        labels = grid.bands([range(each[0].start, each[-1].stop) for each in spanned])
    return ContextMap(
        calls,
        messages,
        columns,
        rows,
        labels,
        per_label,
        _context(columns, shown),
        Chart([_cost(column) for column in columns], charts.dollar_tick),
        any(step.is_cost_partial for step in steps),
        grid.moves(),
        grid.is_coarse and bool((await branches.page(snapshot, BranchQuery(limit=1))).data),
        frozenset(number for pin in pins for number, _ in pin.places),
    )


def around(snapshot: Snapshot, call: int) -> str:
    """The address of a map on which the call has a column of its own."""
    if snapshot.row.calls <= MAX_COLUMNS:
        return link("conversations", snapshot.public_id)
    calls = widened(range(call, call + 1), MAX_COLUMNS // 2, range(1, snapshot.row.calls + 1))
    return link("conversations", snapshot.public_id, first_call=calls[0], last_call=calls[-1])


@dataclass(frozen=True, slots=True)
class _Grid:
    snapshot: Snapshot
    calls: range
    messages: range
    is_coarse: bool  # A cell then leads to a closer map, and otherwise to its block.

    def column(self, steps: list[Step], call_view: CallView, rows: list[range]) -> Column:
        calls = range(steps[0].number, steps[-1].number + 1)
        call_id = ids.call_id(self.snapshot.id, call_view.call)
        page = link("calls", call_id)
        if self.is_coarse:
            nearby = widened(calls, MAX_COLUMNS // 2, self.calls)
            cells = [self._band(call_view, nearby, band) for band in rows]
        else:
            cells = [_message(call_view, band[0], call_id) for band in rows]
        return Column(steps, self._address(calls) if len(calls) > 1 else page, cells)

    def bands(self, bands: list[range]) -> list[RowLabel]:
        return [RowLabel(band, "", None, self._closer(self.calls, band)) for band in bands]

    def moves(self) -> dict[str, str | None]:
        calls, size, whole = self.calls, len(self.calls), range(1, self.snapshot.row.calls + 1)
        is_all = calls == whole and len(self.messages) == self.snapshot.row.messages

        def starting(first: int) -> str:
            return self._address(widened(range(first, first + size), size, whole))

        return {
            "earlier": starting(calls[0] - size) if calls[0] > 1 else None,
            "later": starting(calls[-1] + 1) if calls[-1] < whole[-1] else None,
            "out": None if is_all else self._address(widened(calls, 6 * size, whole)),
            "all": None if is_all else link("conversations", self.snapshot.public_id),
        }

    def _band(self, call_view: CallView, calls: range, band: range) -> list[Stripe]:
        # Other branches are left blank: within a band they cannot be told from unused numbers.
        visibilities = {
            NOT_WRITTEN if visibility == OTHER_BRANCH else wording.as_drawn(visibility)
            for visibility in call_view.tally(band[0], band[-1])
        }
        ordered = sorted(visibilities, key=lambda each: (_ORDER_OF[each.state], each.basis))
        if ordered == [NOT_WRITTEN]:
            return []
        states = ", ".join(wording.label(each).lower() for each in ordered if each != NOT_WRITTEN)
        title = f"Call {call_view.call:,}, {named('message', band)}: {states}"
        href = self._closer(calls, band)
        return [Stripe(each.state, wording.grade(each.basis), title, href) for each in ordered]

    def _closer(self, calls: range, band: range) -> str:
        return self._address(calls, widened(band, MAX_LABELS, self.messages))

    def _address(self, calls: range, messages: range | None = None) -> str:
        zoom = {"first_call": calls[0], "last_call": calls[-1]}
        if messages:
            zoom |= {"first_message": messages[0], "last_message": messages[-1]}
        return link("conversations", self.snapshot.public_id, **zoom)


async def _labels(snapshot: Snapshot, messages: range) -> list[RowLabel]:
    """A label for each message. A number set aside for a reply that never came gets none."""
    found = await spans.overlapping(snapshot.database, snapshot.id, messages[0], messages[-1])
    nodes = [node for number in messages if (node := spans.node(found, number))]
    labels, tools = [], dict[str, str]()
    for node, message in zip(nodes, await snapshot.messages(nodes, keep=False), strict=True):
        number, role = message.number, message.facts.role
        pieces = content.shown_blocks(message.raw, tools, role, node.span.origin)
        best = max(pieces, key=_label_priority, default=None)
        href = link("messages", snapshot.message_id(number))
        labels.append(
            RowLabel(range(number, number + 1), role, best, href, node.span.origin == "pin")
        )
    return labels


def _message(call_view: CallView, message: int, call_id: str) -> list[Stripe]:
    """A stripe for each state among the message's blocks, leading to the first block in it."""
    firsts: dict[Visibility, int] = {}
    for index, visibility in enumerate(call_view.blocks(message)):
        firsts.setdefault(wording.as_drawn(visibility), index)
    return [
        Stripe(
            visibility.state,
            wording.grade(visibility.basis),
            f"Call {call_view.call:,}, message {message:,}: {wording.label(visibility).lower()}",
            block_link(call_id, message, index),
        )
        for visibility, index in firsts.items()
        if visibility.state != "not_written"
    ]


def _context(columns: list[Column], shown: list[StoredCall]) -> Chart:
    bars = []
    for column, call in zip(columns, shown, strict=True):
        read = max(step.context_tokens for step in column.steps)
        layers, title = {}, f"{column.name}: at most {read:,} tokens read"
        if len(column.steps) == 1:
            report = call.report()
            cleared, summarised = edits.cleared_tokens(report), edits.summarised_tokens(report)
            layers = {"cleared": max(read, summarised) + cleared, "compacted": summarised}
            layers = {state: tokens for state, tokens in layers.items() if tokens > read}
            facts = {"read for the answer": read, "summarised": summarised, "cleared": cleared}
            known = ", ".join(f"{n:,} tokens {what}" for what, n in facts.items() if n)
            title = f"{column.name}: {known or 'no size was reported'}"
        bars.append(Bar(title, column.href, layers | {"seen": read}))
    triggers = [edits.triggers(call) for call in shown]
    lines = {state: [each.get(state) for each in triggers] for state in ("cleared", "compacted")}
    return Chart(bars, formats.short, lines)


def _cost(column: Column) -> Bar:
    cost = sum(step.cost for step in column.steps)
    compaction = sum(step.compaction_cost for step in column.steps)
    is_partial = any(step.is_cost_partial for step in column.steps)
    title = f"{column.name}: {'at least ' * is_partial}{formats.dollars(cost)}"
    title += f", of which compaction {formats.dollars(compaction)}" * bool(compaction)
    return Bar(title, column.href, {"compacted": cost, "spent": cost - compaction}, is_partial)


def _label_priority(piece: ShownBlock) -> tuple[bool, bool, bool]:
    return piece.type == "compaction", piece.type == "text", bool(piece.name)
