"""Where a request has each pin, whether that is safe before it is sent, and what the view shows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from store.context import ranges, wire
from store.context.blocks import content_blocks
from store.context.history.resend import Cut
from store.context.history.window import Window
from store.context.lenient import as_text, objects
from store.context.pins import copies
from store.context.pins.pin import Pin
from store.context.requests.pinning import LossReason, Sighting
from store.context.requests.recipe import CLIENT, Source
from store.context.requests.request import Request
from store.context.view import Outline, View
from store.context.view import outline as doubt
from store.context.view.edits import ToolEdit
from store.context.view.marks import MARKS

_BY_STATE: dict[str, LossReason] = {
    "cleared": "cleared",
    "compacted": "compacted",
    "hidden": "hidden",
}


class BlockIndex:
    """The positions, in some messages as sent, of the transcript's blocks and of pins' copies."""

    def __init__(
        self,
        outline: Outline,
        raws: Sequence[bytes],
        numbers: Sequence[int],
        cuts: Mapping[int, Cut],
        rewritten: Mapping[int, Sequence[Source]],
    ) -> None:
        """`rewritten` has the sources of each message that a client rewrote, by its place."""
        self.outline, self._cuts = outline, cuts
        self._whole = {n: place for place, n in enumerate(numbers) if place not in rewritten}
        self._parts: dict[tuple[int, int], int | None] = {
            (source.message, index): self._position(place, own)
            for place, sources in rewritten.items()
            for own, source in enumerate(sources)
            if not source.changed
            for index in source.blocks
        }
        self.copies: defaultdict[str, list[range]] = defaultdict(list)
        for digest, places in copies.find(raws):
            self.copies[digest].append(places)

    @classmethod
    def of_window(cls, window: Window) -> "BlockIndex":
        numbers = [each.number for each in window.sent]
        if window.relayed:  # What the client rewrote is not relied on.
            stored = {(each.number, each.body) for each in window.messages}
            numbers = [m.number if (m.number, m.body) in stored else 0 for m in window.sent]
        return cls(window.outline(), window.raws, numbers, window.cuts, {})

    @classmethod
    def of_request(cls, request: Request) -> "BlockIndex":
        recipe = request.recipe
        bodies = enumerate(ranges.expand(recipe.bodies))
        rewritten = {place: recipe.sources[n] for place, n in bodies if n in recipe.sources}
        numbers = ranges.expand(recipe.messages)
        return cls(request.outline, request.raws, numbers, recipe.cuts, rewritten)

    def positions(self, pin: Pin) -> list[int]:
        found = [self._parts.get(place) for place in pin.places]
        found += [
            self._position(self._whole[message], index)
            for message, index in pin.places
            if message in self._whole and index >= 0
        ]
        for places in self.copies.get(pin.digest, ()):
            found.append(self._position(places[-1], int(len(places) == 1)))
        return [position for position in found if position is not None]

    def _position(self, place: int, index: int) -> int | None:
        left_out = self._cuts[place].blocks if place in self._cuts else ()
        if index in left_out:
            return None
        return self.outline.position(place, index - sum(each < index for each in left_out))


def at_risk(outline: Outline, edit: ToolEdit | None, excluded: Iterable[str]) -> set[int]:
    """The positions behind the last summary that a pass may not have in view."""
    found = set(outline.fixed)
    if edit:
        spared = edit.excluded.union(excluded)
        for result in outline.results:
            if result.name not in spared or result.doubts & doubt.MCP:
                found |= {result.position, result.call} if edit.inputs else {result.position}
    return found


def sightings(request: Request, pins: Iterable[Pin]) -> tuple[Sighting, ...]:
    """Where a client's own request has each pin. A text in its system prompt needs no watching."""
    index, recipe = BlockIndex.of_request(request), request.recipe
    system = objects(content_blocks({"content": request.settings.get("system") or []}))
    found, texts = [], None
    for pin in pins:
        positions = index.positions(pin)
        if pin.kind == "text" and pin.content:
            words = pin.content["text"]
            if any(words in as_text(block.get("text")) for block in system):
                continue
            texts = _texts(request) if texts is None else texts
            positions += [position for position, text in texts if words in text]
        is_compacted = any(
            each.first <= message <= each.last and each.reason != CLIENT
            for each in recipe.omitted
            for message, _ in pin.places
        )
        reason: LossReason = "compacted" if is_compacted else "client"
        found.append(Sighting(pin.number, pin.is_explicit, tuple(positions), reason))
    return tuple(found)


def _texts(request: Request) -> list[tuple[int, str]]:
    """The text blocks that the application wrote, but for any summary of its own."""
    recipe, found = request.recipe, []
    has_summary = any(each.reason == CLIENT for each in recipe.omitted)
    sent = zip(request.outline.starts, request.raws, ranges.expand(recipe.bodies), strict=False)
    for start, raw, body in sent:
        message = wire.decode(raw, dict)
        is_summary = has_summary and not start and body in recipe.sources
        if message["role"] != "assistant" and not is_summary:
            blocks = enumerate(content_blocks(message), start)
            found += [(position, as_text(block.get("text"))) for position, block in blocks]
    return found


def missing(seen: View, expected: Iterable[Sighting]) -> dict[Sighting, LossReason]:
    """The pins that some answering pass did not certainly have in view, each with the reason."""
    found: dict[Sighting, LossReason] = {}
    answering = [each for each in seen.passes if each.kind != "compaction"]
    for sighting in expected:
        for each in answering:
            marks = [MARKS[each.marks[position]] for position in sighting.positions]
            if any(mark.state == "seen" and mark.certain for mark in marks):
                continue
            if not marks:
                found[sighting] = sighting.otherwise
            elif marks[-1].cause in ("no_response", "guardrail"):
                found[sighting] = "no_response"
            elif all(mark.certain for mark in marks):
                found[sighting] = _BY_STATE.get(marks[-1].state, "unproven")
            else:
                found[sighting] = "unproven"
    return found
