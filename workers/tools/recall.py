"""`recall`: the model searches and re-reads its own branch of the transcript.

The API does not say which results it cleared, so the whole branch is open to it, less what the
model was never meant to read again. A search scans the branch and holds only the best places. The
search index cannot serve it, since that knows neither tool results nor the insides of words.
"""

import heapq
import re
from contextlib import aclosing
from typing import Annotated, NamedTuple

import msgspec

from store.context import ranges, text, wire
from store.context.blocks import FROM_CODE, THINKING, Block
from store.context.history import resend
from store.context.history.window import Window
from store.context.message import Message
from store.context.requests import builtin_tools
from store.conversations import transcript
from store.errors import InvalidInput, NotFound
from store.records import ids
from store.records.snapshot import Snapshot

MAX_CALLS = 8  # In one reply, since each may read the whole branch.
MAX_READ = 8000  # Characters.
MAX_HITS = 100
HITS_AT_ONCE = 10
_MAX_TERMS = 12
_BEFORE_HIT, _SNIPPET = 120, 400

Given = Annotated[str, msgspec.Meta(max_length=500)]
Terms = dict[str, re.Pattern[str]]


class RecallInput(msgspec.Struct):
    query: Given = ""
    message_id: Given = ""
    tool_use_id: Given = ""
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0


class RecallHit(NamedTuple):
    """A match. Hits compare as tuples, and the greater is the better."""

    score: int
    may_be_forgotten: bool
    message: int
    offset: int
    snippet: str


class _RecallPassage(NamedTuple):
    block: Block
    label: str
    words: str


class Recall:
    def __init__(self, snapshot: Snapshot, window: Window) -> None:
        self._snapshot = snapshot
        self._window = window
        self._calls = 0

    async def answer(self, given: object) -> str:
        """Search or read. InvalidInput says what the model has to do differently."""
        asked = wire.decode(wire.encode(given), RecallInput, "recall")
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise InvalidInput(f"At most {MAX_CALLS} recalls are run at once. Call it again.")
        if asked.tool_use_id or asked.message_id:
            return _part(await self._read(asked), asked.offset)
        if not asked.query.strip():
            raise InvalidInput("Give `query`, `message_id` or `tool_use_id`.")
        return await self._search(asked.query, asked.offset)

    async def _read(self, asked: RecallInput) -> str:
        numbers, unread = await self._branch(), set[str]()
        passages: list[_RecallPassage] = []
        if call := asked.tool_use_id:
            for message in await self._back_to({call}, numbers):
                passages += (p for p in _passages(message, unread) if p.block.tool_use_id == call)
        else:
            for message in await self._with_its_calls(asked.message_id, numbers):
                passages = _passages(message, unread)  # The last is the one that was asked for.
        if not passages:
            raise InvalidInput("Nothing that can be re-read has that id. Search with `query`.")
        return "".join(label + words for _, label, words in passages)

    async def _with_its_calls(self, message_id: str, numbers: list[int]) -> list[Message]:
        """A message, after those whose calls it answers: they decide whether it may be read."""
        try:
            number = ids.parse_message(self._snapshot.id, message_id)
        except NotFound:
            return []
        if number not in numbers:
            return []
        nodes = await self._snapshot.nodes([number])
        (message,) = await self._snapshot.messages(nodes, keep=False)
        calls = {block.tool_use_id for block in message.facts.blocks} - {""}
        return await self._back_to(calls, numbers[: numbers.index(number) + 1]) or [message]

    async def _back_to(self, calls: set[str], numbers: list[int]) -> list[Message]:
        """The messages that make or answer these calls, oldest first. It reads back no further."""
        found: list[Message] = []
        async with aclosing(transcript.scan(self._snapshot, numbers[::-1])) as newest_first:
            async for _, message in newest_first:
                if not calls:
                    break
                if own := [block for block in message.facts.blocks if block.tool_use_id in calls]:
                    found.append(message)
                    calls = calls - {block.tool_use_id for block in own if block.name}
        return found[::-1]

    async def _search(self, query: str, skip: int) -> str:
        phrase = " ".join(query.lower().split())
        words = sorted(set(re.findall(r"\w+", phrase)), key=lambda word: (-len(word), word))
        terms = {term: _as_whole_word(term) for term in (phrase, *words[:_MAX_TERMS])}
        best: list[RecallHit] = []
        unread: set[str] = set()
        async for _, message in transcript.scan(self._snapshot, await self._branch()):
            for hit in self._hits(message, unread, terms):
                (heapq.heappushpop if len(best) == MAX_HITS else heapq.heappush)(best, hit)
        hits = sorted(best, reverse=True)[skip : skip + HITS_AT_ONCE]
        rows = [
            f"message_id {self._snapshot.message_id(hit.message)}, offset {hit.offset}:"
            f" {hit.snippet}"
            for hit in hits
        ]
        if len(best) > skip + HITS_AT_ONCE:
            rows.append(f"[More matches follow. Search again with `offset` {skip + HITS_AT_ONCE}.]")
        return "\n\n".join(rows) or "Nothing matches."

    def _hits(self, message: Message, unread: set[str], terms: Terms) -> list[RecallHit]:
        hits, offset = [], 0
        for block, label, words in _passages(message, unread):
            lowered = words.lower()
            if found := [term for term in terms if term in lowered]:
                start = max(lowered.index(found[0]) - _BEFORE_HIT, 0)
                is_summarised = message.number < self._window.branch_state.start
                forgotten = is_summarised or bool(block.tool_use_id)
                snippet = label + words[start : start + _SNIPPET].rstrip()
                at = offset + len(label) + start if start else offset
                # Longer terms are rarer, so they count for more. A whole word counts double.
                score = sum(len(t) * (2 if terms[t].search(lowered) else 1) for t in found)
                hits.append(RecallHit(score, forgotten, message.number, at, snippet))
            offset += len(label) + len(words)
        return hits

    async def _branch(self) -> list[int]:
        return ranges.expand(await transcript.path(self._snapshot, self._window.head))


def _passages(message: Message, unread: set[str]) -> list[_RecallPassage]:
    """The blocks that have text and may be read again.

    Given messages oldest first, `unread` gathers recall's own calls and those made from code.
    """
    facts, withheld = message.facts, resend.withheld(message)
    content = text.blocks_of(message.raw)
    passages = []
    for block in facts.blocks:
        if block.tool_use_id and (block.flags & FROM_CODE or block.name == builtin_tools.RECALL):
            unread.add(block.tool_use_id)
        if facts.expires or block.type in THINKING or block.index in withheld:
            continue
        if block.tool_use_id not in unread and (words := text.readable(content[block.index])):
            label = f"{facts.role} {block.type} {block.tool_use_id}".rstrip()
            passages.append(_RecallPassage(block, f"[{label[:200]}]\n", f"{words}\n"))
    return passages


def _as_whole_word(term: str) -> re.Pattern[str]:
    literal = re.escape(term)  # It goes first, which lets the search skip ahead.
    return re.compile(rf"{literal}(?<!\w{literal})(?!\w)")


def _part(whole: str, offset: int) -> str:
    end = offset + MAX_READ
    if offset >= len(whole):
        raise InvalidInput(f"`offset` must be less than {len(whole)}, the length of the text.")
    if end >= len(whole):
        return whole[offset:]
    return f"{whole[offset:end]}\n[{len(whole) - end} characters follow. Go on at `offset` {end}.]"
