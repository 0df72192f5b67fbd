"""The Files API through the gateway: what passes, what is kept, and who reaches it."""

import asyncio
import json
import os
from urllib.parse import urlsplit

import anthropic
import pytest

from store.api import multipart
from store.db.tables.files import FileRow, FileUse
from store.db.tables.shared import SharedValue
from store.errors import Unavailable
from store.files import content, files
from store.upstream import files as upstream_files
from tests.files.support import WORDS, ask, creating, document, on_record, request, sdk, upload
from tests.support.api import code_of, eventually
from tests.support.messages import SETTINGS, user
from tests.support.traces import in_files
from tests.support.travel import travel
from tests.support.verified import findings
from tests.support.world import sqlite_only

FORM = {"content-type": "multipart/form-data; boundary=b"}
FILE = b'--b\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\nx\r\n'


async def count(world, model):
    return len(await world.store.database.find(model))


async def test_uploads_pass_through_and_stay_on_record_after_deletion(world):
    client, data = sdk(world), os.urandom(2 * content.PART_BYTES + 5)
    first = await client.files.upload(file=("é.bin", data), expires_in_seconds=3600)
    kept = world.sim.files.stored[first.id]
    assert (kept.data, first.filename) == (data, "é.bin")
    assert first.expires_at
    second, empty = await upload(world, data), await upload(world, b"")
    assert await count(world, SharedValue) == 3
    assert [each.id async for each in client.files.list(limit=2)] == [empty, second, first.id]
    for limit, newer, has_more in ((1, [second], True), (2, [empty, second], False)):
        page = await world.get("/v1/files", before_id=first.id, limit=limit)
        assert ([each["id"] for each in page["data"]], page["has_more"]) == (newer, has_more)
    assert [each async for each in client.files.list(ids=[first.id, "file_x"])] == [first]
    assert (await client.beta.files.retrieve_metadata(first.id)).size_bytes == len(data)
    with pytest.raises(anthropic.BadRequestError, match="not downloadable"):
        await client.files.download(first.id)
    await client.files.delete(first.id)
    assert first.id not in world.sim.files.stored
    assert [each.id async for each in client.files.list()] == [empty, second]
    assert (await on_record(world, first.id), await on_record(world, empty)) == (data, b"")
    assert (await world.get(f"/v1/files/{first.id}/record"))["upstream"] == "deleted"
    assert len(await world.all("/v1/access-log", kind="read_file")) == 4
    assert data[:64] not in in_files(world)
    assert await findings(world.store) == []


@sqlite_only
async def test_a_tenant_cannot_reach_another_tenants_file(world):
    file_id, other = await upload(world), await world.caller("admin", "other")
    assert (await other.get("/v1/files"))["data"] == []
    assert (await other.get("/v1/files", **{"ids[]": file_id}))["data"] == []
    for suffix in ("", "/content", "/record", "/record/content"):
        await other.get(f"/v1/files/{file_id}{suffix}", status=404)
    await other.delete(f"/v1/files/{file_id}", status=404)
    result = {"type": "tool_result", "tool_use_id": "t", "content": [document(file_id)]}
    blocks = (document(file_id), {"type": "container_upload", "file_id": file_id}, result)
    bodies = [json.dumps(request(block)) for block in blocks]
    bodies += [bodies[0].replace("file_", "fil\\u0065_"), bodies[0].replace('"user"', '"human"')]
    for body in bodies:
        for path in ("/v1/messages", "/v1/messages/count_tokens"):
            assert code_of(await other.post(path, body.encode(), status=404)) == "file_not_found"
    conversation = await other.create()
    await other.run(conversation, [document(file_id)], status=404)
    await other.append(conversation, user([document(file_id)]), status=404)
    token = await other.mint()
    own = (await token.post("/v1/conversations", {}))["id"]
    await token.run(own, [document(file_id)], status=400)
    await token.get("/v1/files", status=403)
    await other.post("/v1/imports", request(document(file_id)))
    (imported,) = [c for c in await other.all("/v1/conversations") if c["source"] == "import"]
    assert (await other.run(imported["id"]))["error"]["type"] == "file_not_found"
    assert world.sim.requests == []
    assert (await world.run(await world.create(), [document(file_id)]))["status"] == "completed"


@sqlite_only
async def test_a_direct_upload_passes_and_is_managed_only_by_a_sole_tenant(world):
    direct = world.sim.files.add(WORDS, "direct.txt")
    assert await (await sdk(world).files.download(direct)).read() == WORDS
    world.sim.files.stored[direct].metadata["scope"] = {"type": "session", "id": "sesn_1"}
    assert [each.id async for each in sdk(world).beta.files.list(scope_id="sesn_1")] == [direct]
    await world.caller("admin", "other")
    assert (await world.get("/v1/files", scope_id="sesn_1"))["data"] == []
    await ask(world, direct)
    await world.delete(f"/v1/files/{direct}", status=404)


@pytest.mark.parametrize("is_run", [True, False])
async def test_a_tools_output_belongs_to_its_conversation_and_is_copied(new_world, is_run):
    world = await new_world(seal_seconds=600)
    made, other = world.sim.files.add(b"chart", "chart.png"), await world.caller("app", "other")
    world.sim.script(creating(made))
    if is_run:
        await world.run(await world.create(user="ann"), "Plot it.")
    else:
        await ask(world, "file_elsewhere")
    await other.get(f"/v1/files/{made}/content", status=404)
    await other.post("/v1/messages", request(document(made)), status=404)
    assert [each.filename async for each in sdk(world).files.list()] == ["chart.png"]
    assert await (await sdk(world).files.download(made)).read() == b"chart"
    if is_run:
        await upstream_files.attend_to_due(world.service.upstream)
    else:
        await sdk(world).files.delete(made)
    assert await on_record(world, made) == b"chart"
    assert (await world.get(f"/v1/files/{made}/record"))["user"] == "ann"
    assert await findings(world.store) == []


