"""A replay as callers receive it: the original beside its samples, each with its view."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
import sqlalchemy as sa

from store.audit.call_views import CallViewLoader
from store.audit.visibility import CallView
from store.calls import call_reports
from store.calls.call_reports import Adjustment, CallReport, StoredCall
from store.context import text
from store.context.billing.prices import usd
from store.context.requests.adjustments import ADJUSTMENTS
from store.context.requests.recipe import REPLAY, Recipe, ReplayLink
from store.context.view import BlockRow
from store.context.wire import Json
from store.db.statements import Query, columns, param, table
from store.db.tables.conversations import Call
from store.records import clock, ids
from store.records.snapshot import Snapshot

EVIDENCE = (
    "Samples are evidence, not proof: a model can answer the same request differently each time,"
    " and may have changed since the original call."
)
_NOTHING_LOST = "Nothing was cleared or compacted in this call, so both requests are the same."
_NOT_AS_IT_WAS = (
    "An as-was sample wrote a new summary, or seems to have had chosen content that the original"
    " call had not. See its view."
)
_NOT_RESTORED = (
    "A restored sample cannot be shown to have had all the chosen content. See its view."
)
_UNANSWERED = "Not every sample was answered. Each says why."
_OTHER_MODEL = "A sample was answered by another model than the original call was."

_call = columns(Call)
_REPLAYS = Query(
    sa.select(table(Call))
    .where(_call.conversation == param("conversation"), _call.number > param("after"))
    .where(_call.source == sa.literal_column(f"'{REPLAY}'"))
    .order_by(_call.number)
)


class ComparedCall(CallReport, kw_only=True):
    content: list[Json]  # Its answer.
    blocks: list[BlockRow]  # The chosen blocks, as they stood in its view.


class ReplayEstimate(msgspec.Struct):
    """For all the samples together, with nothing read from the cache. Null without a price."""

    calls: int
    input_tokens: int
    cost_usd: str | None  # If each answer is as long as the original.
    max_cost_usd: str | None  # If each runs to `max_tokens`. A budget holds this much.


class Differences(msgspec.Struct):
    """How each of the two requests differs from the original."""

    as_was: list[Adjustment]
    restored: list[Adjustment]


class ReplayReport(msgspec.Struct, kw_only=True):
    original: ComparedCall
    as_was: list[ComparedCall]  # Both are empty in a dry run.
    restored: list[ComparedCall]
    differences: Differences
    estimate: ReplayEstimate | None  # Given by a dry run.
    cost_usd: str
    lower_bound: bool
    caveats: list[str]


class EarlierReplay(msgspec.Struct):
    call_id: str  # Its first sample.
    started_at: datetime
    samples: int
    blocks: int


async def planned(
    call: StoredCall, recipes: Sequence[Recipe], link: ReplayLink, estimate: ReplayEstimate
) -> ReplayReport:
    """The report of a dry run. `recipes` are the as-was request's and the restored one's."""
    (original,) = await _compared([call], link)
    return ReplayReport(
        original=original,
        as_was=[],
        restored=[],
        differences=Differences(*map(_differences, recipes)),
        estimate=estimate,
        cost_usd=usd(0),
        lower_bound=False,
        caveats=[EVIDENCE, *[_NOTHING_LOST] * (not link.chosen)],
    )


async def made(snapshot: Snapshot, link: ReplayLink) -> ReplayReport:
    """The report of the replay that a sample's link names, as far as it has got."""
    samples = await call_reports.after(snapshot, link.first - 1, 2 * link.samples)
    original, *found = await _compared(
        [await call_reports.numbered(snapshot, link.of), *samples], link
    )
    as_was, restored = found[: link.samples], found[link.samples :]
    applies = {
        EVIDENCE: True,
        _NOTHING_LOST: not link.chosen,
        _UNANSWERED: any(each.status not in ("completed", "running") for each in found),
        _NOT_AS_IT_WAS: any(
            each.compacted or _in_view(each) - _in_view(original) for each in as_was
        ),
        _NOT_RESTORED: any(
            each.status == "completed" and len(_in_view(each)) < len(each.blocks)
            for each in restored
        ),
        _OTHER_MODEL: any(each.served_by not in (None, original.served_by) for each in found),
    }
    return ReplayReport(
        original=original,
        as_was=as_was,
        restored=restored,
        differences=Differences(_differences(samples[0].recipe), _differences(samples[-1].recipe)),
        estimate=None,
        cost_usd=usd(sum(each.row.cost for each in samples)),
        lower_bound=any(each.lower_bound for each in found),
        caveats=[caveat for caveat, holds in applies.items() if holds],
    )


async def earlier(call: StoredCall) -> list[EarlierReplay]:
    """The replays of a call, newest first."""
    snapshot = call.snapshot
    scope = {"conversation": snapshot.id, "after": call.row.number}
    rows = await snapshot.database.rows(Call, _REPLAYS, **scope)
    alike = [row for row in rows if row.parent == call.row.parent]
    return [
        EarlierReplay(
            each.public_id, clock.shown(each.row.started_at), link.samples, len(link.chosen)
        )
        for each in reversed(await call_reports.from_rows(snapshot, alike))
        if (link := each.recipe.replay)
        and (link.of, link.first) == (call.row.number, each.row.number)
    ]


async def _compared(calls: list[StoredCall], link: ReplayLink) -> list[ComparedCall]:
    views = await CallViewLoader(calls[0].snapshot).load(calls)
    found = []
    for call, view in zip(calls, views, strict=True):
        reply = await call.reply()
        found.append(
            ComparedCall(
                **msgspec.structs.asdict(call.report()),
                content=text.blocks_of(reply.raw) if reply else [],
                blocks=[_row(call.snapshot.id, view, *chosen) for chosen in link.chosen],
            )
        )
    return found


def _row(conversation: int, view: CallView, message: int, index: int, kind: str) -> BlockRow:
    state, basis, cause, *_ = view.block(message, index, view.readers()[0][-1])
    return BlockRow(ids.message_id(conversation, message), index, kind, state, basis, cause)


def _in_view(call: ComparedCall) -> set[tuple[str, int]]:
    """The chosen blocks that nothing kept from the model. Some kinds are never shown to one."""
    return {(b.message_id, b.index) for b in call.blocks if b.state in ("seen", "hidden")}


def _differences(recipe: Recipe) -> list[Adjustment]:
    return [
        Adjustment(name, ADJUSTMENTS[name], []) for name in recipe.adjustments if name != REPLAY
    ]
