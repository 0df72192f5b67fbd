"""The first release counted a Bedrock or Vertex id as a model of its own."""

import json

from store.simulator import Replay
from tests.support.messages import assistant, text, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

MODEL = "claude-sonnet-4-5"
IDS = (f"us.anthropic.{MODEL}-20250929-v1:0", f"{MODEL}@20250929")


@sqlite_only
async def test_its_totals_for_such_ids_still_add_up_and_verify(released, new_world):
    usage = {"input_tokens": 1000, "output_tokens": 10}
    async with released.serve() as old:
        for number, (asked, served_by) in enumerate(
            [*zip(IDS, IDS, strict=True), *[(IDS[0], MODEL)] * 2]
        ):
            reply = assistant([text(f"Hi {number}")]) | {"model": served_by, "usage": usage}
            old.sim.script(Replay(200, {}, json.dumps(reply)))
            request = {"model": asked, "max_tokens": 9, "messages": [user(f"Hello {number}")]}
            answer = await old.request("POST", "/v1/messages", request)
        await old.erase(answer.headers["onrecord-conversation-id"])
        before = (await old.get("/v1/usage"))["total"]

    world = await new_world(released.sim)
    assert await findings(world.store) == []
    by_model = await world.get("/v1/usage", group_by="model")
    for name in ("calls", "usage", "cost_usd"):
        assert by_model["total"][name] == before[name]
    assert [row["key"] for row in by_model["data"]] == [MODEL]
