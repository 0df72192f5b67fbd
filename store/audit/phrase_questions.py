"""For a phrase: whether one call had it in view, and which calls of a conversation did."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from store.audit import stored_places
from store.audit.block_history import FateReport, fate_report
from store.audit.call_views import CallViews, TransitionReport, call_ranges
from store.audit.phrases import Match, Phrase
from store.audit.stored_places import NOT_SEARCHED, Period, StoredPlace
from store.audit.transitions import Standing
from store.audit.verdicts import Answer, CallVerdict, PhraseFinder, Sighting
from store.audit.visibility import CallView, Fate, SummaryBlock
from store.calls.call_reports import StoredCall
from store.context import blocks
from store.context.message import Body
from store.context.view import Mark, marked_blocks
from store.records import ids, spans
from store.records.paging import Paging
from store.records.snapshot import Snapshot

MAX_LISTED = 200  # Of places and of unreadable blocks. An answer rests on all of them.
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


class _Judged(NamedTuple):
    verdict: CallVerdict
    summary: SummaryBlock = SummaryBlock()

    def standing(self) -> Standing:
        answer, basis, cause = self.verdict.reply
        state = "gone" if answer == "not_in_readable_text" else answer
        return Standing(state, basis, cause, self.summary)


class _Inquiry:
    """A phrase, and every message of the conversation that holds it."""

    def __init__(self, snapshot: Snapshot, phrase: str) -> None:
        self.snapshot = snapshot
        self.finder = PhraseFinder(Phrase(phrase))
        self.views_of_calls = CallViews(snapshot, self._search_body)
        self.written: list[tuple[int, Match]] = []
        # Across two messages, or in a field that no model reads.
        self.also_written: list[tuple[int, Match]] = []
        self._other_fields: dict[int, Match] = {}

    async def search(self) -> None:
        snapshot, matches = self.snapshot, self.finder.matches
        await self.views_of_calls.read_bodies([(1, snapshot.row.bodies)])
        if matches or self._other_fields:
            found = await spans.overlapping(
                snapshot.database, snapshot.id, 1, snapshot.row.messages
            )
            nodes = [spans.Node(n, s) for s in found for n in range(s.first, s.last + 1)]
            bodies = {node.number: node.body for node in nodes}
            for node in nodes:
                number, body = node.number, bodies[node.number]
                self.written += [(number, each) for each in matches.get(body, ())]
                if body in self._other_fields:
                    self.also_written.append((number, self._other_fields[body]))
                if match := self.finder.join(bodies.get(node.parent, 0), body):
                    self.also_written.append((node.parent, match))

    def judge(self, call_view: CallView) -> _Judged:
        verdict = self.finder.verdict(call_view)
        reply = verdict.reply
        if reply.answer in ("seen", "cannot_tell") or reply.cause == "refused":
            return _Judged(verdict)
        # The newest place that the call could have had says why the phrase is out of view.
        for message, match in self._written_before(call_view):
            if match.kind != "thinking":
                fate = call_view.in_reply(message, match.first)
                if fate.state not in ("other_branch", "reply", "seen"):
                    verdict = verdict._replace(reply=reply._replace(cause=fate.cause))
                    break
        if reply.answer != "summary_only" and verdict.reply.cause != "compaction":
            return _Judged(verdict)
        # Of several answering passes, the last that had as much as the call did.
        passes = call_view.readers()[0][::-1]
        alike = (n for n in passes if self.finder.in_pass(call_view, n).answer == reply.answer)
        return _Judged(verdict, call_view.summary(next(alike) if len(passes) > 1 else passes[0]))

    def answer(self, judged: _Judged) -> _PhraseAnswer:
        verdict, reply = judged.verdict, judged.verdict.reply
        return _PhraseAnswer(
            answer=reply.answer,
            basis=reply.basis,
            certain=Mark("", reply.basis, None).certain,
            explanation=verdict.explanation(),
            cause=reply.cause,
            summary_id=ids.optional_message_id(self.snapshot.id, judged.summary.message),
            summary_index=judged.summary.block,
            other_reader=verdict.other_reader,
        )

    def places(self, call_view: CallView) -> list[Sighting]:
        """Where the phrase stood when the call was made, what was most surely seen first."""
        passes = [
            self.finder.sightings(call_view, number) for number in reversed(call_view.readers()[0])
        ]
        found = [max(same, key=_prominence) for same in zip(*passes, strict=True)]
        found += [
            Sighting("message", message, match, call_view.fate(message, match.first))
            for message, match in self._written_before(call_view)
            if not call_view.body_of(message) and message != call_view.place.reply
        ]
        return sorted(found, key=_prominence, reverse=True)

    def _search_body(self, number: int, body: Body) -> None:
        self.finder.add(number, body)
        if not self.finder.matches.get(number) and (
            match := self.finder.phrase.in_other_fields(body.raw)
        ):
            self._other_fields[number] = match

    def _written_before(self, call_view: CallView) -> Iterator[tuple[int, Match]]:
        end = bisect_right(self.written, call_view.place.newest, key=lambda each: each[0])
        return map(self.written.__getitem__, reversed(range(end)))


async def in_call(call: StoredCall, phrase: str) -> CallAnswer:
    inquiry = _Inquiry(call.snapshot, phrase)
    await inquiry.search()
    (call_view,) = await inquiry.views_of_calls.over([call])
    verdicts = [inquiry.finder.in_pass(call_view, n) for n in range(len(call_view.view.passes))]
    places = inquiry.places(call_view)
    unreadable = await _unreadable(call, call_view)
    answer = inquiry.answer(inquiry.judge(call_view))
    if unreadable and answer.answer in ("not_in_readable_text", "summary_only"):
        answer.explanation += " It also had content that cannot be searched, which may hold them."
    return CallAnswer(
        **msgspec.structs.asdict(answer),
        call_id=call.public_id,
        simulated=bool(call.row.simulated),
        passes=[
            PassAnswer(number, call_view.view.passes[number].kind, each.answer, each.basis)
            for number, each in enumerate(verdicts)
        ],
        places=[_place(call.snapshot, each) for each in places[:MAX_LISTED]],
        place_count=len(places),
        unreadable=unreadable[:MAX_LISTED],
        unreadable_count=len(unreadable),
    )


async def in_conversation(snapshot: Snapshot, query: PhraseQuery) -> PhraseHistory:
    inquiry = _Inquiry(snapshot, query.phrase)
    await inquiry.search()
    found = await call_ranges(inquiry.views_of_calls, query, inquiry.judge, _Judged.standing)
    data = [
        PhraseRange(
            **msgspec.structs.asdict(inquiry.answer(judged)),
            first_call_id=ids.call_id(snapshot.id, first),
            last_call_id=ids.call_id(snapshot.id, last),
            calls=last - first + 1,
            left=left,
        )
        for first, last, judged, left in found.data
    ]
    written = sorted(inquiry.written + inquiry.also_written, key=lambda each: each[0])
    places = [
        Written(snapshot.message_id(message), match.first, match.type, match.excerpt)
        for message, match in written[:MAX_LISTED]
    ]
    elsewhere = await stored_places.find(snapshot, inquiry.finder.phrase, Period())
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


def _prominence(sighting: Sighting) -> tuple[bool, tuple[int, int]]:
    return sighting.match.kind != "thinking", sighting.fate.sightedness


def _place(snapshot: Snapshot, sighting: Sighting) -> Place:
    match, fate = sighting.match, sighting.fate
    if match.kind == "thinking" and fate.may_be_seen:
        fate = Fate("hidden", cause="thinking_text")
    return Place(
        **msgspec.structs.asdict(fate_report(snapshot, fate)),
        where=sighting.where,
        message_id=ids.optional_message_id(snapshot.id, sighting.message),
        index=match.first,
        type=match.type,
        name=sighting.name,
        excerpt=match.excerpt,
        counts=match.kind != "thinking",
    )


async def _unreadable(call: StoredCall, call_view: CallView) -> list[Unreadable]:
    """What any pass may have had that no search can look into."""
    sent, reply = await call.sent(), await call.reply()
    names = [each.id for each in (*sent, reply) if each]
    found: dict[tuple[int, int], Unreadable] = {}
    for number in range(len(call_view.view.passes)):
        for position, block, mark in marked_blocks(call_view.view, number, sent, reply):
            if block.flags and (mark.state == "seen" or mark.uncertain):
                for kind in islice(_kinds(block.flags), 1):
                    row = Unreadable(names[position], block.index, block.type, kind, *mark[:2])
                    found[position, block.index] = row
    servers = call.recipe.settings().get("mcp_servers") if call_view.view.passes else None
    definitions = [Unreadable(None, 0, "mcp_servers", "tool_definitions", "seen", "derived")]
    return [*found.values(), *(definitions if servers else ())]


def _kinds(flags: int) -> Iterator[str]:
    return (kind for flag, kind in _UNREADABLE.items() if flags & flag)
