"""Legal hold outranks minimum retention, which outranks erasure, which outranks expiry."""

import asyncio
import json

from store.conversations import listing
from store.db.tables.conversations import Conversation
from store.evidence.bundles import verify_bundle
from store.records.callers import Caller
from store.retention import expiry, holds, obstacles
from store.simulator import Fault
from tests.retention.actions import command, hold, is_erased, release
from tests.support.api import code_of
from tests.support.bundles import download, files_of
from tests.support.messages import SETTINGS, user
from tests.support.travel import travel
from tests.support.verified import findings
from tests.support.world import sqlite_only


async def retain(world, **rules):
    await world.set_policy(retention=rules)


async def refusal(api, conversation):
    return code_of(await api.erase(conversation, status=409))


async def on_hold(world):
    caller = Caller(world.tenant, "admin", "test")
    page = await listing.page(world.store, caller, listing.ListQuery(), holds.ON_HOLD)
    return {each.id for each in page.data}


async def test_holds_overlap_cover_later_data_and_are_released_one_by_one(world):
    first, nobodys = await world.create(user="ann"), await world.create()
    await hold(await world.caller("admin", "other"), tenant=True)
    on_first = await hold(world, "Matter 1", conversation_id=first)
    on_ann = await hold(world, "Matter 2", user="ann")
    later, bobs = await world.create(user="ann"), await world.create(user="bob")
    assert await on_hold(world) == {first, later}
    on_all = await hold(world, "Matter 3", tenant=True)
    assert await on_hold(world) == {first, later, bobs, nobodys}
    assert [each["conversations"] for each in (on_first, on_ann, on_all)] == [1, 1, 4]
    on_ann["conversations"] = 2
    assert await world.all("/v1/holds", conversation_id=first) == [on_all, on_ann, on_first]
    assert await world.all("/v1/holds", user="bob") == [on_all]
    page = await world.get("/v1/holds", limit=2)
    assert (await world.get("/v1/holds", page=page["next_page"]))["data"] == [on_first]

    assert await refusal(world, nobodys) == "legal_hold"
    released = await release(world, on_all)
    assert await release(world, on_all) == released
    assert await world.all("/v1/holds", released=True) == [released]
    await world.erase(nobodys)
    await hold(world, conversation_id=nobodys, status=410)
    receipt = await world.erase_user("ann")
    assert (receipt["erased"], receipt["complete"], receipt["ledger_seq"]) == ([], False, None)
    assert [(each["conversation_id"], len(each["holds"])) for each in receipt["kept"]] == [
        (first, 2),
        (later, 1),
        (None, 1),
    ]
    await release(world, on_ann)
    await world.erase(later)
    assert await refusal(world, first) == "legal_hold"
    assert await findings(world.store) == []
    await release(world, on_first)
    await world.erase(first)
    assert await findings(world.store) == []


@sqlite_only
async def test_a_hold_needs_a_name_and_one_scope_and_is_placed_once_for_a_key(world):
    for scope in ({}, {"user": "ann", "tenant": True}, {"user": ""}, {"tenant": False}):
        await hold(world, status=400, **scope)
    await hold(world, " ", tenant=True, status=400)
    await hold(world, conversation_id="", status=404)
    body, once = {"name": "Matter", "tenant": True}, {"idempotency-key": "k"}
    placed = await world.post("/v1/holds", body, headers=once)
    assert await world.post("/v1/holds", body, headers=once) == placed
    assert await world.all("/v1/holds") == [await world.get(f"/v1/holds/{placed['id']}")]
    await release(await world.caller("admin", "other"), placed, status=404)
    await release(world, {"id": "hold_" + "9" * 30}, status=404)


async def test_each_rule_gives_way_to_the_one_above_it(world, monkeypatch):
    held, idle, asked, busy = [await world.create() for _ in range(4)]
    stranger = await world.caller("admin", "other")
    elsewhere = await stranger.create()
    await hold(world, conversation_id=held)
    await retain(world, minimum_days=180, expire_after_days=200)
    assert [await refusal(world, each) for each in (held, asked)] == [
        "legal_hold",
        "minimum_retention",
    ]
    (kept,) = (await world.erase(asked, dry_run=True))["kept"]
    assert (kept["why"], bool(kept["until"])) == ("minimum_retention", True)

    travel(monkeypatch, 181)
    assert await expiry.expire(world.store) == 0
    await world.erase(asked)
    await world.run(busy, "Still here.")
    travel(monkeypatch, 20)
    await retain(world, minimum_days=365)
    assert await expiry.expire(world.store) == 0
    await retain(world, minimum_days=None)
    assert await expiry.expire(world.store) == 0
    travel(monkeypatch, 1)
    assert await expiry.expire(world.store) == 1
    assert [await is_erased(world, each) for each in (held, idle, busy)] == [False, True, False]
    assert (await world.get(f"/v1/conversations/{idle}/receipt"))["actor"] == "worker"
    travel(monkeypatch, 10_000)
    assert await expiry.expire(world.store) == 1
    assert not await is_erased(stranger, elsewhere)
    assert await findings(world.store) == []


