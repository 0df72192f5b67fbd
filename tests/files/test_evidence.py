"""What stands behind a file id, in views, questions, bundles and verification."""

import json

import pytest

from store.db.statements import changed, delete, update
from store.db.tables.files import FileRow
from store.db.tables.shared import SharedValue
from store.evidence.bundles.verifier import verify_bundle
from tests.console.visiting import Visitor, links, message_id
from tests.evidence import stranger
from tests.files.support import WORDS, ask, document, request, sdk, upload
from tests.support.bundles import download, files_of, zipped
from tests.support.verified import findings
from tests.support.world import sqlite_only

PHRASE = "word periwinkle at dawn"


async def view_of(world, call):
    view = await world.get(f"/v1/calls/{call}/view")
    return view["files"], "remote_content" in {each["code"] for each in view["caveats"]}


@sqlite_only
async def test_a_view_shows_the_file_until_it_is_erased(world):
    file_id = await upload(world)
    _, call = await ask(world, file_id)
    await sdk(world).files.delete(file_id)
    (file,), has_caveat = await view_of(world, call)
    assert (file["filename"], file["text"], has_caveat) == ("notes.txt", WORDS.decode(), False)
    await world.post(f"/v1/files/{file_id}/erase", {"reason": "Why"})
    (file,), has_caveat = await view_of(world, call)
    assert (file["content"], file["text"], has_caveat) == ("erased", None, True)
    _, call = await ask(world, world.sim.files.add(WORDS, "direct.txt"), "bob")
    (file,), has_caveat = await view_of(world, call)
    assert (file["content"], has_caveat) == ("not_on_record", True)


@sqlite_only
async def test_a_question_reads_a_text_document_and_no_other_file(world):
    file_id, pdf = await upload(world), await upload(world, kind="application/pdf")
    _, call = await ask(world, file_id)
    answer = await world.get(f"/v1/calls/{call}/ask", phrase=PHRASE)
    assert (answer["answer"], answer["unreadable"]) == ("seen", [])
    assert len((await world.get("/v1/scan", phrase=PHRASE, user="ann"))["data"]) == 1
    body = request(document(pdf), {"type": "container_upload", "file_id": file_id})
    call = (await world.request("POST", "/v1/messages", body)).headers["onrecord-call-id"]
    answer = await world.get(f"/v1/calls/{call}/ask", phrase=PHRASE)
    assert (answer["answer"], answer["unreadable_count"]) == ("not_in_readable_text", 2)


async def test_a_bundle_holds_its_files_and_shows_tampering(world, tmp_path):
    file_id, _ = await upload(world), await upload(world, b"unused", user="ann")
    await upload(world, b"another's", user="bob")
    conversation, _ = await ask(world, file_id)
    for scope, expected in (
        ({"user": "ann"}, {WORDS, b"unused"}),
        ({"since": "2020-01-01"}, {WORDS, b"unused", b"another's"}),
        ({"conversation": conversation}, {WORDS}),
    ):
        bundle = await download(world, tmp_path / "a.zip", **scope)
        members = files_of(bundle)
        assert {data for name, data in members.items() if name.startswith("files/")} == expected
        assert (await verify_bundle(bundle)).findings == []
    stranger.verify(bundle, json.loads(members["bundle.json"])["key"])
    (name,) = [name for name in members if name.startswith("files/")]
    assert f'href="{name}"'.encode() in members["report.html"]
    for code, altered in (
        ("altered", members | {name: b"other words"}),
        ("missing", {key: data for key, data in members.items() if key != name}),
        ("file", members | {"files/planted": b"x"}),
    ):
        result = await verify_bundle(zipped(tmp_path / "b.zip", altered))
        assert [each.code for each in result.findings] == [code]
    await world.post(f"/v1/files/{file_id}/erase", {"reason": "Why"})
    bundle = await download(world, tmp_path / "a.zip", conversation=conversation)
    assert b"file_erased" in files_of(bundle)["records.jsonl"]
    assert (await verify_bundle(bundle)).findings == []


@sqlite_only
@pytest.mark.parametrize("damage", ["bytes", "owner", "row"])
async def test_verification_finds_a_damaged_file(world, damage):
    await upload(world, user="ann")
    database = world.store.database
    (row,), (value,) = await database.find(FileRow), await database.find(SharedValue)
    writes = {
        "bytes": update(value, changed(value, data=b"other")),
        "owner": update(row, changed(row, user="bob")),
        "row": delete(FileRow, key_id=row.key_id),
    }
    await database.commit([writes[damage]])
    (finding,) = await findings(world.store)
    assert finding.code == ("missing" if damage == "row" else "altered")


@sqlite_only
async def test_the_console_shows_and_offers_a_file(world):
    file_id, picture = await upload(world), await upload(world, b"pixels", "a.png", "image/png")
    conversation, call = await ask(world, file_id)
    await world.run(conversation, [document(picture) | {"type": "image"}], [document("file_x")])
    visitor, first = await Visitor.signed_in(world), message_id(conversation, 1)
    for path in (f"conversations/{conversation}/transcript", f"calls/{call}", f"messages/{first}"):
        assert "PERIWINKLE" in await visitor.read(f"/console/{path}")
    (link,) = [each for each in links(await visitor.get(f"/console/{path}")) if "by_id" in each]
    saved = await visitor.http.get(link)
    assert saved.content == WORDS
    assert saved.headers["content-disposition"] == f'attachment; filename="{first}-1-1.txt"'
    image, direct = (f"/console/messages/{message_id(conversation, n)}" for n in (3, 4))
    assert "data:image/png;base64,cGl4ZWxz" in await visitor.get(image)
    assert "file_x: its bytes are not on record" in await visitor.read(direct)
    await world.post(f"/v1/files/{file_id}/erase", {"reason": "Why"})
    assert "the file has been erased" in await visitor.read(f"/console/{path}")
    await visitor.get(link, 404)
