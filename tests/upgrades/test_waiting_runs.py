"""The first release kept no note of which runs still wait for tool results."""

from tests.runs.test_tool_calls import waiting
from tests.support.messages import TOOLS, tool_result, tool_use
from tests.support.verified import findings


async def test_its_waiting_run_is_listed_as_one_whose_calls_may_have_run(released, new_world):
    async with released.serve() as old:
        old.sim.script([tool_use("a")], [tool_use("b")])
        answered, run = [await old.run(await old.create({"tools": TOOLS}), "Go") for _ in "ab"]
        await old.run(answered["conversation_id"], [tool_result("a")])

    world = await new_world(released.sim)

    assert await waiting(world, claimable=True) == [run["id"]]
    claim = await world.post(f"/v1/runs/{run['id']}/claim")
    assert [(call["id"], call["may_have_run"]) for call in claim["tool_uses"]] == [("b", True)]
    assert await findings(world.store) == []
