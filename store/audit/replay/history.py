"""The messages of a replay, taken apart into blocks so that lost ones can be put back."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from store.context import wire
from store.context.blocks import CALLS, FROM_CODE, THINKING, Block, is_summary
from store.context.history.resend import Cut
from store.context.message import Body
from store.context.requests.recipe import Source
from store.context.settings import CLEAR_TOOL_USES
from store.context.view import Mark, Sent
from store.context.view.reading import raw_blocks

BlockKey = tuple[int, int]  # A message's number, and a block's index in it.

PLACEHOLDER = "[Cleared to save context.]"
_FILLER = Body.of(b'{"role":"user","content":"(Earlier messages are left out.)"}')
BLANKABLE = CALLS | {"tool_result", "mcp_tool_result"}  # Other results take no plain text.
_SEEN = Mark("seen", "derived", None)


class Carrier(msgspec.Struct, eq=False):
    """A message that can be sent as it is: a stored body, less its cut."""

    sent: Body
    number: int = 0
    body: int = 0  # 0 for a filler.
    cut: Cut | None = None
    sources: tuple[Source, ...] | None = None  # If a client rewrote it.

    def pieces(self, marks: Iterator[Mark] | None = None) -> list["SentBlock"]:
        """One piece for each block, or a single one for a message without any."""
        blocks = self.sent.facts.blocks
        if not blocks:
            return [SentBlock(self, None, b"", Source(self.number))]
        raws = raw_blocks(Sent("", self.sent.raw, self.sent.facts))
        return [
            SentBlock(self, block, bytes(raw), self._source(block), next(marks) if marks else _SEEN)
            for block, raw in zip(blocks, raws, strict=True)
        ]

    def _source(self, block: Block) -> Source:
        if self.sources:
            return self.sources[block.index]
        return Source(self.number, (block.index,)) if self.number else Source()


class SentBlock(msgspec.Struct, frozen=True):
    """One block of a request, with the blocks of the transcript that it stands for."""

    carrier: Carrier
    block: Block | None
    raw: bytes
    source: Source
    mark: Mark = _SEEN  # What became of it in the original call.

    @property
    def role(self) -> str:
        return self.carrier.sent.facts.role

    @property
    def type(self) -> str:
        return self.block.type if self.block else ""

    @property
    def tool_use_id(self) -> str:
        return self.block.tool_use_id if self.block else ""

    @property
    def is_summary(self) -> bool:
        return self.block is not None and is_summary(self.block)

    @property
    def keys(self) -> list[BlockKey]:
        """A message without blocks has the index -1."""
        message = self.source.message
        return [(message, index) for index in self.source.blocks or (-1,)] if message else []

    @property
    def may_be_cleared(self) -> bool:
        """Whether the API removed it, or may have, in a way that other settings undo."""
        is_in_doubt = self.mark.cause == CLEAR_TOOL_USES and self.mark.uncertain
        return self.mark.state in ("cleared", "compacted") or is_in_doubt

    def changed(self, raw: bytes) -> "SentBlock":
        """A stand-in for this piece."""
        source = replace(self.source, changed=True) if self.source.message else self.source
        return replace(self, raw=raw, source=source)


def with_partners(
    chosen: Iterable[BlockKey], said: Sequence[SentBlock], lost: set[BlockKey]
) -> set[BlockKey]:
    """The blocks with each one's lost call or result, since the API takes neither alone."""
    keys = set(chosen)
    calls = {each.tool_use_id for each in said if each.keys[0] in keys} - {""}
    return keys | ({each.keys[0] for each in said if each.tool_use_id in calls} & lost)


def restore(
    sent: Sequence[SentBlock], said: Sequence[SentBlock], chosen: set[BlockKey], *, is_all: bool
) -> list[SentBlock]:
    """The request's pieces with the chosen blocks of `said` in view.

    The API's clearing cannot spare single results, so those that stay cleared are blanked here.
    The API reads nothing before a summary, so where that stays, restored blocks go behind it.
    """
    summary = max((place for place, each in enumerate(sent) if each.is_summary), default=-1)
    head, rest = list(sent[: summary + 1]), list(sent[summary + 1 :])
    if is_all:
        head, rest = [], [each for each in sent if not each.is_summary]
    rest = [each for each in rest if not (each.source.changed and chosen.intersection(each.keys))]
    missing = chosen - {key for each in rest for key in each.keys}
    if not is_all:
        rest = [each if chosen.intersection(each.keys) else _blanked(each) for each in rest]
    if not missing and not (is_all and summary >= 0):
        return head + rest
    rest = [each for each in rest if each.carrier.body]  # Fillers are put in afresh.
    merged = _merged(rest, [each for each in said if each.keys[0] in missing])
    return _acceptable(head[-1:] + merged, sent[-1])


