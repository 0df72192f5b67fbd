"""Transcripts, views and usage, laid out for a terminal.

What has a line for every block is made of bare segments. Rich's own texts and tables take seconds
over a long conversation.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from store.calls.views import ViewReport
from store.cli.terminal import plain, table, visible
from store.context import authors, text, wire
from store.context.blocks import content_blocks
from store.context.requests.recipe import CLIENT
from store.context.wire import Json
from store.conversations.transcript import MessageReport
from store.usage.totals import Total, UsageReport

SIMULATED = Text("Simulated: no real model was called.", "magenta")
_GAP = "   "
_STYLES = {"seen": "green", "cleared": "yellow", "dropped": "yellow", "unknown": "red"}
_BOLD, _DIM = Style(bold=True), Style(dim=True)


class _Row(NamedTuple):
    number: str
    role: str
    label: str
    words: str
    state: str
    style: str  # Of the state.


def transcript(messages: Sequence[MessageReport]) -> RenderableType:
    return Segments(segment for each in messages for segment in _message(each))


def state(name: str, basis: str) -> Text:
    return Text(*_state(name, basis))


def message_number(message_id: str) -> str:
    return message_id.rpartition("_")[2] if message_id.startswith("msg_") else ""


def view(
    report: ViewReport, messages: Sequence[MessageReport], width: int, added: Iterable[Json] = ()
) -> RenderableType:
    """The transcript on the left, and what became of each block on the right.

    `added` are the blocks that the client put in.
    """
    own = iter(added)
    by_id = {each.id: (visible(each.role), _blocks(each)) for each in messages}
    rows = [_Row("#", "Role", "", "Transcript", "In this call", "none")]
    for gap in report.omitted:
        numbers = f"{message_number(gap.first_message_id)}-{message_number(gap.last_message_id)}"
        label = f"{gap.count} messages were not sent"
        rows.append(_Row(numbers, "", label, "", gap.reason.replace("_", " "), "cyan"))
    for row in report.blocks:
        role, blocks = by_id.get(row.message_id, ("", []))
        block = blocks[row.index] if row.index < len(blocks) else {"type": row.type}
        words, style = _state(row.state, row.basis)
        if row.message_id == report.call_id and row.cause == CLIENT:
            role, block = CLIENT, next(own, block)
        elif row.cause == CLIENT:
            words = f"{row.state} by client"
        described = _described(block, width)
        rows.append(_Row(message_number(row.message_id), role, *described, words, style))
    passes = (
        "no passes" if report.number is None else f"pass {report.number + 1} of {report.passes}"
    )
    heading = plain(f"{report.call_id} · {report.model or 'no model'} · {passes}", "bold")
    caveats = [plain(f"Caveat: {caveat['message']}", "dim") for caveat in report.caveats]
    return Group(heading, *[SIMULATED] * report.simulated, Segments(_grid(rows, width)), *caveats)


def usage(report: UsageReport) -> RenderableType:
    amounts = ("Calls", "Input", "Output", "Cache write", "Cache read", "Cost", "Top level omits")
    grid = table(report.group_by.capitalize(), *amounts, right=amounts)
    for total in report.data:
        _add_total(grid, plain(total.key or "(none)"), total)
    grid.add_section()
    _add_total(grid, Text("Total", "bold"), report.total)
    notes = [Text("≥ marks a lower bound: some usage is not known.")] * report.total.lower_bound
    if simulated := report.total.simulated_calls:
        notes.append(Text(f"{simulated} of these calls were simulated.", "magenta"))
    return Group(grid, *notes)


def _message(report: MessageReport) -> Iterator[Segment]:
    marks = [report.id, *[report.origin] * (report.origin not in ("caller", "model"))]
    marks += filter(None, [authors.ending(report.stop_reason), report.call_id])
    yield Segment(report.author, _BOLD)
    yield Segment(f"  {' · '.join(marks)}", _DIM)
    for label, words in map(_described, _blocks(report)):
        yield Segment(f"\n{label}", _DIM)
        yield Segment(words)
    yield Segment("\n\n")


def _grid(rows: Sequence[_Row], width: int) -> Iterator[Segment]:
    """Lay out the rows as a table, with the first as its heading."""
    sizes = (
        (len(row.number), len(row.role), cell_len(row.label + row.words), len(row.state))
        for row in rows
    )
    numbers, roles, longest, states = map(max, zip(*sizes, strict=True))
    fixed = numbers + roles + states + 3 * len(_GAP)
    room = max(1, min(longest, width - fixed))  # The transcript gives way, never the state.
    for place, row in enumerate(rows):
        line = row.label + row.words
        line = (
            set_cell_size(line, room)
            if cell_len(line) <= room
            else f"{set_cell_size(line, room - 1)}…"
        )
        yield Segment(f"{row.number:>{numbers}}{_GAP}{row.role:{roles}}{_GAP}")
        yield Segment(line[: len(row.label)], _DIM)
        yield Segment(line[len(row.label) :] + _GAP)
        yield Segment(row.state, Style.parse(row.style))
        yield Segment("\n" if place else f"\n{'─' * (fixed + room)}\n")


def _blocks(message: MessageReport) -> list[Json]:
    return content_blocks({"content": wire.decode(message.content, object)})


def _described(block: Json, limit: int | None = None) -> tuple[str, str]:
    """A block's kind, unless it is plain text, and what can be read of it."""
    kind = "summary" if block["type"] == "compaction" else block["type"]
    label = "" if kind == "text" else f"[{visible(kind, limit)}] "
    return label, visible(text.readable(block), limit)


@cache
def _state(name: str, basis: str) -> tuple[str, str]:
    """A state's words and their style. What is not certain always says so."""
    words = {"inferred": f"probably {name} (inferred)", "none": "unknown"}
    style = _STYLES.get(name, "cyan") + " italic" * (basis == "inferred")
    return words.get(basis, f"{name} ({basis})"), style


def _add_total(grid: Table, label: Text, total: Total) -> None:
    used = total.usage
    counts = (
        total.calls,
        used.input_tokens,
        used.output_tokens,
        used.cache_creation_input_tokens,
        used.cache_read_input_tokens,
    )
    cost = f"{'≥ ' * total.lower_bound}${total.cost_usd}"
    omitted = f"${total.left_out_of_top_level.cost_usd}"
    grid.add_row(label, *(f"{count:,}" for count in counts), cost, omitted)
