"""Putting users in the order of their ids, which SQL cannot do, since it has only their hashes.

Each process remembers the order of the hashes, and never an id. So a page reads just the ids that
it shows, and a new user is placed by reading those of a few neighbours.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from store.db.statements import Query, among, columns, param
from store.db.tables.conversations import Conversation
from store.records.resources import Resources

_STRETCH = 100  # Users between two of those whose ids are read to find a new user's neighbours.

_conversation = columns(Conversation)
_one_each = (
    sa.select(sa.func.min(_conversation.id))
    .where(_conversation.tenant == param("tenant"), sa.text("user_hash <> ''"))
    .where(among(_conversation.user_hash, "hashes"))
    .group_by(_conversation.user_hash)
)
_IDS = Query(
    sa.select(_conversation.user_hash, _conversation.user).where(_conversation.id.in_(_one_each))
)


class UserOrder:
    def __init__(self, store: Resources) -> None:
        self._database = store.database
        self._by_tenant: dict[int, list[str]] = {}

    async def first(
        self, tenant: int, hashes: Collection[str], start: str, count: int
    ) -> dict[str, str]:
        """The first `count` of these users from the id `start` on, in order: their ids by hash.

        A user who has no conversation left has no id either, and is left out.
        """
        order = self._by_tenant.get(tenant, [])
        wanted, known = set(hashes), set(order)
        added = await self._ids(tenant, list(wanted - known - {""}))
        start_hash = str(self._database.encryption.digest(start))
        if start and (added or start_hash not in known):  # It marks the place, gone or not.
            added[start_hash] = start
        if added:
            order = self._by_tenant[tenant] = await self._with(tenant, order, added)
        found = {"": ""} if "" in wanted and not start else {}
        rest = [each for each in order[order.index(start_hash) if start else 0 :] if each in wanted]
        while rest and (lacking := count - len(found)):
            ids = await self._ids(tenant, rest[:lacking])
            found |= {each: ids[each] for each in rest[:lacking] if each in ids}
            del rest[:lacking]
        return found

    async def _with(self, tenant: int, order: list[str], added: dict[str, str]) -> list[str]:
        """The order with these users in it. Their neighbours who have gone are dropped."""
        sampled = await self._ids(tenant, order[::_STRETCH])
        starts = [0, *(n for n in range(_STRETCH, len(order), _STRETCH) if order[n] in sampled)]
        bounds = [sampled[order[n]] for n in starts[1:]]
        stretches = [order[a:b] for a, b in zip(starts, [*starts[1:], len(order)], strict=True)]
        joining = defaultdict[int, list[str]](list)
        for user_hash, user in added.items():
            joining[bisect_right(bounds, user)].append(user_hash)
        ids = added | await self._ids(tenant, [each for n in joining for each in stretches[n]])
        for n, hashes in joining.items():
            stretches[n] = sorted({*hashes, *stretches[n]} & ids.keys(), key=ids.__getitem__)
        return [each for stretch in stretches for each in stretch]

    async def _ids(self, tenant: int, hashes: Sequence[str]) -> dict[str, str]:
        rows = await self._database.fetch(_IDS, tenant=tenant, hashes=hashes) if hashes else ()
        return {str(user_hash): user for user_hash, user in rows if user}
