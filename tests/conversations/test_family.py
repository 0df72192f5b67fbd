"""Parent and child conversations: the links, their cost, and what covers a whole family."""

from decimal import Decimal

import pytest
import sqlalchemy as sa

from store.db.statements import table
from store.db.tables.conversations import Conversation
from store.errors import Unavailable
from store.evidence.bundles import verifier
from store.retention import deletion, expiry
from tests.evidence.meddling import execute
from tests.retention.actions import release
from tests.support import bundles
from tests.support.api import code_of
from tests.support.messages import SETTINGS
from tests.support.travel import travel
from tests.support.world import sqlite_only


async def three_generations(world, **fields):
    parent = await world.create(**fields)
    child = await world.create(parent_conversation_id=parent)
    return parent, child, await world.create(parent_conversation_id=child)


async def listed(caller, **filters):
    return {each["id"] for each in await caller.all("/v1/conversations", **filters)}


async def hold(world, conversation):
    return (await world.post("/v1/holds", {"name": "Case", "conversation_id": conversation}))["id"]


async def test_a_family_is_linked_both_ways_and_its_cost_is_rolled_up(world):
    other = await world.another()
    parent = await world.create(user="ann")
    await other.run(parent, "Hello")  # That process now has the parent in its cache.
    child = await world.create(parent_conversation_id=parent)
    grandchild = await world.create(parent_conversation_id=child)
    for each in (child, grandchild, parent):
        await other.run(each, "Hello")

    reports = [await other.get(f"/v1/conversations/{each}") for each in (parent, child, grandchild)]
    assert [each["parent_conversation_id"] for each in reports] == [None, parent, child]
    assert [each["has_children"] for each in reports] == [True, True, False]
    assert {each["user"] for each in reports} == {"ann"}
    costs = [Decimal(each["cost_usd"]) for each in reports]
    assert all(costs)
    rolled_up = [Decimal(each["cost_with_children_usd"]) for each in reports]
    assert rolled_up == [sum(costs), sum(costs[1:]), costs[2]]
    assert await listed(world, parent_conversation_id=parent) == {child}
    assert await listed(world, parent_conversation_id="none") == {parent}

    await world.erase(child)
    after = await world.get(f"/v1/conversations/{parent}")
    assert Decimal(after["cost_with_children_usd"]) == sum(costs)
    assert (await world.post("/v1/verify", {}))["ok"]


@sqlite_only
async def test_a_parent_must_be_the_callers_and_have_the_same_user(world):
    parent, gone = await world.create(user="ann"), await world.create()
    await world.erase(gone)

    async def create(caller, status, **fields):
        body = {"settings": SETTINGS, "parent_conversation_id": parent} | fields
        return await caller.post("/v1/conversations", body, status=status)

    await create(await world.caller("app", "elsewhere"), 404)
    await create(world, 400, user="bob")
    await create(world, 404, parent_conversation_id="a name")
    await create(world, 410, parent_conversation_id=gone)
    assert not (await world.get(f"/v1/conversations/{parent}"))["has_children"]
    await world.create(parent_conversation_id=parent)
    assert await listed(await world.mint("ann"), parent_conversation_id="none") == {parent}
    assert await listed(await world.mint("bob"), parent_conversation_id=parent) == set()


async def test_a_hold_on_a_parent_covers_its_children_and_later_ones(world):
    parent = await world.create()
    placed = await hold(world, parent)
    child = await world.create(parent_conversation_id=parent)
    grandchild = await world.create(parent_conversation_id=child)

    for each in (grandchild, child, parent):
        assert code_of(await world.erase(each, status=409)) == "legal_hold"
    assert [h["id"] for h in await world.all("/v1/holds", conversation_id=grandchild)] == [placed]
    assert len(await listed(world)) == 3


@sqlite_only
async def test_no_hold_or_erasure_relies_on_the_unaudited_has_children(world):
    parent, child, grandchild = await three_generations(world)
    await execute(world, sa.update(table(Conversation)).values(has_children=0))
    elsewhere, placed = await world.another(with_worker=False), await hold(world, parent)
    assert code_of(await elsewhere.erase(grandchild, status=409)) == "legal_hold"
    await release(world, {"id": placed})
    erased = (await elsewhere.erase(parent))["erased"]
    assert {each["conversation_id"] for each in erased} == {parent, child, grandchild}


async def test_erasing_a_parent_erases_its_children_but_no_sibling_or_parent(world):
    parent, child, grandchild = await three_generations(world)
    sibling = await world.create(parent_conversation_id=parent)

    for dry_run in (True, False):
        receipt = await world.erase(child, dry_run=dry_run)
        assert [each["conversation_id"] for each in receipt["erased"]] == [child, grandchild]
    assert receipt["complete"]
    assert await listed(world) == {parent, sibling}


@sqlite_only
async def test_a_held_child_stays_and_the_receipt_says_so(world):
    parent, child, grandchild = await three_generations(world)
    placed = await hold(world, grandchild)

    receipt = await world.erase(parent)
    assert not receipt["complete"]
    assert [(k["conversation_id"], k["why"]) for k in receipt["kept"]] == [
        (grandchild, "legal_hold")
    ]
    assert {each["conversation_id"] for each in receipt["erased"]} == {parent, child}

    await world.post(f"/v1/holds/{placed}/release", {})
    assert (await world.erase(parent))["complete"]
    assert await listed(world) == set()


@sqlite_only
async def test_an_erasure_that_broke_off_is_not_complete_until_it_is_repeated(world, monkeypatch):
    parent, child, grandchild = await three_generations(world)
    delete = deletion.delete_conversation

    async def only_the_parent(store, caller, row, reason, **options):
        if row.parent:
            raise Unavailable("The database is away.")
        return await delete(store, caller, row, reason, **options)

    with monkeypatch.context() as patch:
        patch.setattr(deletion, "delete_conversation", only_the_parent)
        await world.erase(parent, status=503)

    receipt = await world.get(f"/v1/conversations/{parent}/receipt")
    assert not receipt["complete"]
    assert [each["conversation_id"] for each in receipt["kept"]] == [child, grandchild]
    assert (await world.erase(parent))["complete"]


@pytest.mark.usefixtures("quick_changes")
async def test_nothing_below_a_held_parent_expires(world, monkeypatch):
    family = await three_generations(world)
    await three_generations(world)
    await hold(world, family[0])
    await world.set_policy(retention={"expire_after_days": 1})
    travel(monkeypatch, days=60)

    await expiry.expire(world.store)
    assert await listed(world) == set(family)


@sqlite_only
async def test_a_preview_is_void_once_there_is_another_child(world):
    parent, *_ = await three_generations(world)
    preview = (await world.erase(parent, dry_run=True))["preview"]
    await world.create(parent_conversation_id=parent)

    assert code_of(await world.erase(parent, preview=preview, status=409)) == "preview_changed"
    preview = (await world.erase(parent, dry_run=True))["preview"]
    assert len((await world.erase(parent, preview=preview))["erased"]) == 4


async def test_the_bundle_of_a_parent_holds_its_descendants(world, tmp_path):
    parent, child, grandchild = await three_generations(world)
    other = await world.create()
    await world.run(grandchild, "The sub-agent's task.")
    await hold(world, grandchild)

    bundle = await bundles.download(world, tmp_path / "all.zip", conversation=parent)
    report = bundles.files_of(bundle)["report.html"].decode()
    assert [each in report for each in (parent, child, grandchild, other)] == [True] * 3 + [False]
    assert "task." in report
    assert "Case" in report
    result = await verifier.verify_bundle(bundle)
    assert (result.findings, result.conversations) == ([], 3)
