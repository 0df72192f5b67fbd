"""A receipt or a hold says when it has nobody to be about, and when somebody is left."""

import pytest

from store.retention import deletion
from tests.console.visiting import Visitor, words
from tests.support.commands import ONRECORD, execute
from tests.support.world import sqlite_only


async def test_an_erasure_and_a_hold_say_when_nothing_is_on_record(world, quick_changes):
    await world.create(user="ann")
    await world.mint("bob")
    await (await world.caller("admin", "other")).create(user="Ann")
    await world.get("/v1/search", q="rash", user="Ann")
    for name, is_unknown in (("Ann", True), ("ann", False), ("bob", False)):
        hold = await world.post("/v1/holds", {"name": "Matter", "user": name})
        assert hold["nothing_on_record"] is is_unknown
        await world.post(f"/v1/holds/{hold['id']}/release")
        assert (await world.erase_user(name, dry_run=True))["nothing_on_record"] is is_unknown
        receipt = await world.erase_user(name)
        assert (receipt["nothing_on_record"], receipt["complete"]) == (is_unknown, True)
        assert (await world.erase_user(name))["nothing_on_record"]

    hold = await world.post("/v1/holds", {"name": "Matter", "user": "later"})
    await world.create(user="later")
    assert not (await world.get(f"/v1/holds/{hold['id']}"))["nothing_on_record"]


@sqlite_only
async def test_the_console_and_the_commands_say_so_too(world):
    visitor = await Visitor.signed_in(world)
    _, confirmed = await visitor.preview(user="typo", reason="88")
    erased = await visitor.post("/console/erase", 303, **confirmed)
    page = await visitor.get(erased.headers["location"])
    assert "Nothing on record" in words(page)
    assert "Complete" not in words(page)
    assert "tag good" not in page
    for command in (("erase", "--reason", "88", "--yes"), ("holds", "place", "Matter")):
        printed = await execute(*ONRECORD, *command, "--user", "typo", variables=world.variables)
        assert "Nothing is on record" in "".join(printed)
    assert "typo Nothing on record" in await visitor.read("/console/evidence")


@sqlite_only
@pytest.mark.parametrize("arrivals", [1, 100])
async def test_a_receipt_is_not_complete_while_a_new_conversation_remains(
    world, monkeypatch, arrivals
):
    started, user_data = [await world.create(user="ann")], deletion.delete_user_data

    async def overtaken(*arguments, **options):
        if len(started) <= arrivals:
            started.append(await world.create(user="ann"))
        return await user_data(*arguments, **options)

    monkeypatch.setattr(deletion, "delete_user_data", overtaken)
    receipt = await world.erase_user("ann")
    left = [each["id"] for each in await world.all("/v1/conversations", user="ann")]
    assert (receipt["complete"], len(left)) == ((True, 0) if arrivals == 1 else (False, 1))
    kept = [(each["conversation_id"], each["why"]) for each in receipt["kept"]]
    assert kept == [(each, "started_meanwhile") for each in left]
    assert [each["conversation_id"] for each in receipt["erased"]] + left == started
