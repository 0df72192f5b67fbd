"""Aligning a request with known history: which of its blocks were said before, and where.

The newest reply that the history knows divides a request. Before it, the client may have removed,
changed, moved or added anything, and none of that is news. After it, a message either repeats the
next one whole, or is new. Bytes are compared first, so only what differs from the last request is
parsed.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property

import msgspec

from store.context.blocks import Block, is_summary
from store.context.requests.recipe import Source
from store.ingest import lookup, matching
from store.ingest.incoming import Incoming
from store.ingest.overlap import OWN, History, Overlap, Recorded, has_summary, numbers_in, resent

_NEARBY = 4  # Messages that are tried before the whole path is indexed.
_MAX_ALIKE = 64  # Of the blocks with one content, how many are tried.

_Spot = tuple[int, int]  # A message's place on the path, and a block's in the message.


def align(start: Overlap, incoming: Incoming) -> Overlap:
    """Align a request that does more than add to the last one. `start` is what it `repeated`."""
    return _Comparison(start.history, incoming).overlap(start)


def _shape(role: str, block: Block) -> tuple[object, ...]:
    """What two blocks must share to be the same one. It is known without parsing."""
    if block.tool_use_id or block.type == "compaction":
        return block.type, block.tool_use_id
    return block.type, role, block.size if block.type == "text" else 0


class _Comparison:
    def __init__(self, history: History, incoming: Incoming) -> None:
        self.history, self.path, self.incoming = history, history.path, incoming
        self._digests: dict[bytes, list[bytes]] = {}
        self._spots: dict[tuple[object, ...], dict[bytes, list[_Spot]]] = {}
        self._limit = 0  # The place after the newest reply that the request has.
        self._used: set[tuple[int, int]] = set()  # Blocks, by their message's number and index.
        self._touched: set[int] = set()  # The messages that have a block in `_used`.
        self._resent: set[int] = set()  # Those that were carried whole, as in the last request.

    def overlap(self, start: Overlap) -> Overlap:
        is_edit = len(start.known) > lookup.newest_reply(self.incoming)
        # A window that slides over alike turns can begin as the last one did.
        is_windowed = self.history.recipe and self.history.recipe.omitted
        if not (is_edit and start.known and not is_windowed) and (end := self._end(start)):
            known = self._up_to(*end)
            new = self._interleaved(known, self.path[end[1]].number)
            start = Overlap(self.history, known, max(numbers_in(known), default=0), new)
        return self._with_tail(start)

    def _end(self, start: Overlap) -> tuple[int, int] | None:
        """The position of the newest reply that the path has, and its place there."""
        for position in reversed(range(len(self.incoming.raws))):
            facts = self.incoming.facts(position)
            if facts.role != "assistant" and not has_summary(facts):
                continue
            best, places = (-1, 0), set()
            for place in self._places_of(position):
                places.add(place)
                best = max(best, (agreement := self._agreement(position, place), place))
                if agreement == min(position, _NEARBY):
                    break
            if not places:
                continue
            # After another prompt, a stock reply is chance. A prompt in another's place is an edit.
            is_swap = best[1] and self.path[best[1] - 1].parent == start.parent
            if best[0] or not (0 < len(start.known) < position and (len(places) > 1 or is_swap)):
                return position, best[1]
        return None

    def _places_of(self, position: int) -> Iterator[int]:
        """Where this reply may have been said, newest first."""
        facts, end = self.incoming.facts(position), len(self.path)
        recent = reversed(range(max(end - _NEARBY, 0), end))
        newest = next((at for at in recent if self.path[at].facts.role == "assistant"), None)
        is_prefill = position == len(self.incoming.raws) - 1
        if newest is not None and not is_prefill and self._reworded(position, newest) is not None:
            yield newest
        for index, block in reversed(list(enumerate(facts.blocks))):
            if facts.role == "assistant" or is_summary(block):
                spots = self._alike(position, index)
                yield from (place for place, _ in spots[: -_MAX_ALIKE - 1 : -1])
                if spots:
                    return

    def _agreement(self, position: int, place: int) -> int:
        """How many of the messages before a reply are those before this place."""
        if any(block.tool_use_id for block in self.incoming.facts(position).blocks):
            return min(position, _NEARBY)  # An id settles it.
        for back in range(1, min(position, place, _NEARBY) + 1):
            if not self._is_alike(position - back, place - back):
                return back - 1
        return min(position, place, _NEARBY)

    def _is_alike(self, position: int, place: int) -> bool:
        """Whether a message has anything of the one at this place."""
        facts, raw, said = (
            self.incoming.facts(position),
            self.incoming.raws[position],
            self.path[place],
        )
        ids = {block.tool_use_id for block in facts.blocks} - {""}
        return (
            any(block.tool_use_id in ids for block in said.facts.blocks)
            or not set(self._digests_of(raw)).isdisjoint(self._digests_of(said.raw))
            or matching.is_excerpt(raw, said.raw)
        )

    def _up_to(self, last: int, end: int) -> list[Recorded]:
        """The messages up to position `last`, which was said at place `end`. Works backwards."""
        sent, known = self.history.sent, []
        self._limit = end + 1
        number, at = self.path[end].number + 1, len(sent)
        while at and not 0 < sent[at - 1].number < number:
            at -= 1
        for position in reversed(range(last + 1)):
            found = self._as_before(position, at) if at else None
            if found and (position < last or found.number == number - 1):
                at -= 1
                self._take(found.sources or ())
                if found.sources is None:
                    self._resent.add(found.number)
            else:
                found = self._recorded(position, *self._sources(position, number, position < last))
                while at and 0 < found.number <= sent[at - 1].number:
                    at -= 1
            number = found.number or number
            known.append(found)
        return known[::-1]

    def _as_before(self, position: int, count: int) -> Recorded | None:
        """The message at this position, if it is the last of the last request's first `count`."""
        sent, raws = self.history.sent, self.incoming.raws
        earlier = sent[count - 1]
        if earlier.sources is None:
            if earlier.number in self._touched or (
                earlier.number and earlier.number in self._resent
            ):
                return None
        elif not all(self._is_free(s.message, n) for s in earlier.sources for n in s.blocks):
            return None
        if (
            earlier.facts.role == "assistant"
            and position
            and raws[position - 1] != sent[count - 2].raw
        ):
            # A stock reply just before a cut may be an older one.
            place = self._place(earlier.number)
            if earlier.number and place and not self._agreement(position, place):
                return None
        return (
            earlier if earlier.raw == raws[position] else resent(earlier, self.incoming, position)
        )

    def _is_free(self, number: int, index: int) -> bool:
        return number not in self._resent and (number, index) not in self._used

    def _take(self, sources: Iterable[Source]) -> None:
        for source in sources:
            if source.message:
                self._touched.add(source.message)
                self._used.update([(source.message, index) for index in source.blocks])

    def _sources(self, position: int, before: int, may_be_older: bool) -> tuple[int, list[Source]]:
        """The message at this position and its blocks' sources, sought from message `before`."""
        place = self._place(before)
        # Some of that message may be left, if it was sent in parts.
        near, sources = place + (before in self._touched), []
        is_reply = may_be_older and self.incoming.facts(position).role == "assistant"
        if is_reply and position and place and not self._agreement(position, place - 1):
            older = (at for at in self._places_of(position) if at < place)
            near = next((at + 1 for at in older if self._agreement(position, at)), near)
        for index in reversed(range(len(self.incoming.facts(position).blocks))):
            sources.append(source := self._source(position, index, near))
            near = self._place(source.message) + 1 if source.message else near
        sources.reverse()
        number = next((each.message for each in sources if each.message), 0)
        said = self.path[place - 1] if place else None
        if number or not said or said.number in self._touched or said.number in self._resent:
            return number, sources
        if (reworded := self._reworded(position, place - 1)) is None:
            return 0, sources
        self._take([Source(said.number, tuple(range(len(said.facts.blocks))))])
        return said.number, reworded

    def _source(self, position: int, index: int, place: int) -> Source:
        """The nearest block before `place` that this one repeats, or else one after it."""
        facts, digest = self.incoming.facts(position), self._digest(position, index)
        block = facts.blocks[index]
        # The API's ids and summaries are the same wherever the client has put them.
        is_unique = bool(block.tool_use_id) or is_summary(block)
        for spot in self._nearest(position, index, place):
            said = self.path[spot[0]]
            if not self._is_free(said.number, spot[1]):
                continue
            is_same = self._digests_of(said.raw)[spot[1]] == digest
            # A summary is said after the turns that it precedes, and a result may be moved up.
            is_moved = is_unique and is_same and (is_summary(block) or said.facts.role == "user")
            if spot[0] < self._limit or is_moved:
                self._take([source := Source(said.number, (spot[1],), not is_same)])
                return source
        return OWN

    def _nearest(self, position: int, index: int, place: int) -> Iterator[_Spot]:
        facts = self.incoming.facts(position)
        block, digest = facts.blocks[index], self._digest(position, index)
        shape = _shape(facts.role, block)
        for at in reversed(range(max(place - _NEARBY, 0), place)):
            said = self.path[at]
            for other in reversed(said.facts.blocks):
                if _shape(said.facts.role, other) == shape and (
                    block.tool_use_id or self._digests_of(said.raw)[other.index] == digest
                ):
                    yield at, other.index
        spots = self._alike(position, index)
        split = bisect_left(spots, (place, 0))
        yield from reversed(spots[max(split - _MAX_ALIKE, 0) : split])
        yield from spots[split : split + _MAX_ALIKE]

    def _alike(self, position: int, index: int) -> list[_Spot]:
        """Every block of the path that has this one's id, or else its content."""
        facts = self.incoming.facts(position)
        shape = _shape(facts.role, facts.blocks[index])
        if facts.blocks[index].tool_use_id:
            return self._by_shape.get(shape, [])
        if shape not in self._spots:
            found = self._spots[shape] = {}
            for place, at in self._by_shape.get(shape, ()):
                found.setdefault(self._digests_of(self.path[place].raw)[at], []).append((place, at))
        return self._spots[shape].get(self._digest(position, index), [])

    @cached_property
    def _by_shape(self) -> dict[tuple[object, ...], list[_Spot]]:
        found: dict[tuple[object, ...], list[_Spot]] = {}
        for place, said in enumerate(self.path):
            for block in said.facts.blocks:
                found.setdefault(_shape(said.facts.role, block), []).append((place, block.index))
        return found

    def _reworded(self, position: int, place: int) -> list[Source] | None:
        """The sources of a message that is the one at this place, with its text joined or cut."""
        facts, raw, said = (
            self.incoming.facts(position),
            self.incoming.raws[position],
            self.path[place],
        )
        if facts.role != said.facts.role:
            return None
        if not facts.blocks:
            return [] if matching.identity(said.raw) == self.incoming.identity(position) else None
        is_whole = matching.letters(raw) == matching.letters(said.raw)
        texts = tuple(block.index for block in said.facts.blocks if block.type == "text")
        if not (is_whole or matching.is_excerpt(raw, said.raw)):
            return None
        if not any(block.type == "text" for block in facts.blocks):
            return None
        source = Source(said.number, texts, not is_whole) if texts else OWN
        return [source if block.type == "text" else OWN for block in facts.blocks]

    def _recorded(self, position: int, number: int, sources: list[Source]) -> Recorded:
        raw, facts = self.incoming.raws[position], self.incoming.facts(position)
        differing: tuple[Source, ...] | None = tuple(sources) if number else None
        if number:
            said = self.path[self._place(number)]
            if sources == [Source(number, (block.index,)) for block in said.facts.blocks]:
                return Recorded(number, said.body * (said.raw == raw), raw, facts)
        return Recorded(number, self._stored.get((raw, differing), 0), raw, facts, differing)

    @cached_property
    def _stored(self) -> dict[tuple[bytes, tuple[Source, ...] | None], int]:
        sent = self.history.sent
        return {(e.raw, e.sources): e.body for e in sent if e.sources or not e.number}

    def _interleaved(self, known: list[Recorded], reply: int) -> dict[int, tuple[int, ...]]:
        """The new blocks that stand between the parts of a reply, as results of its calls may."""
        new: dict[int, tuple[int, ...]] = {}
        passed: dict[int, tuple[int, ...]] = {}
        for position in reversed(range(len(known))):
            each = known[position]
            if each.facts.role != "assistant" and each.has_own_blocks and not each.body:
                sources = each.sources or [OWN] * len(each.facts.blocks)
                passed[position] = tuple(n for n, source in enumerate(sources) if source == OWN)
            if each.number == reply:
                new |= passed
            elif each.facts.role == "assistant":
                break
        return dict(sorted(new.items()))

    def _with_tail(self, start: Overlap) -> Overlap:
        """Add the prompts that follow on the path too, as in a retry or a regeneration."""
        if start.new:
            return start
        if (found := self._following(start, 0)).known:
            return found
        # Without a reply, the request may still end in the prompt that waits for one.
        waiting = len(self.path)
        while waiting and self.path[waiting - 1].facts.role != "assistant":
            waiting -= 1
        if waiting < len(self.path):
            parent = self.path[waiting].parent
            for skipped in range(_NEARBY):
                if (found := self._following(Overlap(self.history, [], parent), skipped)).known:
                    return found
        return start

    def _following(self, start: Overlap, skipped: int) -> Overlap:
        """Match whole messages after the parent, past `skipped` blocks of the client's own."""
        incoming, first, parent = self.incoming, len(start.known), start.parent
        blocks = self._prompt_blocks(first)
        taken = {each: OWN for _, each in zip(range(skipped), blocks, strict=False)}
        waiting = list(blocks)
        for place in range(self._place(parent + 1), len(self.path)):
            said = self.path[place]
            if said.parent != parent or not waiting:
                break
            if said.facts.role == "assistant" and said.facts.blocks:
                break
            digests = enumerate(self._digests_of(said.raw))
            wanted = {index: each for index, each in digests if self._is_free(said.number, index)}
            next_blocks, waiting = waiting[: len(wanted)], waiting[len(wanted) :]
            roles = {incoming.facts(position).role for position, _ in next_blocks}
            is_same = [self._digest(*each) for each in next_blocks] == list(wanted.values())
            if not is_same or roles - {said.facts.role}:
                break
            taken |= zip(next_blocks, (Source(said.number, (n,)) for n in wanted), strict=True)
            parent = said.number
        if not any(source.message for source in taken.values()):
            return start if skipped else msgspec.structs.replace(start, parent=parent)
        known, new = list(start.known), {}
        for position in range(first, max(taken)[0] + 1):
            indexes = range(len(incoming.facts(position).blocks))
            sources = [taken.get((position, index), OWN) for index in indexes]
            number = next((each.message for each in sources if each.message), 0)
            known.append(self._recorded(position, number, sources))
            if rest := tuple(index for index in indexes if (position, index) not in taken):
                new[position] = rest
        return Overlap(self.history, known, parent, new)

    def _prompt_blocks(self, first: int) -> Iterator[tuple[int, int]]:
        """The position and index of each block from position `first` to the next reply."""
        for position in range(first, len(self.incoming.raws)):
            facts = self.incoming.facts(position)
            if facts.role == "assistant":
                return
            yield from ((position, block.index) for block in facts.blocks)

    def _place(self, number: int) -> int:
        return bisect_left(self.path, number, key=lambda each: each.number)

    def _digest(self, position: int, index: int) -> bytes:
        return self._digests_of(self.incoming.raws[position])[index]

    def _digests_of(self, raw: bytes) -> list[bytes]:
        if raw not in self._digests:
            self._digests[raw] = matching.block_digests(raw)
        return self._digests[raw]
