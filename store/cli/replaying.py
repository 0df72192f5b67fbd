"""Making a replay from the command line, and laying its answers out side by side."""

import re
import sys
from collections import Counter
from itertools import zip_longest

import typer
from msgspec.structs import replace
from rich.console import Group, RenderableType
from rich.text import Text

from store.audit.replay import replays
from store.audit.replay.replays import ChosenBlock, ReplayOrder
from store.audit.replay.reports import ComparedCall, ReplayEstimate, ReplayReport
from store.cli import rendering, terminal
from store.cli.shared import counted, print_json
from store.cli.terminal import plain, table
from store.context import authors, text
from store.context.blocks import THINKING
from store.errors import InvalidInput
from store.records.callers import COMMAND_LINE
from store.records.store import Store
from store.upstream.client import Upstream

_BLOCK = re.compile(r"(msg_\w+)(?::(\d{1,6}))?", re.ASCII)
_MAX_LISTED = 50


def read_order(restore: list[str], samples: int, *, dry_run: bool) -> ReplayOrder:
    if restore == ["all"]:
        return ReplayOrder("all", samples, dry_run)
    chosen = []
    for each in restore:
        if not (found := _BLOCK.fullmatch(each)):
            raise InvalidInput(f"--restore: {each[:80]!r} is not MESSAGE_ID or MESSAGE_ID:INDEX.")
        chosen.append(ChosenBlock(found[1], int(found[2] or 0)))
    return ReplayOrder(chosen, samples, dry_run)


async def replay(
    store: Store, call_id: str, order: ReplayOrder, *, asks: bool, as_json: bool
) -> None:
    """Give the estimate first, and in a terminal ask before spending. Fails if a sample does."""
    upstream = Upstream(store)
    try:
        report = await replays.replay(upstream, COMMAND_LINE, call_id, replace(order, dry_run=True))
        if report.estimate and not order.dry_run:
            terminal.console(stderr=True).print(_estimate(report.estimate))
            if asks and sys.stdin.isatty():
                typer.confirm("Make these calls?", abort=True, err=True)
            report = await replays.replay(upstream, COMMAND_LINE, call_id, order)
    finally:
        await upstream.close()
    if as_json:
        print_json(report)
    else:
        terminal.console().print(_plan(report) if order.dry_run else side_by_side(report))
    if any(each.status != "completed" for each in (*report.as_was, *report.restored)):
        raise typer.Exit(1)


def side_by_side(report: ReplayReport) -> RenderableType:
    grid = table("Original", "As it was", "Restored")
    for row in zip_longest([report.original], report.as_was, report.restored):
        grid.add_row(*(_answer(each) if each else "" for each in row))
    is_simulated = any(each.simulated for each in report.as_was)
    cost = f"The replay cost {'at least ' * report.lower_bound}${report.cost_usd}."
    return Group(*[rendering.SIMULATED] * is_simulated, grid, *_notes(report), Text(cost))


def _plan(report: ReplayReport) -> RenderableType:
    blocks, grid = report.original.blocks, table("To restore", "Type", "In the original call")
    for each in blocks[:_MAX_LISTED]:
        state = rendering.state(each.state, each.basis)
        grid.add_row(f"{each.message_id}:{each.index}", plain(each.type), state)
    more = [f"And {len(blocks) - _MAX_LISTED:,} more, which --json lists."]
    return Group(
        *[grid] * bool(blocks),
        *more * (len(blocks) > _MAX_LISTED),
        *_notes(report),
        *([_estimate(report.estimate)] if report.estimate else []),
        "This was a dry run. Nothing was sent.",
    )


def _estimate(estimate: ReplayEstimate) -> Text:
    size = f"{counted(estimate.calls, 'call')} will read about {estimate.input_tokens:,} tokens"
    if estimate.cost_usd is None or estimate.max_cost_usd is None:
        return Text(f"{size}. The model has no price.")
    likely, most = float(estimate.cost_usd), float(estimate.max_cost_usd)
    return Text(f"{size}, for about ${likely:.4f}, or ${most:.4f} if every answer fills its limit.")


def _answer(call: ComparedCall) -> Text:
    lines = [Text(call.id, "dim")]
    for state, count in Counter((each.state, each.basis) for each in call.blocks).items():
        lines.append(Text.assemble(f"{counted(count, 'block')} ", rendering.state(*state)))
    for block in call.content:
        if block["type"] == "text":
            lines.append(plain(text.readable(block)))
        elif block["type"] not in (*THINKING, "compaction"):
            kind = f"{block['type']}, not run" if call.replay_of else block["type"]
            lines.append(plain(f"[{kind}] {text.readable(block)}", limit=400))
    if call.status != "completed":
        lines.append(plain(f"{call.status}: {call.error.message if call.error else ''}", "red"))
    elif ending := authors.ending(call.stop_reason):
        lines.append(plain(ending, "red"))
    return Text("\n").join([*lines, Text()])


def _notes(report: ReplayReport) -> list[Text]:
    sides = {"As it was": report.differences.as_was, "Restored": report.differences.restored}
    differences = [
        Text(
            f"{side}: {' '.join(each.message for each in found) or 'Nothing had to change.'}", "dim"
        )
        for side, found in sides.items()
    ]
    return [*differences, *map(Text, report.caveats)]