async def test_a_hold_that_races_an_erasure_either_stops_it_or_is_refused(world, monkeypatch):
    other = await world.another(with_worker=False)
    conversation = await world.create(user="ann")
    keeps = obstacles.for_conversation

    async def overtaken(*arguments):
        found = await keeps(*arguments)
        if found is None:
            await hold(other, user="ann")
        return found

    with monkeypatch.context() as patch:
        patch.setattr(obstacles, "for_conversation", overtaken)
        assert await refusal(world, conversation) == "legal_hold"

    async def race(each):
        erased, held = await asyncio.gather(
            world.request("POST", f"/v1/conversations/{each}/erase", {"reason": "x"}),
            other.request("POST", "/v1/holds", {"name": "Late", "conversation_id": each}),
        )
        return erased.status_code, held.status_code, await is_erased(world, each)

    racing = [await world.create() for _ in range(10)]
    assert set(await asyncio.gather(*map(race, racing))) <= {(200, 410, True), (409, 200, False)}
    assert await findings(world.store) == []


@sqlite_only
async def test_the_commands_hold_release_erase_and_list(world):
    conversation = await world.create(user="ann")
    placed = await command(world, "holds", "place", "[red]Matter", "--user", "ann")
    hold_id, extent = placed.splitlines()
    assert extent == "It covers 1 conversation so far."
    listed, kept, unconfirmed = await asyncio.gather(
        command(world, "holds", "list", "--conversation", conversation),
        command(world, "erase", "--user", "ann", "--reason", "x", "--yes", code=3),
        command(world, "erase", conversation, "--reason", "x", typed=b"n\n", code=1),
    )
    assert hold_id in listed
    assert "[red]Matter" in listed
    assert f"{conversation} is under legal hold: '[red]Matter' ({hold_id})" in kept
    assert "Would erase" in unconfirmed
    await command(world, "holds", "release", hold_id)
    assert not await is_erased(world, conversation)
    erased = await command(world, "erase", "--user", "ann", "--reason", "Asked", typed=b"y\n")
    assert f"Erased\n  {conversation}" in erased
    log = json.loads(await command(world, "access-log", "--actor", "cli", "--json"))
    assert [entry["kind"] for entry in log["data"][:3]] == [
        "user_erased",
        "conversation_erased",
        "hold_released",
    ]


@sqlite_only
async def test_minimum_retention_covers_records_that_leave_the_head_in_place(world, monkeypatch):
    called, configured = [await world.create(messages=[user("Hi")]) for _ in range(2)]
    await retain(world, minimum_days=180, expire_after_days=400)
    travel(monkeypatch, 300)
    world.sim.script(Fault("401"))
    assert (await world.run(called))["status"] == "failed"
    await world.patch(f"/v1/conversations/{configured}", {"settings": SETTINGS | {"system": "New"}})
    travel(monkeypatch, 179)
    for each in (called, configured):
        assert await refusal(world, each) == "minimum_retention"
    await expiry.expire(world.store)
    assert not await is_erased(world, called)
    travel(monkeypatch, 2)
    await expiry.expire(world.store)
    assert [await is_erased(world, each) for each in (called, configured)] == [True, True]


@sqlite_only
async def test_expiry_resumes_after_what_it_erased_and_goes_back_for_what_it_left(
    new_world, monkeypatch
):
    world = await new_world(with_worker=False)
    held, _ = await world.create(), await world.create()
    busy = await world.create()
    placed = await hold(world, conversation_id=held)
    run = await world.run(busy, "No worker takes this.", background=True)
    await retain(world, expire_after_days=10)
    travel(monkeypatch, 11)
    assert [await expiry.expire(world.store) for _ in range(2)] == [1, 0]
    await world.post(f"/v1/runs/{run['id']}/cancel")
    assert await expiry.expire(world.store) == 1

    rows, starts = world.store.database.rows, []

    def noting_the_start(model, query, **params):
        starts.extend([params["updated_at"]] if "updated_at" in params else [])
        return rows(model, query, **params)

    monkeypatch.setattr(world.store.database, "rows", noting_the_start)
    assert await expiry.expire(world.store) == 0
    assert starts[0] > max(row.updated_at for row in await world.store.database.find(Conversation))
    await release(world, placed)
    assert await expiry.expire(world.store) == 1


async def test_a_title_or_metadata_that_is_replaced_stays_in_the_evidence(world, tmp_path):
    conversation = await world.create(title="Advice", metadata={"desk": 7})
    path = f"/v1/conversations/{conversation}"
    await world.patch(path, {"title": "Before the hold"})
    await hold(world, conversation_id=conversation)
    for change in ({"title": "Advice"}, {"title": "Advice"}, {"title": "", "metadata": {}}):
        await world.patch(path, change)
    await world.delete(path)

    bundle = await download(world, tmp_path / "bundle.zip", conversation=conversation)
    files = files_of(bundle)
    entries = [
        e
        for line in files["records.jsonl"].splitlines()
        for e in json.loads(line).get("entries", ())
    ]
    details = [json.loads(each["record"] or "{}") for each in entries if each["kind"] == "details"]
    assert [(each.get("title"), each.get("metadata")) for each in details] == [
        *((title, {"desk": 7}) for title in ("Advice", "Before the hold", "Advice")),
        *[("", {})] * 2,
    ]
    assert b"Before the hold" in files["report.html"]
    assert (await verify_bundle(bundle)).findings == await findings(world.store) == []
