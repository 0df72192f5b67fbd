"""Lists by user, recency and metadata; titles; hiding and restoring."""

import json

from store.conversations import labels, listing
from tests.support.messages import user


async def test_lists_follow_user_recency_metadata_and_hiding(world, monkeypatch):
    async def listed(**params):
        return [each["id"] for each in await world.all("/v1/conversations", **params)]

    async def having(**metadata):
        return await listed(metadata=json.dumps(metadata))

    await (await world.caller("app", "other")).create(user="ann", metadata={"plan": "pro"})
    first = await world.create(user="ann", metadata={"plan": "pro", "seats": 3, "a\0": "\0"})
    second = await world.create(user="bob", metadata={"plan": "pro", "seats": "3"})
    third = await world.create(user="ann", title="a\0b")
    assert await listed() == [third, second, first]
    await world.append(first, user("Hi"))
    assert await listed(user="ann") == [first, third]
    page = await world.get("/v1/conversations", limit=2)
    assert await listed(page=page["next_page"]) == [second]

    for common in (20, 0):
        monkeypatch.setattr(labels, "_COMMON", common)
        assert await having(plan="pro") == [first, second]
        assert await having(plan="pro", seats=3.0) == await having(**{"a\0": "\0"}) == [first]
        assert await having(seats="3") == [second]
        assert await having(plan="Pro") == []
    for bad in ("plan=pro", "[]", '{"a":{}}'):
        await world.get("/v1/conversations", metadata=bad, status=400)

    change = {"title": "Renamed", "metadata": {"plan": "free", "seats": 3}}
    assert (await world.patch(f"/v1/conversations/{first}", change))["title"] == "Renamed"
    assert (await having(plan="pro"), await having(plan="free", seats=3)) == ([second], [first])

    await world.delete(f"/v1/conversations/{first}")
    assert (await listed(), await listed(hidden=True)) == ([third, second], [first])
    await world.patch(f"/v1/conversations/{first}", {"hidden": False})
    assert await listed() == [first, third, second]


async def test_runs_and_feedback_are_listed_alike_for_few_conversations_and_many(
    world, monkeypatch
):
    async def rated_run(caller, **fields):
        conversation = await caller.create(**fields)
        run, path = await caller.run(conversation, "Hi"), f"/v1/conversations/{conversation}"
        reply = run["messages"][0]["id"]
        await caller.post(f"{path}/feedback", {"message_id": reply, "rating": "up"})
        return run["id"], reply

    async def in_two_pages(path, **filters):
        first = await world.get(path, limit=1, **filters)
        return first["data"] + (await world.get(path, page=first["next_page"], **filters))["data"]

    await rated_run(await world.caller("app", "other"), user="ann")
    made = [await rated_run(world, user=name) for name in ("ann", "bob", "ann")]
    for few in (1000, 0):
        monkeypatch.setattr(listing, "_FEW", few)
        for filters, wanted in (({}, made), ({"user": "ann"}, made[::2])):
            runs = await in_two_pages("/v1/runs", **filters)
            given = await in_two_pages("/v1/feedback", **filters)
            pairs = zip(runs, reversed(given), strict=True)
            assert [(run["id"], each["message_id"]) for run, each in pairs] == wanted
            for rating, count in (("up", len(wanted)), ("down", 0)):
                rated = await world.all("/v1/conversations", feedback=rating, **filters)
                assert len(rated) == count
