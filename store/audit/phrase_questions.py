"""For a phrase: whether one call had it in view, and which calls of a conversation did."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from store.audit import stored_places
from store.audit.block_history import FateReport, fate_report
from store.audit.call_views import CallViewLoader, TransitionReport, call_ranges
from store.audit.phrases import Match, Phrase
from store.audit.stored_places import NOT_SEARCHED, StoredPlace
from store.audit.transitions import Presence
from store.audit.verdicts import EDIT, Answer, CallVerdict, Occurrence, PhraseFinder
from store.audit.visibility import CallView, SummaryBlock, Visibility
from store.calls.call_reports import StoredCall
from store.context import blocks
from store.context.message import Body
from store.context.view import Mark, marked_blocks
from store.files import given
from store.records import ids
from store.records.paging import Paging
from store.records.periods import Period
from store.records.snapshot import Snapshot

MAX_LISTED = 200  # Of places and of unreadable blocks. An answer rests on all of them.
_PASSES = {
    "message": "In this answering pass",
    "compaction": "In the summariser's pass",
    "declined": "In the pass that was declined",
    "unknown": "In this pass",
}
_UNREADABLE = {
    blocks.HAS_ENCRYPTED: "encrypted",
    blocks.HAS_REMOTE: "url_or_file",
    blocks.HAS_MEDIA: "image_or_pdf",
}


class PhraseQuery(Paging, kw_only=True):
    phrase: str


class Written(msgspec.Struct):
    message_id: str
    index: int
    type: str
    excerpt: str


class Place(FateReport, kw_only=True):
    where: str  # message, system, tool or output_format.
    message_id: str | None
    index: int
    type: str
    name: str | None
    excerpt: str
    counts: bool  # False for the text of thinking, which no model reads.


class Unreadable(msgspec.Struct):
    message_id: str | None
    index: int
    type: str
    kind: str
    state: str
    basis: str


class PassAnswer(msgspec.Struct, rename={"number": "pass"}):
    number: int
    kind: str
    answer: Answer
    basis: str


class _PhraseAnswer(msgspec.Struct, kw_only=True):
    answer: Answer
    basis: str
    certain: bool
    explanation: str
    cause: str | None
    summary_id: str | None
    summary_index: int
    other_reader: str | None  # A pass that did not write the reply, if it had more of the phrase.


class CallAnswer(_PhraseAnswer, kw_only=True):
    call_id: str
    simulated: bool
    passes: list[PassAnswer]
    places: list[Place]
    place_count: int
    unreadable: list[Unreadable]
    unreadable_count: int


class PhraseRange(_PhraseAnswer, kw_only=True):
    first_call_id: str
    last_call_id: str
    calls: int
    left: bool  # It was in view on this branch, and is gone from the first of these calls.


class PhraseHistory(msgspec.Struct, kw_only=True):
    headline: str
    transitions: list[TransitionReport]
    data: list[PhraseRange]
    places: list[Written]
    place_count: int
    elsewhere: list[StoredPlace]  # Where it is stored outside the transcript.
    elsewhere_count: int
    not_searched: list[str]
    next_page: str | None


class _JudgedCall(NamedTuple):
    verdict: CallVerdict
    summary: SummaryBlock = SummaryBlock()

    def presence(self) -> Presence:
        answer, basis, cause = self.verdict.reply
        state = "gone" if answer == "not_in_readable_text" else answer
        return Presence(state, basis, cause, self.summary)


class _PhraseSearch:
    """The search for one phrase in a conversation, with every message that holds it."""

    def __init__(self, snapshot: Snapshot, phrase: str) -> None:
        self.snapshot = snapshot
        self.finder = PhraseFinder(Phrase(phrase))
        self.loader = CallViewLoader(snapshot, self._search_body)
        self.written: list[tuple[int, Match]] = []
        # Across two messages, or in a field that no model reads.
        self.also_written: list[tuple[int, Match]] = []
        self._other_fields: dict[int, Match] = {}

    async def run(self) -> None:
        snapshot, matches = self.snapshot, self.finder.matches
        await self.loader.read_bodies([(1, snapshot.row.bodies)])
        if matches or self._other_fields:
            nodes = await stored_places.all_nodes(snapshot)
            bodies = {node.number: node.body for node in nodes}
            for node in nodes:
                number, body = node.number, bodies[node.number]
                self.written += [(number, each) for each in matches.get(body, ())]
                if body in self._other_fields:
                    self.also_written.append((number, self._other_fields[body]))
                if match := self.finder.join(bodies.get(node.parent, 0), body):
                    self.also_written.append((node.parent, match))

    def judge(self, view: CallView) -> _JudgedCall:
        verdict = self.finder.verdict(view)
        reply = verdict.reply
        if reply.answer in ("seen", "cannot_tell") or reply.cause == "refused":
            return _JudgedCall(verdict)
        # The newest place that the call could have had says why the phrase is out of view.
        for message, match in self._written_before(view):
            if match.kind != "thinking":
                visibility = view.in_reply(message, match.first)
                if visibility.state not in ("other_branch", "reply", "seen"):
                    verdict = verdict._replace(reply=reply._replace(cause=visibility.cause))
                    break
                is_unexplained = reply.answer == "not_in_readable_text" and not reply.cause
                if visibility.state == "other_branch" and is_unexplained:
                    verdict = verdict._replace(reply=reply._replace(cause=EDIT))
        if reply.answer != "summary_only" and verdict.reply.cause != "compaction":
            return _JudgedCall(verdict)
        # Of several answering passes, the last that had as much as the call did.
        passes = view.readers()[0][::-1]
        alike = (n for n in passes if self.finder.in_pass(view, n).answer == reply.answer)
        return _JudgedCall(verdict, view.summary(next(alike) if len(passes) > 1 else passes[0]))

    def answer(self, result: _JudgedCall) -> _PhraseAnswer:
        verdict, reply = result.verdict, result.verdict.reply
        return _PhraseAnswer(
            answer=reply.answer,
            basis=reply.basis,
            certain=Mark("", reply.basis, None).certain,
            explanation=verdict.explanation(),
            cause=reply.cause,
            summary_id=ids.optional_message_id(self.snapshot.id, result.summary.message),
            summary_index=result.summary.block,
            other_reader=verdict.other_reader,
        )

    def places(self, view: CallView) -> list[Occurrence]:
        """Where the phrase stood when the call was made, what was most surely seen first."""
        passes = [self.finder.occurrences(view, number) for number in reversed(view.readers()[0])]
        found = [max(same, key=_rank) for same in zip(*passes, strict=True)]
        found += [
            Occurrence("message", message, match, view.block(message, match.first))
            for message, match in self._written_before(view)
            if _is_unsent(view, message, match.first)
        ]
        return sorted(found, key=_rank, reverse=True)

    def _search_body(self, number: int, body: Body) -> None:
        self.finder.add(number, body)
        if self.finder.matches.get(number) or not self.finder.keywords.may_be_in(body.raw):
            return
        if match := self.finder.phrase.in_other_fields(body.raw):
            self._other_fields[number] = match

    def _written_before(self, view: CallView) -> Iterator[tuple[int, Match]]:
        end = bisect_right(self.written, view.place.newest, key=lambda each: each[0])
        return map(self.written.__getitem__, reversed(range(end)))


async def in_call(call: StoredCall, phrase: str, pass_number: int | None = None) -> CallAnswer:
    """Whether the passes that wrote the reply had the phrase, or else the one pass named."""
    search = _PhraseSearch(call.snapshot, phrase)
    await search.run()
    (view,) = await search.loader.load([call])
    if pass_number is not None:
        view.only_pass = view.stored.resolve(pass_number)
    verdicts = [search.finder.in_pass(view, n) for n in range(len(view.passes))]
    places = search.places(view)
    unreadable = await _unreadable(call, view)
    answer = search.answer(search.judge(view))
    if unreadable and answer.answer in ("not_in_readable_text", "summary_only"):
        answer.explanation += " It also had content that cannot be searched, which may hold them."
    if view.only_pass is not None and len(view.passes) > 1:
        answer.explanation = f"{_PASSES[view.passes[view.only_pass].kind]}: {answer.explanation}"
    return CallAnswer(
        **msgspec.structs.asdict(answer),
        call_id=call.public_id,
        simulated=bool(call.row.simulated),
        passes=[
            PassAnswer(number, view.passes[number].kind, each.answer, each.basis)
            for number, each in enumerate(verdicts)
        ],
        places=[_place(call.snapshot, each) for each in places[:MAX_LISTED]],
        place_count=len(places),
        unreadable=unreadable[:MAX_LISTED],
        unreadable_count=len(unreadable),
    )


async def in_conversation(snapshot: Snapshot, query: PhraseQuery) -> PhraseHistory:
    search = _PhraseSearch(snapshot, query.phrase)
    await search.run()
    found = await call_ranges(search.loader, query, search.judge, _JudgedCall.presence)
    data = [
        PhraseRange(
            **msgspec.structs.asdict(search.answer(result)),
            first_call_id=ids.call_id(snapshot.id, first),
            last_call_id=ids.call_id(snapshot.id, last),
            calls=last - first + 1,
            left=left,
        )
        for first, last, result, left in found.data
    ]
    written = sorted(search.written + search.also_written, key=lambda each: each[0])
    places = [
        Written(snapshot.message_id(message), match.first, match.type, match.excerpt)
        for message, match in written[:MAX_LISTED]
    ]
    elsewhere = await stored_places.find(snapshot, search.finder.phrase, Period())
    return PhraseHistory(
        headline=found.headline,
        transitions=found.transitions,
        data=data,
        places=places,
        place_count=len(written),
        elsewhere=elsewhere[:MAX_LISTED],
        elsewhere_count=len(elsewhere),
        not_searched=list(NOT_SEARCHED),
        next_page=found.next_page,
    )


def _is_unsent(view: CallView, message: int, index: int) -> bool:
    if message in view.recipe.rewritten:
        return index in view.recipe.rewritten[message]
    return not view.body_of(message) and message != view.place.reply


def _rank(occurrence: Occurrence) -> tuple[bool, tuple[int, int]]:
    return occurrence.match.kind != "thinking", occurrence.visibility.rank


def _place(snapshot: Snapshot, occurrence: Occurrence) -> Place:
    match, visibility = occurrence.match, occurrence.visibility
    if match.kind == "thinking" and visibility.may_be_seen:
        visibility = Visibility("hidden", cause="thinking_text")
    return Place(
        **msgspec.structs.asdict(fate_report(snapshot, visibility)),
        where=occurrence.where,
        message_id=ids.optional_message_id(snapshot.id, occurrence.message),
        index=match.first,
        type=match.type,
        name=occurrence.name,
        excerpt=match.excerpt,
        counts=match.kind != "thinking",
    )


async def _unreadable(call: StoredCall, view: CallView) -> list[Unreadable]:
    """The content that a pass may have seen but that cannot be searched."""
    sent, reply = await call.sent(), await call.reply()
    names = [each.id for each in (*sent, reply) if each]
    searched = {
        (position, index)
        for position, message in enumerate(sent)
        for index in await given.readable_blocks(call.snapshot, message)
    }
    found: dict[tuple[int, int], Unreadable] = {}
    for number in range(len(view.passes)) if view.only_pass is None else [view.only_pass]:
        for position, block, mark in marked_blocks(view.stored, number, sent, reply):
            kind = next((name for flag, name in _UNREADABLE.items() if block.flags & flag), None)
            if (
                kind
                and (position, block.index) not in searched
                and (mark.state == "seen" or mark.uncertain)
            ):
                row = Unreadable(names[position], block.index, block.type, kind, *mark[:2])
                found[position, block.index] = row
    servers = call.recipe.settings().get("mcp_servers") if view.passes else None
    definitions = [Unreadable(None, 0, "mcp_servers", "tool_definitions", "seen", "derived")]
    return [*found.values(), *(definitions if servers else ())]
