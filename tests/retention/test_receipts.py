"""An erasure takes what its preview showed, and its receipt can be had again."""

import pytest

from store.db.tables.ledger import JournalEntry
from store.retention import deletion
from tests.retention.actions import command, hold, is_erased, release
from tests.support.api import code_of
from tests.support.messages import user
from tests.support.verified import findings
from tests.support.world import sqlite_only

ANN = "ann@example.org"


@sqlite_only
async def test_no_kind_of_user_id_stays_in_the_reason(world):
    for name, reason, kept in (
        ("4711", "DSR-4711, ticket 47110", "DSR-[user], ticket 47110"),
        ("jo", "Jo asked, by John", "[user] asked, by John"),
        ("ann", "user_ann", "user_[user]"),
        ("김민", "김민의 요청", "[user]의 요청"),
    ):
        await world.create(user=name)
        receipt = await world.erase_user(name, reason)
        assert (await world.get(f"/v1/receipts/{receipt['id']}"))["reason"] == kept


@sqlite_only
async def test_the_user_leaves_the_reason_when_an_erased_parent_is_erased_again(world):
    parent = await world.create(user=ANN)
    child = await world.create(parent_conversation_id=parent)
    placed = await hold(world, conversation_id=child)
    await world.erase(parent, f"Asked by {ANN}")
    await release(world, placed)
    await world.erase(parent, f"Asked by {ANN}")
    assert (await world.get(f"/v1/conversations/{child}/receipt"))["reason"] == "Asked by [user]"
    assert ANN not in str(await world.store.database.find(JournalEntry))


async def test_a_users_receipt_is_given_again_and_nothing_stored_names_the_user(world):
    held, gone = [await world.create(user=ANN, messages=[user("Hi")]) for _ in range(2)]
    placed = await hold(world, f"{ANN} v. Us", conversation_id=held)
    first = await world.erase_user(ANN, f"Request 9 from {ANN}")
    assert first["reason"] == "Request 9 from [user]"
    assert [each["conversation_id"] for each in first["erased"]] == [gone]
    elsewhere = await world.another(with_worker=False)
    assert await elsewhere.get(f"/v1/receipts/{first['id']}") == first

    await release(world, placed)
    second = await world.erase_user(ANN)
    assert (await world.erase_user(ANN))["erased"] == []
    assert await elsewhere.get(f"/v1/receipts/{second['id']}") == second
    again = await elsewhere.get(f"/v1/receipts/{first['id']}")
    assert (again["complete"], again["erased"]) == (False, first["erased"])
    assert ANN not in str([again, await world.store.database.find(JournalEntry)])
    own = await world.get(f"/v1/conversations/{gone}/receipt")
    assert await world.get(f"/v1/receipts/{own['id']}") == own
    await world.get("/v1/receipts/receipt_1", status=404)
    assert await findings(world.store) == []


@sqlite_only
async def test_a_stored_receipt_still_warns_of_the_users_other_data(world):
    chat = await world.create(user="ann")
    await world.mint("ann")
    receipt = await world.erase(chat)
    assert "Erase the user" in receipt["may_remain"][0]
    assert await world.get(f"/v1/receipts/{receipt['id']}") == receipt


@sqlite_only
async def test_a_stale_preview_erases_nothing(world):
    chat = await world.create(user="ann")
    own, whole = await world.erase(chat, dry_run=True), await world.erase_user("ann", dry_run=True)
    await world.append(chat, user("Not in the preview"))
    refused = await world.erase(chat, preview=own["preview"], status=409)
    assert code_of(refused) == "preview_changed"
    whole = await world.erase_user("ann", dry_run=True)
    later = await world.create(user="ann")
    asked = {"user": "ann", "reason": "Asked", "preview": whole["preview"]}
    assert code_of(await world.post("/v1/users/erase", asked, status=409)) == "preview_changed"
    assert [await is_erased(world, each) for each in (chat, later)] == [False, False]

    whole = await world.erase_user("ann", dry_run=True)
    receipt = await world.erase_user("ann", preview=whole["preview"])
    assert (receipt["complete"], receipt["erased"]) == (True, whole["erased"])
    assert chat in await command(world, "receipt", receipt["id"])


@sqlite_only
@pytest.mark.parametrize("why", ["changed_meanwhile", "started_meanwhile", "legal_hold"])
async def test_what_overtakes_a_previewed_erasure_stays_and_the_stored_receipt_says_so(
    world, monkeypatch, why
):
    first, second = [await world.create(user="ann") for _ in range(2)]
    preview = (await world.erase_user("ann", dry_run=True))["preview"]
    delete = deletion.delete_conversation

    async def overtaken(*arguments, **options):
        monkeypatch.setattr(deletion, "delete_conversation", delete)
        outcome = await delete(*arguments, **options)
        await {
            "changed_meanwhile": lambda: world.append(second, user("One more thing")),
            "started_meanwhile": lambda: world.create(user="ann"),
            "legal_hold": lambda: hold(world, user="ann"),
        }[why]()
        return outcome

    monkeypatch.setattr(deletion, "delete_conversation", overtaken)
    receipt = await world.erase_user("ann", preview=preview)
    (left,) = await world.all("/v1/conversations", user="ann")
    assert (receipt["kept"][0]["conversation_id"], receipt["kept"][0]["why"]) == (left["id"], why)
    assert (receipt["erased"][0]["conversation_id"], receipt["complete"]) == (first, False)
    assert await world.get(f"/v1/receipts/{receipt['id']}") == receipt


@sqlite_only
async def test_a_preview_that_meets_a_hold_is_logged_as_a_refusal(world):
    chat = await world.create(user="ann")
    await world.erase(chat, dry_run=True)
    await hold(world, user="ann")
    await world.erase(chat, dry_run=True)
    await world.erase_user("ann", dry_run=True)
    logged = await world.all("/v1/access-log", kind="refusal", user="ann")
    detail = {"request": "preview_erasure", "code": "legal_hold"}
    assert [(each["conversation_id"], each["detail"]) for each in logged] == [
        (None, detail),
        (chat, detail),
    ]