@sqlite_only
async def test_an_upload_that_is_refused_or_cut_off_leaves_nothing(world, monkeypatch):
    for body in (
        b"",
        b"junk",
        FILE,
        FILE + FILE + b"--b--",
        FILE.replace(b'"file"', b'"f"') + b"--b--",
    ):
        await world.post("/v1/files", body, headers=FORM, status=400)
    await world.post("/v1/files", {}, status=400)
    await world.post(
        "/v1/files", FILE + b"--b--", headers=FORM | {"onrecord-keep": "x"}, status=400
    )
    with pytest.raises(anthropic.BadRequestError, match="expires_in_seconds"):
        await sdk(world).files.upload(file=WORDS, expires_in_seconds=1)
    _, writer = await asyncio.open_connection("127.0.0.1", urlsplit(world.url).port)
    head = f"POST /v1/files HTTP/1.1\r\nhost: x\r\nx-api-key: {world.key}\r\n"
    head += f"content-type: {FORM['content-type']}\r\ncontent-length: 9000000\r\n\r\n"
    writer.write(head.encode() + FILE + bytes(2 * content.PART_BYTES))
    await eventually(lambda: count(world, SharedValue))
    writer.close()
    monkeypatch.setattr(multipart, "MAX_FILE_BYTES", 3 * content.PART_BYTES)
    with pytest.raises(anthropic.APIStatusError, match="at most"):
        await upload(world, bytes(3 * content.PART_BYTES + 1))

    async def is_empty():
        return not (await count(world, FileRow) or await count(world, SharedValue))

    await eventually(is_empty)
    assert world.sim.files.stored == {}
    assert await findings(world.store) == []


@sqlite_only
async def test_an_upload_whose_answer_was_lost_is_on_record_without_an_id(world, monkeypatch):
    async def crash(*_):
        raise RuntimeError("The process is lost.")

    with monkeypatch.context() as patch:
        patch.setattr(files, "put_on_record", crash)
        with pytest.raises(anthropic.InternalServerError):
            await upload(world, user="ann")
    travel(monkeypatch, seconds=world.config.gateway_deadline_seconds)
    await upstream_files.attend_to_due(world.service.upstream)
    (row,) = await files.of_user(world.store.database, world.tenant, "ann")
    assert (files.report(row).content, row.upstream) == ("on_record", "unknown")
    assert await findings(world.store) == []
    receipt = await world.erase_user("ann")
    assert receipt["files"] == [{"file_id": None, "outcome": "erased", "upstream": "unknown"}]
    assert any("could not be deleted" in each for each in receipt["may_remain"])


@sqlite_only
@pytest.mark.parametrize(
    ("owner", "step"), [(content.FileWriter, "finish"), (files, "put_on_record")]
)
async def test_an_upload_that_was_given_up_can_be_sent_again(world, monkeypatch, owner, step):
    original = getattr(owner, step)

    async def suspended(*arguments):
        monkeypatch.setattr(owner, step, original)
        travel(monkeypatch, seconds=world.config.gateway_deadline_seconds)
        await upstream_files.attend_to_due(world.service.upstream)
        return await original(*arguments)

    monkeypatch.setattr(owner, step, suspended)
    file = await sdk(world).with_options(max_retries=1).files.upload(file=WORDS)
    assert list(world.sim.files.stored) == [file.id]
    assert await findings(world.store) == []


@sqlite_only
async def test_an_uploads_id_outlasts_an_outage_of_the_database(world, monkeypatch):
    put_on_record = files.put_on_record

    async def away(*_):
        monkeypatch.setattr(files, "put_on_record", put_on_record)
        raise Unavailable("The database is away.")

    monkeypatch.setattr(files, "put_on_record", away)
    file = await sdk(world).with_options(max_retries=0).files.upload(file=WORDS)
    assert await on_record(world, file.id) == WORDS


@sqlite_only
async def test_a_request_without_a_file_id_touches_no_file_table(world, monkeypatch):
    monkeypatch.setattr(files, "of_any_tenant", None)
    await world.post("/v1/messages", SETTINGS | {"messages": [user('A "file_id": "x"')]})
    await world.run(await world.create(), "Hello")
    assert await count(world, FileUse) == 0


@sqlite_only
async def test_a_platform_without_a_files_api_is_refused_by_name(new_world):
    world = await new_world(upstream_platform="bedrock", upstream_region="us-east-1")
    refusal = await world.post("/v1/files", FILE + b"--b--", headers=FORM, status=400)
    assert "Bedrock has no Files API" in refusal["error"]["message"]
    assert await count(world, FileRow) == 0


@sqlite_only
async def test_foundrys_own_client_reaches_its_files(new_world):
    world = await new_world(upstream_platform="foundry")
    options = {"base_url": f"{world.url}/foundry", "api_key": world.key, "max_retries": 0}
    async with anthropic.AsyncAnthropicFoundry(**options) as client:
        file = await client.files.upload(file=WORDS)
        assert [each.id async for each in client.files.list()] == [file.id]
    assert await on_record(world, file.id) == WORDS


@sqlite_only
async def test_copying_a_tools_output_twice_stores_it_once(new_world):
    world = await new_world(seal_seconds=600)
    made = world.sim.files.add(b"chart", "chart.png")
    world.sim.script(creating(made))
    await ask(world, "file_elsewhere")
    row = await files.get(world.store.database, world.tenant, made)
    for _ in range(2):
        await upstream_files.copy(world.service.upstream, row)
    assert len(await world.all("/v1/access-log", kind="file_stored")) == 1
    assert await findings(world.store) == []
