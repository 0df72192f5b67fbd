"""Usage by user comes in the order of the ids, while users come and go."""

import random

from store.usage import user_order
from tests.support.messages import SETTINGS, user


async def test_pages_keep_their_order_and_no_id_is_kept(world, monkeypatch):
    monkeypatch.setattr(user_order, "_STRETCH", 2)
    chance, present = random.Random(0), set()

    async def call_as(name):
        request = SETTINGS | {"messages": [user("Hi")]}
        await world.post("/v1/messages", request, headers={"onrecord-user": name})
        present.add(name)

    async def listed(**page):
        found = await world.get("/v1/usage", group_by="user", limit=3, **page)
        later = await listed(page=found["next_page"]) if found["next_page"] else []
        return [row["key"] for row in found["data"] if row["key"]] + later

    for _ in range(3):
        for _ in range(6):
            await call_as(f"{chance.choice('aBc')}-{chance.randrange(1000)}")
        assert await listed() == sorted(present)
        # The user with whom the next page begins is erased, and another comes in just behind.
        first = await world.get("/v1/usage", group_by="user", limit=2)
        gone = min(present - {row["key"] for row in first["data"]})
        await world.erase_user(gone)
        present.remove(gone)
        await call_as(f"{gone}+")
        assert await listed(page=first["next_page"]) == sorted(n for n in present if n > gone)
        assert gone not in str(vars(world.store.shared(user_order.UserOrder)))
