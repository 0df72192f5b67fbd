"""One pass of a call, message by message: the transcript beside what the model had of it."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from store.audit.visibility import REPLY, CallView, Visibility
from store.calls.call_reports import StoredCall
from store.console import content, wording
from store.console.content import ShownBlock
from store.context import ranges
from store.context.blocks import read_facts
from store.context.requests.recipe import CLIENT, Recipe, Source
from store.conversations import transcript
from store.files import given

PAGE_MESSAGES = 60


class StateCount(NamedTuple):
    visibility: Visibility
    messages: int  # How many have a block in this state.
    newest: int


class Pair(NamedTuple):
    said: ShownBlock | None  # None if only the request has it.
    sent: ShownBlock
    visibility: Visibility


@dataclass(frozen=True, slots=True)
class Line:
    number: int  # 0 for what is not in the transcript.
    role: str
    pairs: list[Pair]
    is_reply: bool = False
    stop_reason: str = ""

    @property
    def replacement(self) -> Visibility | None:
        """The visibility that all its blocks share, if a summary stands in for all of it."""
        visibilities = {pair.visibility for pair in self.pairs}
        visibility = visibilities.pop() if len(visibilities) == 1 and self.number else None
        return visibility if visibility and visibility.state == "compacted" else None


@dataclass(frozen=True, slots=True)
class Passage:
    """Messages in a row that one summary replaced, or that none did."""

    lines: list[Line]
    replacement: Visibility | None
    summary: ShownBlock | None


@dataclass(frozen=True, slots=True)
class Alignment:
    passages: list[Passage]
    positions: range  # This page's places among all the messages, from 1.
    total: int
    earlier: int | None  # A message on the page before.
    later: int | None
    first: int
    counts: list[StateCount]


async def align(call: StoredCall, call_view: CallView, number: int | None, at: int) -> Alignment:
    """The page that holds message `at`; by default the last, with the reply."""
    numbers = await _messages_of(call)
    place = min(bisect_left(numbers, at), len(numbers) - 1) if at else len(numbers) - 1
    end = len(numbers) - (len(numbers) - 1 - place) // PAGE_MESSAGES * PAGE_MESSAGES
    start = max(end - PAGE_MESSAGES, 0)
    reader = _Aligner(call, call_view, number)
    lines = await reader.lines(numbers[start:end], is_last=end == len(numbers))
    passages = [
        Passage(list(group), by, await reader.summary(by.summary) if by else None)
        for by, group in groupby(lines, key=lambda line: line.replacement)
    ]
    return Alignment(
        passages,
        range(start + 1, end + 1),
        len(numbers),
        numbers[start - 1] if start else None,
        numbers[end] if end < len(numbers) else None,
        numbers[0] if numbers else 0,
        _counts(call_view, number, numbers),
    )


async def _messages_of(call: StoredCall) -> list[int]:
    """The transcript that the call answered, anything else that it sent, and its reply."""
    path = ranges.expand(await transcript.path(call.snapshot, call.row.parent))
    sent = [*ranges.expand(call.recipe.messages), *call.recipe.rewritten]
    return sorted({*path, *sent, call.row.reply} - {0})


def _counts(call_view: CallView, number: int | None, numbers: list[int]) -> list[StateCount]:
    found: dict[Visibility, list[int]] = {}
    for message in numbers:
        for visibility in set(map(wording.as_drawn, call_view.blocks(message, number))):
            found.setdefault(visibility, []).append(message)
    found.pop(REPLY, None)
    return [
        StateCount(visibility, len(each), each[-1])
        for visibility, each in sorted(found.items(), key=_order)
    ]


def _stand_in_author(recipe: Recipe, sources: Sequence[Source] | None, piece: ShownBlock) -> str:
    """Who wrote a block that only the request has."""
    source = sources[piece.index] if sources else Source()
    is_clients = not source.blocks or recipe.remover(source.message, source.blocks[0]) == CLIENT
    return CLIENT if is_clients else "onrecord"


def _order(counted: tuple[Visibility, list[int]]) -> tuple[bool, Visibility]:
    return counted[0].state != "seen", counted[0]


class _Aligner:
    def __init__(self, call: StoredCall, call_view: CallView, number: int | None) -> None:
        self.call, self.call_view, self.number = call, call_view, number
        self.snapshot = call.snapshot
        self.tools: dict[str, str] = {}

    async def _with_texts(self, message: given.AnyMessage) -> bytes:
        return (await given.with_texts(self.snapshot, message, content.FILE_TEXT_BYTES)).raw

    async def lines(self, numbers: list[int], *, is_last: bool) -> list[Line]:
        call_view, added, lines = self.call_view, await self._added({*numbers, 0}), []
        async for node, message in transcript.scan(self.snapshot, numbers):
            source = (self.tools, message.facts.role, node.span.origin)
            said = sent = content.shown_blocks(await self._with_texts(message), *source)
            is_whole = node.number not in self.call.recipe.rewritten
            if is_whole and (body := call_view.body_of(node.number)) not in (0, node.body):
                sent = content.shown_blocks(
                    await self._with_texts((await self.snapshot.bodies([body]))[body]), *source
                )
            states = call_view.blocks(node.number, self.number)
            pairs = [
                Pair(said[n] if n < len(said) else None, block, states[min(n, len(states) - 1)])
                for n, block in enumerate(sent)
            ]
            is_reply = node.number == self.call.row.reply
            if is_reply:
                lines += added.pop(0, [])
            lines += added.get(node.number, [])
            role, stop_reason = message.facts.role, message.ending.stop_reason
            lines.append(Line(node.number, role, pairs, is_reply, stop_reason))
        if is_last:
            lines += added.get(0, [])
        if is_last and not self.call.row.reply and (reply := await self.call.reply()):
            written = zip(
                content.shown_blocks(reply.raw, self.tools, "assistant"),
                call_view.reply_blocks(self.number),
                strict=False,
            )
            lines.append(Line(0, "assistant", [Pair(None, *pair) for pair in written], True))
        return lines

    async def summary(self, message: int) -> ShownBlock | None:
        """The summary in a message that this pass read. With 0, in a reply that is not stored."""
        if message:
            (stored,) = await self.snapshot.messages(await self.snapshot.nodes([message]))
            raw, visibilities = stored.raw, self.call_view.blocks(message, self.number)
        elif reply := await self.call.reply():
            raw, visibilities = reply.raw, self.call_view.reply_blocks(self.number)
        else:
            return None
        read = [
            piece
            for piece, visibility in zip(content.shown_blocks(raw, {}), visibilities, strict=False)
            if piece.type == "compaction" and visibility.may_be_seen
        ]
        return read[-1] if read else None

    async def _added(self, followers: set[int]) -> dict[int, list[Line]]:
        """What only the request has, by which of these messages follows it; 0 at the end."""
        recipe, view, added = self.call.recipe, self.call_view, dict[int, list[Line]]()
        sent = zip(ranges.expand(recipe.messages), ranges.expand(recipe.bodies), strict=True)
        follower = 0
        for position, (number, body) in reversed(list(enumerate(sent))):
            follower, sources = number or follower, recipe.sources.get(body)
            own = [n for n, each in enumerate(sources or ()) if each.changed or not each.message]
            if follower not in followers or (number and not own):
                continue
            stored = (await self.snapshot.bodies([body]))[body] if body else None
            raw = stored.raw if stored else recipe.literals[position].encode()
            role, start = read_facts(raw).role, view.layout.start(position)
            origin = "note" if self.call.row.run or recipe.replay else ""  # A filler is OnRecord's.
            states = view.blocks_at(position, self.number) if stored else None
            pairs = [
                Pair(
                    None,
                    replace(piece, author=_stand_in_author(recipe, sources, piece))
                    if stored
                    else piece,
                    states[piece.index] if states else view.at(start + piece.index, self.number),
                )
                for piece in content.shown_blocks(raw, self.tools, role, "" if stored else origin)
                if not number or piece.index in own
            ]
            added.setdefault(follower, []).insert(0, Line(0, role, pairs))
        return added
