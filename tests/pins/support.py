"""A conversation with a fact that matters, and ways to push that fact out of view."""

from tests.support.edits import COMPACTING, clearing, edits
from tests.support.messages import TOOLS, tool_result, tool_use

ALLERGY = "Severe peanut allergy. " + "Carries an injector. " * 8
LONG = "word " * 45_000
SETTINGS = {"tools": [*TOOLS, TOOLS[0] | {"name": "profile"}]}
FORGETFUL = SETTINGS | edits(clearing(after=1, keep=1), COMPACTING)


async def use_tool(world, conversation, name, result):
    """One turn with one tool call. Gives the id of the message with the result."""
    call = f"toolu_{len(world.sent)}"
    world.sim.script([tool_use(call, name)], "Noted.")
    await world.run(conversation, f"Use {name}.")
    run = await world.run(conversation, [tool_result(call, result)])
    assert run["status"] == "completed", run["error"]
    return run["input_message_ids"][0]


async def pin(world, conversation, status=200, **body):
    return await world.post(f"/v1/conversations/{conversation}/pins", body, status=status)


async def pins(world, conversation):
    return await world.all(f"/v1/conversations/{conversation}/pins")


def holders(world, words=ALLERGY):
    """The types of the blocks that held these words in the last pass. Summaries do not count."""
    seen = world.sent[-1].passes[-1]
    shown = (block for block in seen.shown if block not in seen.removed)
    return [block.type for block in shown if words in block.text and block.type != "compaction"]


async def losses(world):
    return [each["data"] for each in (await world.get("/v1/events", types="pin.lost"))["data"]]