def open_server_calls(pieces: Sequence[SentBlock]) -> bool:
    """Whether the last turn left a server tool waiting, which the API would go on to run."""
    turns = [
        list(turn) for role, turn in groupby(pieces, attrgetter("role")) if role == "assistant"
    ]
    answered = {each.tool_use_id for each in pieces if each.type not in CALLS}
    calls = (
        each.block for turn in turns[-1:] for each in turn if each.block and each.type in CALLS
    )
    return any(
        call.flags & FROM_CODE if call.type == "tool_use" else call.tool_use_id not in answered
        for call in calls
    )


def bound_thinking(pieces: Sequence[SentBlock], original: Sequence[SentBlock]) -> Collection[int]:
    """The places of the thinking that no longer follows what it followed in `original`."""
    pairs = zip(pieces, original, strict=False)
    differing = (place for place, (one, other) in enumerate(pairs) if one.raw != other.raw)
    start = next(differing, min(len(pieces), len(original)))
    return {place for place in range(start, len(pieces)) if pieces[place].type in THINKING}


def _blanked(piece: SentBlock) -> SentBlock:
    if (piece.mark.state, piece.mark.cause) != ("cleared", CLEAR_TOOL_USES):
        return piece
    if piece.type in CALLS:
        return piece.changed(wire.encode(wire.fields(piece.raw) | {"input": {}}))
    if piece.type in BLANKABLE:
        return piece.changed(wire.encode(wire.fields(piece.raw) | {"content": PLACEHOLDER}))
    return piece


def _merged(sent: Sequence[SentBlock], restored: Sequence[SentBlock]) -> list[SentBlock]:
    """Both in the transcript's order. A client's own block stays with the rest of its message."""
    # A message is sent whole where it can be, so a restored block joins what is left of its own.
    carriers = {(each.source.message, each.role): each.carrier for each in sent}
    waiting = [
        replace(each, carrier=carriers.get((each.source.message, each.role), each.carrier))
        for each in reversed(restored)
    ]
    found = []
    for _, group in groupby(sent, attrgetter("carrier")):
        pieces = list(group)
        first = min((key[0] for each in pieces for key in each.keys), default=0)
        for piece in pieces:
            while waiting and waiting[-1].keys[0] < (piece.keys or [(first, -1)])[0]:
                found.append(waiting.pop())
            found.append(piece)
    return found + waiting[::-1]


def _acceptable(pieces: Sequence[SentBlock], last_sent: SentBlock) -> list[SentBlock]:
    """The pieces in an order that the API takes, with a filler wherever it wants a user's turn."""
    calls = {each.tool_use_id for each in pieces if each.type in CALLS}
    results = {each.tool_use_id for each in pieces if each.type not in CALLS}
    unpaired = (calls ^ results) - {""}
    paired = [each for each in pieces if each.tool_use_id not in unpaired]
    found: list[SentBlock] = []
    for is_reply, group in groupby(paired, lambda each: each.role == "assistant"):
        turn = list(group)
        if is_reply:
            found += _filler() if not (found or turn[0].is_summary) else []
            found += turn
            continue
        # Between two replies come results, then the user's words, then system messages.
        is_shown = any(each.role == "system" and each.block for each in turn)
        turn.sort(key=lambda each: (is_shown and each.role == "system", each.type != "tool_result"))
        follows_result = bool(found) and found[-1].type.endswith("_tool_result")
        if is_shown and turn[0].role == "system" and not follows_result:
            found += _filler()
        found += turn
    # A reply at the end would be one for the model to continue, unless the original was too.
    may_end = found[-1].is_summary or (found[-1].raw == last_sent.raw)
    return found + _filler() if found[-1].role == "assistant" and not may_end else found


def _filler() -> list[SentBlock]:
    return Carrier(_FILLER).pieces()
