"""Conversations that the tests of asking and measuring share."""

from tests.support.edits import clearing
from tests.support.messages import TOOLS, tool_result, tool_use

ALLERGY = "Patient is allergic to penicillin"
FILLER = " Nothing else of note." * 20
CLEARING = clearing(after=2, keep=1)


async def tool_loop(world, results, edits=(CLEARING,), settings=None, **fields):
    """One call for the question and one after each result. Result n is message 2n + 3."""
    managed = {"tools": TOOLS, "context_management": {"edits": list(edits)}}
    conversation = await world.create(managed | (settings or {}), **fields)
    world.sim.script(*([tool_use(f"t{n}")] for n in range(len(results))), "Done.")
    await world.run(conversation, "Look things up.")
    for number, content in enumerate(results):
        await world.run(conversation, [tool_result(f"t{number}", content)])
    return conversation


def part(prefix, conversation, number):
    return f"{prefix}_{conversation.removeprefix('conv_')}_{number}"


def ranges(page, *fields):
    """Each range of calls as its first and last numbers, then these fields."""
    return [
        (number(row["first_call_id"]), number(row["last_call_id"]), *(row[f] for f in fields))
        for row in page["data"]
    ]


def number(public_id):
    return public_id and int(public_id.rpartition("_")[2])
