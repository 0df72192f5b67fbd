"""The digest of each request in a conversation, without holding or rehashing what they share.

A request mostly begins like the one before it, so hashing resumes where the two first differ.
"""

import hashlib
from itertools import compress, count
from operator import ne

from store.context import ranges, wire
from store.context.blocks import Facts
from store.context.history import resend
from store.context.message import Message
from store.context.requests.recipe import Recipe
from store.errors import Corrupt
from store.evidence.history.structs import BodyReader

# Far beyond what is ever sent. They bound the work that a made-up recipe can ask for.
_MAX_MESSAGES = 1_000_000
_MAX_BYTES = 2 * wire.MAX_BODY_BYTES
_NO_FACTS = Facts("", ())


class Digests:
    def __init__(self, body: BodyReader) -> None:
        self._body = body
        self._opening: tuple[str, str] | None = None
        self._parts: list[object] = []
        self._states: list[tuple[hashlib._Hash, int]] = []  # The hash and size before each part.

    async def of(self, recipe: Recipe) -> str:
        if sum(max(last - first + 1, 0) for first, last in recipe.bodies) > _MAX_MESSAGES:
            raise Corrupt("It lists more messages than a request can have.")
        bodies = ranges.expand(recipe.bodies)
        parts = _parts(recipe, bodies)
        self._rewind(recipe, parts)
        for place in range(len(self._parts), len(parts)):
            position = recipe.held + place
            raw = await self._message(recipe, position, bodies[position])
            separator = recipe.separators.get(place - 1, recipe.separator) if place else ""
            state, size = self._states[-1]
            size += len(separator) + len(raw)
            if size > _MAX_BYTES:
                raise Corrupt("It is larger than a request can be.")
            state = state.copy()
            state.update(separator.encode())
            state.update(raw)
            self._parts.append(parts[place])
            self._states.append((state, size))
        whole = self._states[-1][0].copy()
        whole.update(recipe.after.encode())
        return whole.hexdigest()

    def _rewind(self, recipe: Recipe, parts: list[object]) -> None:
        if self._opening != (recipe.before, recipe.separator):
            self._opening = (recipe.before, recipe.separator)
            self._parts, self._states = [], [(hashlib.sha256(recipe.before.encode()), 0)]
        differences = compress(count(), map(ne, self._parts, parts))
        shared = next(differences, min(len(parts), len(self._parts)))
        del self._parts[shared:], self._states[shared + 1 :]

    async def _message(self, recipe: Recipe, position: int, body: int) -> bytes:
        raw = await self._body(body) if body else recipe.literals[position].encode()
        if raw is None:
            raise Corrupt(f"Its message body {body} is missing.")
        if cut := recipe.cuts.get(position):
            return resend.cut_message(Message(0, 0, 0, body, raw, _NO_FACTS), cut).raw
        return raw


def _parts(recipe: Recipe, bodies: list[int]) -> list[object]:
    """A key for each message in the request: equal keys add equal bytes."""
    parts: list[object] = list(bodies)
    separators = {recipe.held + place + 1: text for place, text in recipe.separators.items()}
    special = (recipe.cuts, recipe.literals, separators)
    for position in {position for each in special for position in each}:
        parts[position] = (bodies[position], *(each.get(position) for each in special))
    return parts[recipe.held :]
