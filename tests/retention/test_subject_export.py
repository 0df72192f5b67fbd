"""A person's export holds what is theirs, and nothing that is the service's or anyone else's."""

import base64
import io
import json
import random
import zipfile

import pytest

from store.errors import Erased
from store.records.callers import Caller
from store.retention import subjects
from store.simulator import Fault
from tests.files.support import WORDS, ask, upload
from tests.retention.actions import command, hold
from tests.support.bundles import files_of
from tests.support.messages import TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

SECRET = "NOT-THEIRS"
PDF = b"%PDF-1.4 a letter"


def attached(kind, media_type, data, **fields):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": kind, "source": source, **fields}


async def exported(api, name):
    response = await api.request("GET", "/v1/users/export", params={"user": name})
    assert response.status_code == 200, response.text
    assert name not in response.headers["content-disposition"]
    return files_of(io.BytesIO(response.content))


def said(files, conversation):
    messages = json.loads(files[f"conversations/{conversation}.json"])["messages"]
    return [
        (each["status"], *(p.get("text") or p["file"] for p in each["content"]))
        for each in messages
    ]


async def test_it_has_the_persons_words_attachments_and_memory_and_nothing_else(world):
    options = {"memory": "user", "note_after_summary": SECRET}
    settings = {"system": SECRET, "tools": [TOOLS[0] | {"description": SECRET}]}
    chat = await world.create(
        settings, user="ann", title="My <rash>", metadata={"risk": SECRET}, options=options
    )
    saving = {"command": "create", "path": "/memories/ann", "file_text": "Allergic"}
    thinking = {"type": "thinking", "thinking": SECRET}
    world.sim.script(
        [tool_use("t1", "memory", **saving)], [thinking, tool_use("t2", q=SECRET)], "Rest."
    )
    letter = attached("document", "application/pdf", PDF, title="../../etc/letter")
    reminder = f"<system-reminder>{SECRET}</system-reminder>"
    await world.run(chat, [text(f"It itches <b>{reminder}"), letter])
    await world.run(chat, [tool_result("t2", SECRET)])
    world.sim.script(SECRET)
    await world.post(f"/v1/conversations/{chat}/compact")
    edited = await world.create(user="ann", messages=[user("First try"), assistant("Hm")])
    await world.append(edited, user("Second try"), parent_id="root")
    await world.delete(f"/v1/conversations/{edited}")
    await world.erase(await world.create(user="ann", messages=[user(SECRET)]))
    await world.create(user="bob", messages=[user(SECRET)])
    await (await world.caller("admin", "other")).create(user="ann", messages=[user(SECRET)])
    await world.post("/v1/holds", {"name": SECRET, "reason": SECRET, "user": "ann"})
    await world.get("/v1/search", q=SECRET, user="ann")

    files = await exported(await world.caller("auditor"), "ann")
    assert [name for name, data in files.items() if SECRET.encode() in data] == []
    path = "attachments/1-etc_letter.pdf"
    assert files[path] == PDF
    assert said(files, chat) == [("current", "It itches <b>", path), ("current", "Rest.")]
    assert said(files, edited) == [
        ("earlier_version", "First try"),
        ("earlier_version", "Hm"),
        ("current", "Second try"),
    ]
    index = json.loads(files["index.json"])
    assert [(each["id"], each["hidden"]) for each in index["conversations"]] == [
        (chat, False),
        (edited, True),
    ]
    assert [each["text"] for each in json.loads(files["memory.json"])] == ["Allergic"]
    assert b"Allergic" in files["memory.html"]
    assert b"My &lt;rash&gt;" in files["index.html"]
    assert b"It itches &lt;b&gt;" in files[f"conversations/{chat}.html"]

    (entry,) = await world.all("/v1/access-log", kind="export_user", conversation_id=chat)
    assert (entry["user"], entry["conversations"]) == ("ann", 2)
    await world.get("/v1/users/export", user="typo", status=404)
    await (await world.caller("app")).get("/v1/users/export", user="ann", status=403)
    assert await findings(world.store) == []


@sqlite_only
async def test_it_has_the_files_that_they_own_or_sent_and_not_another_persons(world):
    sent = await upload(world, name="sent.txt")
    await upload(world, b"Unused", name="own.txt", user="ann")
    await upload(world, SECRET.encode(), user="bob")
    chat, _ = await ask(world, sent)
    files = await exported(world, "ann")
    assert {name: data for name, data in files.items() if name.startswith("attachments")} == {
        "attachments/1-sent.txt": WORDS,
        "attachments/2-own.txt": b"Unused",
    }
    assert said(files, chat)[0] == ("current", "attachments/1-sent.txt", "Read this.")


@sqlite_only
async def test_a_repair_adds_none_of_its_own_text_and_a_fork_is_whole(world):
    image = attached("image", "image/png", b"\x89PNG")
    chat = await world.create(user="ann", messages=[user([text("Look"), image]), assistant("Yes")])
    await world.run(chat, "More")
    world.sim.script(Fault("400", message="messages.0.content.1.image.source: It has expired"))
    await world.run(chat, "Again")
    await world.post(f"/v1/conversations/{chat}/repair")
    assert "refused" in (await world.said(chat))[0]
    fork = (await world.post(f"/v1/conversations/{chat}/fork"))["id"]

    files = await exported(world, "ann")
    assert b"refused" not in b"".join(files.values())
    assert said(files, chat)[0] == ("earlier_version", "Look", "attachments/1.png")
    assert said(files, fork)[:3] == [("current", each) for each in ("Look", "Yes", "More")]


@sqlite_only
async def test_it_is_sent_as_it_is_made_and_an_erasure_midway_leaves_no_zip(new_world, tmp_path):
    world = await new_world(with_worker=False)
    noise = random.Random(1).randbytes(3 << 20)
    scan = attached("document", "application/pdf", noise)
    chat = await world.create(user="ann", messages=[user([scan]), assistant("Got it")])
    await world.run(chat, "Still waiting", background=True)
    placed = await hold(world, user="ann")
    printed = await command(world, "export-user", "ann", "-o", str(tmp_path / "ann.zip"))
    assert "Wrote" in printed
    files = files_of(tmp_path / "ann.zip")
    assert files["attachments/1.pdf"] == noise
    assert said(files, chat)[-1] == ("not_delivered", "Still waiting")

    await world.post(f"/v1/holds/{placed['id']}/release")
    parts = await subjects.export(world.store, Caller(world.tenant, "admin", "test"), "ann")
    received = [await anext(parts)]
    assert len(received[0]) < len(noise) / 2
    await world.erase_user("ann")

    async def the_rest():
        async for part in parts:
            received.append(part)  # noqa: PERF401 (what came before the failure is wanted)

    with pytest.raises(Erased):
        await the_rest()
    assert not zipfile.is_zipfile(io.BytesIO(b"".join(received)))
