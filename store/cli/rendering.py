"""Transcripts, views and usage, laid out for a terminal."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from store.cli.terminal import plain, table
from store.context import text, wire
from store.context.blocks import content_blocks
from store.context.wire import Json
from store.records.calling.usage import Total, UsageReport
from store.records.calling.views import ViewReport
from store.records.transcript import MessageReport

SIMULATED = Text("Simulated: no real model was called.", "magenta")
_GAP = "   "
_STYLES = {"seen": "green", "cleared": "yellow", "dropped": "yellow", "unknown": "red"}


@dataclass
class _Grid:
    """A heading and one line for each block. Rich's own table takes seconds over a long view."""

    rows: Sequence[tuple[Text, ...]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = [max(cell.cell_len for cell in column) for column in zip(*self.rows, strict=True)]
        spare = options.max_width - sum(widths) - len(_GAP) * (len(widths) - 1)
        widths[2] = max(1, widths[2] + min(spare, 0))  # The transcript gives way, never the state.
        for place, (number, role, words, fate) in enumerate(self.rows):
            yield Segment(f"{number.plain:>{widths[0]}}{_GAP}{role.plain:{widths[1]}}{_GAP}")
            words.truncate(widths[2], overflow="ellipsis", pad=True)
            if words.spans:
                yield from words.render(console)
            else:
                yield Segment(words.plain, console.get_style(words.style or "none"))
            yield Segment(_GAP + fate.plain, console.get_style(fate.style or "none"))
            yield Segment("\n" if place else f"\n{'─' * (options.max_width - max(spare, 0))}\n")


def blocks_of(message: MessageReport) -> list[Json]:
    return content_blocks({"content": wire.decode(message.content, object)})


def describe(block: Json, limit: int | None = None) -> Text:
    """A block's kind, unless it is plain text, and what can be read of it."""
    kind = "summary" if block["type"] == "compaction" else block["type"]
    label = Text() if kind == "text" else plain(f"[{kind}] ", "dim")
    return Text.assemble(label, plain(text.readable(block), limit=limit))


def message(report: MessageReport) -> RenderableType:
    marks = [report.id, *[report.origin] * (report.origin not in ("caller", "model"))]
    marks += ["cancelled"] * report.cancelled
    heading = Text.assemble((report.role, "bold"), "  ", (" · ".join(marks), "dim"))
    if report.call_id:
        heading.append(f" · {report.call_id}", "dim")
    return Group(heading, *map(describe, blocks_of(report)), Text())


def state(name: str, basis: str) -> Text:
    """What is not certain always says so."""
    words = {"inferred": f"probably {name} (inferred)", "none": "unknown"}
    style = _STYLES.get(name, "cyan") + " italic" * (basis == "inferred")
    return Text(words.get(basis, f"{name} ({basis})"), style)


def view(report: ViewReport, messages: Sequence[MessageReport], width: int) -> RenderableType:
    """The transcript on the left, and what became of each block on the right."""
    by_id = {each.id: (each.role, blocks_of(each)) for each in messages}
    rows = [tuple(Text(each) for each in ("#", "Role", "Transcript", "In this call"))]
    for gap in report.omitted:
        numbers = Text(f"{_number(gap.first_message_id)}-{_number(gap.last_message_id)}")
        words = Text(f"{gap.count} messages were not sent", "dim")
        rows.append((numbers, Text(), words, Text(gap.reason.replace("_", " "), "cyan")))
    for row in report.blocks:
        role, blocks = by_id.get(row.message_id, ("", []))
        block = blocks[row.index] if row.index < len(blocks) else {"type": row.type}
        number = Text(_number(row.message_id))
        rows.append((number, Text(role), describe(block, width), state(row.state, row.basis)))
    grid = _Grid(rows)
    passes = (
        "no passes" if report.number is None else f"pass {report.number + 1} of {report.passes}"
    )
    heading = plain(f"{report.call_id} · {report.model or 'no model'} · {passes}", "bold")
    caveats = [plain(f"Caveat: {caveat['message']}", "dim") for caveat in report.caveats]
    return Group(heading, *[SIMULATED] * report.simulated, grid, *caveats)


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


def _number(message_id: str) -> str:
    return message_id.rpartition("_")[2] if message_id.startswith("msg_") else ""
