from tests.support.messages import MODEL, SETTINGS


async def pages(world, **query):
    found, page = [], {}
    while page is not None:
        report = await world.get("/v1/usage", limit=1, **query, **page)
        found += [(row["key"], row["calls"]) for row in report["data"]]
        page = {"page": report["next_page"]} if report["next_page"] else None
    return found, report["total"]["calls"]


async def test_totals_page_by_user_and_count_a_dated_model_under_its_name(world):
    haiku = "claude-haiku-4-5"
    made = {}
    for user, model in (("b", f"{haiku}-20251001"), ("가", MODEL), (None, MODEL), ("a", MODEL)):
        made[user] = await world.create({"model": model}, user=user)
        await world.run(made[user], "Hello")
    await world.patch(f"/v1/conversations/{made['b']}", {"settings": SETTINGS | {"model": haiku}})
    await world.run(made["b"], "Again")

    found, total = await pages(world, group_by="user")
    assert (found[0], sorted(found[1:]), total) == ((None, 1), [("a", 1), ("b", 2), ("가", 1)], 5)
    assert await pages(world, group_by="user", user="b") == ([("b", 2)], 2)
    assert await pages(world, group_by="conversation", model=haiku) == ([(made["b"], 2)], 2)
    for scope in ({"conversation": made["b"]}, {"model": haiku}, {"model": f"{haiku}-20251001"}):
        assert await pages(world, group_by="model", **scope) == ([(haiku, 2)], 2)
