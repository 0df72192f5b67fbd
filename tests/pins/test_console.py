"""The map draws pins, and Find filters on lost ones."""

from store.simulator import Reply
from tests.console.visiting import Visitor, words
from tests.pins.support import ALLERGY, FORGETFUL, LONG, pin, use_tool
from tests.support.world import sqlite_only


@sqlite_only
async def test_the_map_marks_pins_their_copies_and_the_call_that_lost_one(world):
    options = {"pin_tools": ["profile"]}
    conversation = await world.create(FORGETFUL, options=options, title="Dinner")
    await world.create(title="Untroubled")
    await use_tool(world, conversation, "profile", ALLERGY)
    await pin(world, conversation, text="<b>No shellfish</b>")
    await world.run(conversation, LONG)
    visitor = await Visitor.signed_in(world)
    address = f"/console/conversations/{conversation}"
    page = await visitor.get(address)
    assert (page.count("<title>Pinned<"), page.count("<title>A copy of a pin<")) == (1, 4)
    assert "a result of profile" in words(page)
    assert "<b>No shellfish" not in page
    assert "a pin was lost" not in page
    assert "to keep a pin in view" in await visitor.get(f"{address}/transcript")

    edited = {"context_management": {"applied_edits": [{"type": "a_future_edit"}]}}
    world.sim.script(Reply("Satay!", extra=edited))
    (call,) = (await world.run(conversation, "Dinner?"))["call_ids"]
    assert "Call 5, a pin was lost" in await visitor.get(address)
    assert "Lost a pin" in await visitor.get(f"/console/calls/{call}")
    found = words(await visitor.get("/console?has_lost_pins=true"))
    assert "Dinner" in found
    assert "Untroubled" not in found
