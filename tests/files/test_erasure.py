"""Erasing files, here and upstream, and what keeps them."""

import asyncio
import threading

import anthropic
import pytest

from store.db.tables.shared import SharedValue
from store.files import files
from store.retention import expiry, obstacles
from store.simulator import Reply
from store.upstream import files as upstream_files
from tests.console.visiting import Visitor
from tests.files.support import WORDS, ask, creating, document, on_record, request, sdk, upload
from tests.support.api import code_of, eventually
from tests.support.traces import everywhere
from tests.support.travel import travel
from tests.support.verified import findings
from tests.support.world import sqlite_only


def outcomes(receipt):
    return {each["file_id"]: (each["outcome"], each["upstream"]) for each in receipt["files"]}


async def test_a_users_files_go_with_them_here_and_upstream(world):
    owned = await upload(world, name="PASSPORT.txt", user="ann")
    unowned = await upload(world, keep="false")
    bobs, made = await upload(world, b"other", user="bob"), world.sim.files.add(b"chart", "c.png")
    world.sim.script(creating(made))
    await ask(world, unowned)
    await ask(world, owned, "bob")
    preview = await world.erase_user("ann", dry_run=True)
    assert outcomes(preview) == dict.fromkeys((owned, unowned, made), ("erased", "present"))
    receipt = await world.erase_user("ann", preview=preview["preview"])
    assert outcomes(receipt) == dict.fromkeys((owned, unowned, made), ("erased", "deleted"))
    assert receipt["complete"]
    assert outcomes(await world.get(f"/v1/receipts/{receipt['id']}")) == outcomes(receipt)
    assert list(world.sim.files.stored) == [bobs]
    assert await on_record(world, owned) == 410
    left = await everywhere(world)
    assert b"PERIWINKLE" not in left
    assert b"PASSPORT" not in left
    assert len(await world.store.database.find(SharedValue)) == 1
    assert await findings(world.store) == []


@sqlite_only
async def test_a_file_goes_with_its_last_conversation_unless_it_is_to_be_kept(world):
    file_id, handbook = await upload(world, user="ann"), await upload(world, keep="true")
    first, _ = await ask(world, file_id)
    fork = (await world.post(f"/v1/conversations/{first}/fork", {}))["id"]
    await world.append(fork, *request(document(handbook), document("file_direct"))["messages"])
    assert outcomes(await world.erase(first)) == {file_id: ("in_use", "present")}
    receipt = await world.erase(fork)
    kept = {handbook: ("kept_by_application", "present")}
    assert outcomes(receipt) == {file_id: ("erased", "deleted")} | kept
    assert any("not uploaded through OnRecord" in each for each in receipt["may_remain"])
    assert await on_record(world, handbook) == WORDS
    receipt = await world.post(f"/v1/files/{handbook}/erase", {"reason": "Withdrawn"})
    assert (outcomes(receipt), receipt["complete"]) == ({handbook: ("erased", "deleted")}, True)
    assert await findings(world.store) == []


@sqlite_only
@pytest.mark.parametrize("scope", ["conversation_id", "user", "tenant"])
async def test_a_hold_keeps_a_file(world, scope):
    file_id = await upload(world, user="ann")
    bobs, _ = await ask(world, file_id, "bob")
    held = {"conversation_id": bobs, "user": "ann", "tenant": True}[scope]
    hold = await world.post("/v1/holds", {"name": "Matter", scope: held})
    receipt = await world.erase_user("ann")
    assert (outcomes(receipt), receipt["complete"]) == ({file_id: ("kept", "present")}, False)
    refusal = await world.post(f"/v1/files/{file_id}/erase", {"reason": "Why"}, status=409)
    assert code_of(refusal) == "legal_hold"
    await sdk(world).files.delete(file_id)
    assert await on_record(world, file_id) == WORDS
    await world.post(f"/v1/holds/{hold['id']}/release", {})
    assert outcomes(await world.erase_user("ann")) == {file_id: ("erased", "deleted")}
    assert await findings(world.store) == []


@sqlite_only
async def test_an_upstream_that_is_down_is_named_and_tried_again(world, monkeypatch):
    file_id, world.sim.files.failing = await upload(world, user="ann"), 500
    receipt = await world.erase_user("ann")
    assert outcomes(receipt) == {file_id: ("erased", "present")}
    for each in (receipt, await world.erase_user("ann")):
        assert each["pending"] == [f"The file {file_id} has not been deleted at the model API yet."]
    await world.post("/v1/messages", request(document(file_id)), status=404)
    world.sim.files.failing = None
    travel(monkeypatch, seconds=upstream_files.RETRY_SECONDS)
    await upstream_files.attend_to_due(world.service.upstream)
    assert world.sim.files.stored == {}
    assert (await world.get(f"/v1/receipts/{receipt['id']}"))["complete"]


@sqlite_only
async def test_files_obey_minimum_retention_and_expiry(world, monkeypatch, quick_changes):
    await world.set_policy(retention={"minimum_days": 5, "expire_after_days": 30})
    unused, used = await upload(world, user="ann"), await upload(world, keep="false")
    kept = await upload(world)
    refusal = await world.post(f"/v1/files/{unused}/erase", {"reason": "Why"}, status=409)
    assert code_of(refusal) == "minimum_retention"
    travel(monkeypatch, days=20)
    await ask(world, used)
    await ask(world, kept)
    for left in ([used, kept], [kept]):
        travel(monkeypatch, days=20)
        await expiry.expire(world.store)
        assert list(world.sim.files.stored) == left
    assert await on_record(world, unused) == await on_record(world, used) == 410
    assert await findings(world.store) == []


