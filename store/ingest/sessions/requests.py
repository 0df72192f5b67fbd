"""What stands for the requests that a session does not hold: their messages and model."""

import hashlib
from itertools import groupby

from store.context import ranges, wire
from store.context.history.window import OPENING
from store.context.requests.recipe import CLIENT, Omission, Recipe, Source
from store.context.requests.request import Request
from store.context.view import Outline
from store.ingest.sessions.marks import EntryPosition
from store.records.snapshot import Snapshot


class SessionRequests:
    """Builds one request after another. One that extends the last reads only what it adds."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._restart()

    def _restart(self) -> None:
        self._last = EntryPosition()
        self._raws: list[bytes] = []
        self._outline = Outline()
        self._hash, self._size = hashlib.sha256(OPENING), len(OPENING)
        self._omitted: tuple[Omission, ...] = ()
        self._sources: dict[int, tuple[Source, ...]] = {}

    async def at(self, position: EntryPosition, model: str) -> Request:
        path = ranges.beyond(position.path, self._last.path)
        numbers = ranges.beyond(position.messages, self._last.messages)
        bodies = ranges.beyond(position.bodies, self._last.bodies)
        is_first = self._last == EntryPosition()
        if path is None or numbers is None or bodies is None or not (is_first or path == numbers):
            self._restart()
            return await self.at(position, model)
        stretches = groupby(path, key=set(numbers).__contains__)
        gaps = [list(stretch) for is_carried, stretch in stretches if not is_carried]
        self._omitted += tuple(Omission(gap[0], gap[-1], len(gap), CLIENT) for gap in gaps)
        await self._add(numbers, bodies)
        self._last = position
        closing = b'],"model":%b}' % wire.encode(model)
        recipe = Recipe(
            before=OPENING.decode(),
            after=closing.decode(),
            messages=position.messages,
            bodies=position.bodies,
            adjustments={"request_unrecorded": ()},
            omitted=self._omitted,
            sources=dict(self._sources),
        )
        whole, size = self._hash.copy(), self._size + len(closing)
        whole.update(closing)
        settings = {"model": model}
        return Request(recipe, list(self._raws), whole.digest(), size, settings, self._outline)

    async def _add(self, numbers: list[int], bodies: list[int]) -> None:
        found, start = await self._snapshot.bodies(bodies), len(self._raws)
        for number, body in zip(numbers, bodies, strict=True):
            separator, raw = b"," if self._raws else b"", found[body].raw
            self._hash.update(separator)
            self._hash.update(raw)
            self._size += len(separator) + len(raw)
            self._raws.append(raw)
            if not number:
                self._sources[body] = (Source(),) * len(found[body].facts.blocks)
        facts = [found[body].facts for body in bodies]
        self._outline = self._outline.extended(facts, self._raws[start:])
