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
from store.context.ranges import Ranges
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
        self._plain: Ranges = ()  # The last request's bodies, if it sent just those.
        self._parts: list[object] = []
        self._states: list[tuple[hashlib._Hash, int]] = []  # The hash and size before each part.

    async def of(self, recipe: Recipe) -> str:
        if sum(max(last - first + 1, 0) for first, last in recipe.bodies) > _MAX_MESSAGES:
            raise Corrupt("It lists more messages than a request can have.")
        is_plain = not (recipe.cuts or recipe.literals or recipe.separators or recipe.held)
        added = self._added(recipe) if is_plain else None
        self._plain = ()
        if added is None:
            bodies = ranges.expand(recipe.bodies)
            parts = _parts(recipe, bodies)
            self._rewind(recipe, parts)
            known = len(self._parts)
            new = zip(parts[known:], bodies[recipe.held :][known:], strict=True)
        else:
            new = zip(added, added, strict=True)
        for place, (part, body) in enumerate(new, len(self._parts)):
            raw = await self._message(recipe, recipe.held + place, body)
            separator = recipe.separators.get(place - 1, recipe.separator) if place else ""
            state, size = self._states[-1]
            size += len(separator) + len(raw)
            if size > _MAX_BYTES:
                raise Corrupt("It is larger than a request can be.")
            state = state.copy()
            state.update(separator.encode())
            state.update(raw)
            self._parts.append(part)
            self._states.append((state, size))
        self._plain = recipe.bodies if is_plain else ()
        whole = self._states[-1][0].copy()
        whole.update(recipe.after.encode())
        return whole.hexdigest()

    def _added(self, recipe: Recipe) -> list[int] | None:
        """The bodies that follow the last request's, if this one begins with all of those."""
        old, new, count = self._plain, recipe.bodies, len(self._plain)
        if not 0 < count <= len(new) or self._opening != (recipe.before, recipe.separator):
            return None
        (first, last), (new_first, new_last) = old[-1], new[count - 1]
        if old[:-1] != new[: count - 1] or not new_first == first <= last <= new_last:
            return None
        added = list(range(last + 1, new_last + 1))
        return added + ranges.expand(new[count:]) if len(new) > count else added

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
