"""Having the simulated model call the built-in tools."""


def call(name, **given):
    return {"type": "tool_use", "name": name, "input": given}


def memory(command, path=None, **given):
    return call("memory", command=command, **({"path": path} if path else {}), **given)


async def results(world, conversation, *calls, **fields):
    """The results of calls that the model makes in one reply, each as the model then read it."""
    world.sim.script(list(calls), "Done.")
    run = await world.run(conversation, "Go on.", **fields)
    assert run["status"] == "completed", run["error"]
    (answer,) = [message for message in run["messages"] if message["origin"] == "tool"]
    assert world.sent[-1].json["messages"][-1]["content"] == answer["content"]
    for block in answer["content"]:
        assert block.get("is_error", False) == block["content"].startswith("Error: ")
    return [block["content"] for block in answer["content"]]
