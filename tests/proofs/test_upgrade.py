"""What the first release stored opens whole with today's code, and verifies."""

from tests.support.verified import findings


async def test_a_store_of_the_first_release_opens_and_goes_on(released, new_world):
    async with released.serve() as old:
        conversation = await old.create()
        await old.run(conversation, "One")
    world = await new_world(released.sim)
    await world.run(conversation, "Two")
    assert (await world.said(conversation))[::2] == ["One", "Two"]
    await world.assert_requests_rebuild(conversation)
    assert await findings(world.store) == []