@sqlite_only
async def test_an_upload_that_an_erasure_overtakes_is_deleted_upstream(world, monkeypatch):
    put_on_record = files.put_on_record

    async def overtaken(*arguments):
        await world.erase_user("ann")
        return await put_on_record(*arguments)

    monkeypatch.setattr(files, "put_on_record", overtaken)
    with pytest.raises(anthropic.APIStatusError, match="was erased"):
        await upload(world, user="ann")
    assert world.sim.files.stored == {}
    assert await findings(world.store) == []


@sqlite_only
async def test_a_tools_output_that_comes_after_an_erasure_is_deleted_and_never_copied(world):
    made, hold = world.sim.files.add(b"chart", "chart.png"), threading.Event()
    world.sim.script(Reply(creating(made), hold=hold))
    body, headers = request() | {"stream": True}, {"onrecord-user": "ann"}
    call = asyncio.create_task(world.request("POST", "/v1/messages", body, headers=headers))
    await eventually(lambda: world.sent)
    await world.erase_user("ann")
    hold.set()
    await call
    await upstream_files.attend_to_due(world.service.upstream)
    await eventually(lambda: not world.sim.files.stored)
    assert await on_record(world, made) == 410


@sqlite_only
@pytest.mark.parametrize("way_out", ["erase", "delete"])
async def test_a_file_without_an_owner_stays_and_the_receipt_is_not_complete(world, way_out):
    file_id = await upload(world)
    await ask(world, file_id)
    for dry_run in (True, False):
        receipt = await world.erase_user("ann", dry_run=dry_run)
        assert outcomes(receipt) == {file_id: ("no_owner", "present")}
        assert [(each["why"], each["file_id"]) for each in receipt["kept"]] == [
            ("no_owner", file_id)
        ]
        assert not receipt["complete"]
    await world.erase((await ask(world, file_id, "bob"))[0])
    assert await on_record(world, file_id) == WORDS
    if way_out == "erase":
        await world.post(f"/v1/files/{file_id}/erase", {"reason": "It was Ann's"})
    else:
        await sdk(world).files.delete(file_id)
    assert (await on_record(world, file_id), world.sim.files.stored) == (410, {})
    assert (await world.get(f"/v1/receipts/{receipt['id']}"))["complete"]
    assert await findings(world.store) == []


@sqlite_only
async def test_a_file_without_an_owner_expires_once_the_model_api_has_dropped_it(
    world, monkeypatch, quick_changes
):
    await world.set_policy(retention={"expire_after_days": 30})
    brief = await sdk(world).files.upload(file=("a.txt", WORDS), expires_in_seconds=3600)
    del world.sim.files.stored[brief.id]
    travel(monkeypatch, days=40)
    await upstream_files.attend_to_due(world.service.upstream)
    assert (await world.get("/v1/files"))["data"] == []
    await expiry.expire(world.store)
    assert await on_record(world, brief.id) == 410


@sqlite_only
async def test_a_tenant_that_requires_a_user_takes_no_upload_of_nobodys(world, quick_changes):
    await world.set_policy(require_user=True)
    with pytest.raises(anthropic.BadRequestError, match="onrecord-user"):
        await upload(world)
    assert [await upload(world, keep="true")] == list(world.sim.files.stored)


async def test_a_use_that_overtakes_an_erasure_keeps_the_file(world, monkeypatch):
    file_id = await upload(world, user="ann")
    first, _ = await ask(world, file_id)
    second, for_file = await world.create(user="ann"), obstacles.for_file

    async def overtaken(*arguments):
        monkeypatch.setattr(obstacles, "for_file", for_file)
        kept = await for_file(*arguments)
        await world.append(second, *request(document(file_id))["messages"])
        return kept

    monkeypatch.setattr(obstacles, "for_file", overtaken)
    assert outcomes(await world.erase(first)) == {file_id: ("in_use", "present")}
    assert await on_record(world, file_id) == WORDS
    assert await findings(world.store) == []


@sqlite_only
async def test_a_preview_is_logged_as_a_refusal_only_if_a_hold_or_a_minimum_keeps_a_file(world):
    async def refusals():
        return [each["detail"] for each in await world.all("/v1/access-log", kind="refusal")]

    file_id = await upload(world)
    conversation, _ = await ask(world, file_id)
    assert (await world.erase(conversation, dry_run=True))["kept"][0]["why"] == "no_owner"
    assert await refusals() == []
    await world.post("/v1/holds", {"name": "Matter", "conversation_id": conversation})
    await world.post(f"/v1/files/{file_id}/erase", {"reason": "Why", "dry_run": True})
    assert await refusals() == [{"request": "preview_erasure", "code": "legal_hold"}]


@sqlite_only
async def test_the_console_does_not_call_a_copy_gone_that_was_only_not_found(world):
    file_id = await upload(world, user="ann")
    del world.sim.files.stored[file_id]
    receipt = await world.erase_user("ann")
    assert outcomes(receipt) == {file_id: ("erased", "not_found")}
    page = await (await Visitor.signed_in(world)).read(f"/console/receipts/{receipt['id']}")
    assert "is erased. It was not found at the model API." in page
