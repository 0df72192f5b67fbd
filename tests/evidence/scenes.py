"""A store that has a little of everything."""

import json

from store.db.statements import insert
from store.evidence import sealing
from store.records import committed, ids
from store.records.callers import WORKER
from store.search import packing
from store.simulator import Fault, Reply
from tests.support.edits import clearing, edits
from tests.support.messages import SETTINGS, TOOLS, assistant, text, tool_result, tool_use, user

# Nothing happens in the background, so a test can alter the store and put it back.
STILL = {"seal_seconds": 3600, "pack_after_seconds": 3600}
FALLBACKS = {"fallbacks": [{"model": "claude-opus-4-8"}]}
MARKUP = "<script>alert(1)</script> & “é” \x00 \n"


async def with_clearing(world, lookups=4, **fields):
    """A conversation whose first tool results were cleared, and its last call."""
    settings = {"tools": TOOLS, **edits(clearing(after=2, keep=2))}
    conversation = await world.create(settings, **fields)
    world.sim.script(*([tool_use(f"t{number}")] for number in range(lookups)), "Done.")
    run = await world.run(conversation, MARKUP)
    for number in range(lookups):
        # A very short result leaves it in doubt which were cleared, so there is work for measuring.
        result = f"fact {number} " * 50 if number else "ok"
        run = await world.run(conversation, [tool_result(f"t{number}", result)])
    return conversation, run["call_ids"][0]


async def with_fallback(world, **fields):
    """A conversation whose one call was answered by two models."""
    conversation = await world.create(FALLBACKS, **fields)
    world.sim.script(Reply([text("I")], "refusal", category="bio", fallback="Sure."))
    assert (await world.run(conversation, conversation))["status"] == "completed"
    return conversation


async def through_the_gateway(world):
    """Moving cache markers, uneven spacing, a repeated message and a dated model."""
    marked = {"cache_control": {"type": "ephemeral"}}
    headers = {"onrecord-user": "ann", "onrecord-conversation": "relayed"}
    history = []
    for indent in (None, 2, None):
        messages = [*history, user([text("Again") | marked])]
        body = SETTINGS | {"model": "claude-haiku-4-5-20251001", "messages": messages}
        data = json.dumps(body, indent=indent).encode().replace(b'}, {"role"', b'},{"role"', 1)
        response = await world.request("POST", "/v1/messages", data, headers=headers)
        history += [user([text("Again")]), assistant(response.json()["content"])]
    return response.headers["onrecord-conversation-id"]


async def fill(world):
    """Use all that writes to the ledger. Gives the first conversation."""
    first, call = await with_clearing(world, user="ann", title=MARKUP, metadata={"a": 1, "b": 2})
    assert (await world.post(f"/v1/calls/{call}/measure"))["version"] == 2
    await world.patch(f"/v1/conversations/{first}", {"settings": SETTINGS | {"tools": TOOLS}})
    world.sim.script(Fault("529"), [text(""), text("An empty block is cut from requests.")])
    await world.run(first, "Once more.")
    messages = await world.messages(first)
    await world.run(first, "And again.")
    await world.run(first, "A branch.", parent_id=messages[-1]["id"])
    await world.post(f"/v1/conversations/{first}/fork", {})
    await world.patch(f"/v1/conversations/{first}", {"title": f"Renamed {MARKUP}"})

    second, call = await with_clearing(world, user="bob")
    await world.post(f"/v1/calls/{call}/measure")
    await with_fallback(world, user="bob")
    await through_the_gateway(world)
    imported = json.dumps([user("Hi"), assistant("Yes"), user("Hi"), assistant("Yes")])
    await world.post("/v1/imports", imported.encode())

    erased = await with_fallback(world, user="cat")
    await world.get(f"/v1/calls/{(await world.calls(erased))[0]['id']}/view")
    await world.erase_user("cat")
    hold = await world.post("/v1/holds", {"name": "Matter 1", "conversation_id": first})
    await world.post(f"/v1/holds/{hold['id']}/release", {})
    await world.post("/v1/holds", {"name": "Matter 2", "user": "bob"})
    await world.delete(f"/v1/conversations/{second}")
    await packing.pack_all(world.store)
    await world.run(first, "After packing.")
    await sealing.seal(world.store, world.tenant)
    return first


async def add_events(world, count, api=None):
    """A new conversation with this many events, written in one go."""
    conversation = await (api or world).create()

    async def add(change):
        for _ in range(count - 1):
            event = committed.next_event(change.row, change.row.tenant, change.now, "cli", [])
            change.writes.append(insert(event))

    await world.store.change(WORKER, ids.parse_conversation(conversation), add)
    return conversation
