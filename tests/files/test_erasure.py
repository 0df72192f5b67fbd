"""Erasing files, here and upstream, and what keeps them."""

import asyncio
import threading

import anthropic
import pytest

from store.db.tables.shared import SharedValue
from store.files import files
from store.retention import expiry
from store.simulator import Reply
from store.upstream import files as upstream_files
from tests.files.support import WORDS, ask, creating, document, on_record, request, sdk, upload
from tests.support.api import code_of, eventually
from tests.support.traces import everywhere
from tests.support.travel import travel
from tests.support.verified import findings
from tests.support.world import sqlite_only


def outcomes(receipt):
    return {each["file_id"]: (each["outcome"], each["upstream"]) for each in receipt["files"]}


async def test_a_users_files_go_with_them_here_and_upstream(world):
    owned, unowned = await upload(world, name="PASSPORT.txt", user="ann"), await upload(world)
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
    file_id, handbook = await upload(world), await upload(world, keep="true")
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
    unused, used, kept = await upload(world), await upload(world), await upload(world, keep="true")
    refusal = await world.post(f"/v1/files/{unused}/erase", {"reason": "Why"}, status=409)
    assert code_of(refusal) == "minimum_retention"
    travel(monkeypatch, days=20)
    await ask(world, used)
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
