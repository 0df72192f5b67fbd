import asyncio

import pytest

from store.client import AsyncClient, Client, text_of, tool_use_id
from tests.support.api import eventually
from tests.support.messages import TOOLS, text, tool_result, tool_use, user
from tests.support.streams import held


class Crash(BaseException):
    pass


def results_sent(world):
    contents = (message["content"] for message in world.sent[-1].json["messages"])
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return {block["tool_use_id"]: block["content"] for block in blocks if "tool_use_id" in block}


async def test_whatever_a_tool_returns_or_raises_reaches_the_model(client, world):
    def lookup(kind):
        if kind == "raises":
            raise ValueError("No \ud83d")
        kinds = {"id": tool_use_id.get(), "json": {"a": 1}, "blocks": [text("B")], "odd": object()}
        return kinds[kind]

    conversation = await world.create({"tools": TOOLS}, options={"recall": True})
    first = [tool_use(kind, kind=kind) for kind in ("id", "json", "blocks")]
    second = [tool_use(kind, kind=kind) for kind in ("raises", "odd")]
    second += [tool_use("unknown", "other"), tool_use("own", "recall", query="zebra")]
    world.sim.script(first, second, "Done.")

    run = await client.run_tools(conversation, "Go", tools={"lookup": lookup})

    assert text_of(run) == "Done."
    assert results_sent(world) == {
        "id": "id",
        "json": '{"a":1}',
        "blocks": [text("B")],
        "raises": "ValueError: No ?",
        "odd": "TypeError: object cannot be sent as JSON.",
        "unknown": "LookupError: There is no tool named other.",
        "own": "Nothing matches.",
    }


async def test_the_loop_goes_on_from_wherever_a_crash_left_it(client, relay, world):
    ran = []

    def lookup():
        ran.append(tool_use_id.get())
        if ran == ["a", "b"]:
            raise Crash
        return "found"

    conversation, tools = await world.create({"tools": TOOLS}), {"lookup": lookup}
    world.sim.script([tool_use("a"), tool_use("b")], "Between tools.")
    with pytest.raises(Crash):
        await client.run_tools(conversation, "Go", tools=tools)
    run = await client.run_tools(conversation, tools=tools)
    assert (text_of(run), ran) == ("Between tools.", ["a", "b", "b"])
    assert (await client.run_tools(conversation, tools=tools))["id"] == run["id"]

    world.sim.script([tool_use("c")], "After the last result.")
    await world.run(conversation, "Again")
    await world.append(conversation, user([tool_result("c")]))
    assert text_of(await client.run_tools(conversation, tools=tools)) == "After the last result."

    with held(world, [text("Wait"), tool_use("d")]):
        world.sim.script("During a run.")
        run = await world.run(conversation, "Again", background=True)
        looping = asyncio.create_task(client.run_tools(conversation, tools=tools))
        await eventually(lambda: run["id"].encode() in relay.received)
    assert text_of(await looping) == "During a run."

    world.sim.script([tool_use("e")], [tool_use("f")], "Old question.", "New question.")
    run = await client.run_tools(conversation, "Old", tools=tools, max_rounds=1)
    assert run["status"] == "requires_action"
    assert text_of(await client.run_tools(conversation, "New", tools=tools)) == "New question."
    assert ran[3:] == ["d", "e", "f"]


async def test_a_run_that_was_held_back_is_followed_to_its_final_answer(client, world):
    conversation, tools = await world.create({"tools": TOOLS}), {"lookup": lambda: "found"}

    async def is_queued():
        return len(await world.all(f"/v1/conversations/{conversation}/runs")) == 2

    with held(world, [text("Wait"), tool_use("a")]):
        world.sim.script("Old.", [tool_use("b")], "New.")
        await world.run(conversation, "Old", background=True)
        looping = asyncio.create_task(client.run_tools(conversation, "New", tools=tools))
        await eventually(is_queued)
    run = await looping
    assert (run["status"], text_of(run)) == ("completed", "New.")


async def test_async_tools_are_awaited_and_need_the_async_client(world):
    async def lookup():
        return tool_use_id.get()

    conversation = await world.create({"tools": TOOLS})
    world.sim.script([tool_use("a")], "Done.")
    with Client(world.url, world.key) as blocking, pytest.raises(TypeError, match="AsyncClient"):
        blocking.run_tools(conversation, "Go", tools={"lookup": lookup})
    async with AsyncClient(world.url, world.key) as client:
        await client.run_tools(conversation, "Go", tools={"lookup": lookup})
    assert results_sent(world) == {"a": "a"}
