"""A kept checkpoint that witnesses have signed as well."""

from store.ledger.checkpoints import MAX_NOTE_LENGTH
from tests.console.visiting import Visitor, words
from tests.support.world import sqlite_only


@sqlite_only
async def test_sixteen_large_signatures_are_taken_by_the_route_and_the_console(world):
    await world.run(await world.create(), "Hi")
    note = (await world.get("/v1/checkpoint"))["note"]
    cosigned = note + "".join(f"— witness{n} {'AAAA' * 10_000}\n" for n in range(15))
    visitor = await Visitor.signed_in(world)
    for kept, is_sound in [(cosigned, True), (note + "A" * MAX_NOTE_LENGTH, False)]:
        findings = (await world.post("/v1/verify", {"checkpoint": kept}))["findings"]
        page = await visitor.post("/console/evidence", checkpoint=kept)
        assert (findings == [], "This is no checkpoint" not in words(page.text)) == (is_sound,) * 2
