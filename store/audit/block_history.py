"""For one block: which calls saw it, when it left, why, and which summary replaced it."""

from typing import NamedTuple

import msgspec

from store.audit.call_views import CallViewLoader, TransitionReport, call_ranges
from store.audit.transitions import Presence, State
from store.audit.visibility import CallView, SummaryBlock, Visibility
from store.errors import NotFound
from store.records import ids, paging
from store.records.paging import Paging
from store.records.snapshot import Snapshot


class HistoryQuery(Paging, kw_only=True):
    index: paging.Number = 0


class FateReport(msgspec.Struct, kw_only=True):
    state: str
    basis: str
    cause: str | None
    summary_id: str | None
    summary_index: int  # The summary's block in that message.


class FateRange(FateReport, kw_only=True):
    first_call_id: str
    last_call_id: str
    calls: int
    left: bool  # It was in view on this branch, and is gone from the first of these calls.
    other_reader: str | None  # A pass that did not write the reply, if it had more of the block.
    other_reader_fate: FateReport | None
    identical_message_id: str | None  # A message with the same bytes that was sent in its stead.


class BlockHistory(msgspec.Struct, kw_only=True):
    message_id: str
    index: int
    type: str
    headline: str
    transitions: list[TransitionReport]
    data: list[FateRange]
    next_page: str | None


class _BlockVerdict(NamedTuple):
    visibility: Visibility
    other_reader: str | None = None
    other: Visibility | None = None
    identical: int = 0


def fate_report(snapshot: Snapshot, visibility: Visibility) -> FateReport:
    summary = ids.optional_message_id(snapshot.id, visibility.summary)
    return FateReport(
        state=visibility.state,
        basis=visibility.basis,
        cause=visibility.cause,
        summary_id=summary,
        summary_index=visibility.summary_index,
    )


async def history(snapshot: Snapshot, number: int, query: HistoryQuery) -> BlockHistory:
    (message,) = await snapshot.messages(await snapshot.nodes([number]), keep=False)
    blocks, name = message.facts.blocks, snapshot.message_id(number)
    if query.index >= len(blocks):
        raise NotFound(f"{name} has no block {query.index}. It has {len(blocks)}, counted from 0.")

    def judge(view: CallView) -> _BlockVerdict:
        return _judge(view, number, message.body, query.index)

    found = await call_ranges(CallViewLoader(snapshot), query, judge, _presence)
    data = [
        FateRange(
            **msgspec.structs.asdict(fate_report(snapshot, verdict.visibility)),
            first_call_id=ids.call_id(snapshot.id, first),
            last_call_id=ids.call_id(snapshot.id, last),
            calls=last - first + 1,
            left=left,
            other_reader=verdict.other_reader,
            other_reader_fate=verdict.other and fate_report(snapshot, verdict.other),
            identical_message_id=ids.optional_message_id(snapshot.id, verdict.identical),
        )
        for first, last, verdict, left in found.data
    ]
    kind = blocks[query.index].type
    return BlockHistory(
        message_id=name,
        index=query.index,
        type=kind,
        headline=found.headline,
        transitions=found.transitions,
        data=data,
        next_page=found.next_page,
    )


def _judge(view: CallView, message: int, body: int, index: int) -> _BlockVerdict:
    visibility = view.in_reply(message, index)
    if visibility.state == "other_branch":
        # A caller that rewrites its history sends the same content under new message numbers.
        twins = (view.layout.message_at(position) for position, _ in view.layout.carrying([body]))
        return _BlockVerdict(visibility, identical=next(twins, 0))
    others = [(view.block(message, index, number), number) for number in view.readers()[1]]
    if others and visibility.state != "seen":
        other, number = max(others, key=lambda each: each[0].rank)
        if other.may_be_seen and other.rank > visibility.rank:
            return _BlockVerdict(visibility, view.passes[number].kind, other)
    return _BlockVerdict(visibility)


def _presence(verdict: _BlockVerdict) -> Presence:
    visibility = verdict.visibility
    states: dict[str, State] = {"seen": "seen", "unknown": "cannot_tell"}
    summary = SummaryBlock(visibility.summary, visibility.summary_index)
    return Presence(
        states.get(visibility.state, "gone"), visibility.basis, visibility.cause, summary
    )
