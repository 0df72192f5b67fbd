"""A change to the retention periods is seen before it is made, waits a day, and can be undone."""

import pytest

from store.retention import expiry
from tests.files.support import upload
from tests.retention.actions import command, hold, is_erased
from tests.support.api import code_of
from tests.support.messages import user
from tests.support.travel import travel
from tests.support.world import sqlite_only

pytestmark = pytest.mark.usefixtures("quick_changes")

HOUR = 3600


async def test_a_dry_run_names_what_goes_and_nothing_goes_for_a_day(world, monkeypatch):
    old, held = [await world.create(messages=[user("Hi")]) for _ in range(2)]
    await hold(world, conversation_id=held)
    await (await world.caller("admin", "other")).create()
    await upload(world, user="ann")
    travel(monkeypatch, 20)
    nearly = await world.create()
    travel(monkeypatch, 9, 12 * HOUR)
    recent = await world.create()

    foreseen = await world.post("/v1/retention", {"expire_after_days": 10, "dry_run": True})
    due = foreseen["due"]
    assert [each["conversation_id"] for each in due["oldest"]] == [old, nearly]
    assert (due["conversations"], due["messages"], due["held"], due["unused_files"]) == (2, 1, 1, 1)
    assert foreseen["changes"] == ["expire after: none → 10 days"]
    assert (await world.get("/v1/retention"))["periods"]["expire_after_days"] is None

    tenant = await world.set_policy(retention={"expire_after_days": 10})
    report = await world.get("/v1/retention")
    assert report["waits_until"] == tenant["expiry_waits_until"] == report["due"]["by"]
    assert report["in_force"]["expire_after_days"] is None
    (entry,) = await world.all("/v1/access-log", kind="policy_changed")
    assert entry["detail"]["changes"] == foreseen["changes"]
    travel(monkeypatch, 0, 23 * HOUR)
    elsewhere = (await world.serve(with_worker=False)).service.store
    assert await expiry.expire(elsewhere) == 0
    travel(monkeypatch, 0, HOUR)
    assert await expiry.expire(elsewhere) == 2
    erased = [await is_erased(world, each) for each in (old, nearly, held, recent)]
    assert erased == [True, True, False, False]
    assert code_of(await world.post("/v1/retention/take-back", status=409)) == "nothing_waiting"


@sqlite_only
async def test_each_shortening_waits_its_own_day_while_the_longer_period_goes_on(
    world, monkeypatch
):
    async def in_force():
        return (await world.get("/v1/retention"))["in_force"]["expire_after_days"]

    oldest = await world.create()
    travel(monkeypatch, 20)
    younger = await world.create()
    await world.post("/v1/retention", {"expire_after_days": 30})
    travel(monkeypatch, 11)
    await world.post("/v1/retention", {"expire_after_days": 5})
    assert await expiry.expire(world.store) == 1
    assert await is_erased(world, oldest)
    await world.post("/v1/retention", {"minimum_days": 2})
    taken_back = await world.post("/v1/retention/take-back")
    assert taken_back["periods"] == {"minimum_days": 2, "expire_after_days": 30}
    assert taken_back["waits_until"] is None
    travel(monkeypatch, 2)
    await expiry.expire(world.store)
    assert not await is_erased(world, younger)

    await world.post("/v1/retention", {"expire_after_days": 20})
    travel(monkeypatch, 0, 12 * HOUR)
    await world.post("/v1/retention", {"expire_after_days": 3})
    seen = [await in_force()]
    for _ in range(2):
        travel(monkeypatch, 0, 12 * HOUR)
        seen.append(await in_force())
    await world.post("/v1/retention", {"expire_after_days": 90})
    assert [*seen, await in_force()] == [30, 20, 3, 90]


@sqlite_only
async def test_the_command_shows_the_change_and_asks_first(world):
    chat = await world.create()
    asked = await command(world, "retention", "set", "--expire-after", "0", code=1)
    assert ("expire after: none → 0 days" in asked, chat in asked) == (True, True)
    assert (await world.get("/v1/retention"))["waits_until"] is None
    made = await command(world, "retention", "set", "--expire-after", "0", "--yes")
    assert "retention take-back" in made
    assert "0 days → none" in await command(world, "retention", "take-back")
