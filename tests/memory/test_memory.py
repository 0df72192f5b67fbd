import asyncio
import random

import pytest

from store.client import AsyncClient
from store.db.tables.memory import MemoryText, MemoryVersion
from store.memory.memory import Folder
from store.records import ids
from store.records.callers import WORKER
from store.simulator import Replay, Simulator
from tests.support.messages import TOOLS, tool_result, tool_use
from tests.support.verified import findings
from tests.support.world import sqlite_only
from tests.workers.calling import call, memory, results
from workers import tools
from workers.tools import memory as commands

NOTES = "/memories/notes.md"
PER_USER = {"options": {"memory": "user"}, "user": "ada"}


async def files(api, **query):
    return {file["path"]: file["text"] for file in await api.all("/v1/memory", **query)}


async def test_every_command_works_and_every_write_is_a_version(world):
    first, second = await world.create(**PER_USER), await world.create(**PER_USER)
    await results(
        world,
        first,
        memory("create", NOTES, file_text="city: Paris\npet: \0고양이"),
        memory("create", "/memories/old/a/deep.md", file_text="x"),
    )
    answers = await results(
        world,
        second,
        memory("str_replace", NOTES, old_str="Paris", new_str="Rome"),
        memory("insert", NOTES, insert_line=2, insert_text="tea: green"),
        memory("view", NOTES, view_range=[2, 3]),
        memory("rename", old_path="/memories/old", new_path="/memories/new"),
        memory("view", "/memories/"),
        memory("delete", "/memories/new"),
    )
    assert "     1\tcity: Rome" in answers[0]
    assert answers[2].split("\n")[1:] == ["     2\tpet: \0고양이", "     3\ttea: green"]
    listed = ["33\t/memories", "1\t/memories/new/", "1\t/memories/new/a/", f"32\t{NOTES}"]
    assert answers[4].split("\n")[1:] == listed
    assert await files(world, user="ada") == {NOTES: "city: Rome\npet: \0고양이\ntea: green\n"}
    asked = f"/v1/memory/versions?conversation_id={first}&path={NOTES}"
    history = (await world.get(asked))["data"]
    assert [(v["command"], v["conversation_id"], v["text"][:11]) for v in history] == [
        ("create", first, "city: Paris"),
        ("str_replace", second, "city: Rome\n"),
        ("insert", second, "city: Rome\n"),
    ]
    page = await world.get("/v1/memory/versions", user="ada", limit=4)
    rest = await world.get("/v1/memory/versions", user="ada", page=page["next_page"])
    assert [(v["path"], v["text"]) for v in rest["data"]] == [
        ("/memories/old/a/deep.md", None),
        ("/memories/new/a/deep.md", "x"),
        ("/memories/new/a/deep.md", None),
    ]
    assert "Save each finding" in world.sent[0].json["system"][-1]["text"]


@sqlite_only
async def test_a_folder_is_reached_only_by_its_own_user_or_conversation(world):
    others = await world.caller("admin", "other")
    writers = [
        await world.create(**PER_USER),
        await world.create(options={"memory": "conversation"}),
        await world.create(options={"memory": "conversation"}),
        await world.create(options={"memory": "user"}, user="bob"),
        await world.create(options={"memory": "conversation"}, user="ada"),
    ]
    for conversation in writers:
        await results(world, conversation, memory("create", NOTES, file_text=conversation))
    for conversation in writers:
        assert await files(world, conversation_id=conversation) == {NOTES: conversation}
    assert await files(others, user="ada") == {}
    await others.get("/v1/memory", conversation_id=writers[0], status=404)
    await world.get("/v1/memory", status=400)


@sqlite_only
async def test_bad_input_is_an_error_result_and_changes_nothing(world, monkeypatch):
    monkeypatch.setattr(commands, "MAX_FILES", 2)
    monkeypatch.setattr(commands, "MAX_FOLDER_SIZE", 50)
    conversation = await world.create(**PER_USER)
    kept = {NOTES: "aaa", "/memories/d/e": ""}
    await results(world, conversation, *(memory("create", p, file_text=t) for p, t in kept.items()))
    outside = ["/notes", "memories/a", "/memories2/a", "/memories/../a", "/memories/%2e%2e/a"]
    outside += ["/memories/a\\b", "/memories/a\0", "/memories/" + "a" * 300]
    bad = [
        *(memory("rename", old_path=NOTES, new_path=path) for path in outside),
        call("memory"),
        memory("format", NOTES),
        memory("create", 7, file_text=""),
        memory("create", NOTES, file_text="again"),
        memory("create", "/memories/third", file_text=""),
        memory("view", "/memories/none"),
        memory("view", NOTES, view_range=[5, 2]),
        memory("str_replace", NOTES, old_str="aa", new_str="b"),
        memory("str_replace", NOTES, old_str="", new_str="b"),
        memory("str_replace", NOTES, old_str="z", new_str="b"),
        memory("str_replace", NOTES, old_str="aaa", new_str="b" * 51),
        memory("insert", NOTES, insert_line=2, insert_text="b"),
        memory("insert", NOTES, insert_line=0, insert_text="b" * commands.MAX_FILE_SIZE),
        memory("delete", "/memories"),
        memory("rename", old_path=NOTES, new_path="/memories/d"),
        memory("rename", old_path=NOTES, new_path="/memories/d/e/f"),
        memory("rename", old_path="/memories/d", new_path="/memories/d/inner"),
    ]
    answers = await results(world, conversation, *bad)
    assert [answer[:6] for answer in answers] == ["Error:"] * len(bad)
    assert await files(world, user="ada") == kept
    flood = await results(world, conversation, *[memory("view", NOTES)] * (tools.MAX_CALLS + 1))
    assert [answer.startswith("Error") for answer in flood[-2:]] == [False, True]


@sqlite_only
async def test_a_long_file_is_viewed_in_parts_and_edits_match_plain_strings(world, monkeypatch):
    conversation, rng = await world.create(**PER_USER), random.Random(1)
    lines = [f"<{number}>" for number in range(5000)]
    calls = [memory("create", NOTES, file_text="\n".join(lines)), memory("view", NOTES)]
    for step in range(40):
        at = rng.randrange(20)
        old, lines[at : at + 2] = "\n".join(lines[at : at + 2]), [f"<é{step}>"]
        calls.append(memory("str_replace", NOTES, old_str=old, new_str=lines[at]))
        lines.insert(at := rng.randrange(20), f"<new{step}>")
        calls.append(memory("insert", NOTES, insert_line=at, insert_text=lines[at]))
    view = (await results(world, conversation, *calls[:40]))[1]
    await results(world, conversation, *calls[40:])
    assert len(view) < commands.MAX_VIEW + 200
    assert "Go on with `view_range`" in view
    assert await files(world, user="ada") == {NOTES: "\n".join(lines)}
    monkeypatch.setattr(commands, "MAX_PIECES", 5)
    assert "too many edits" in (await results(world, conversation, calls[-1]))[0]


async def test_conversations_of_one_user_writing_at_once_lose_nothing(new_world, monkeypatch):
    def respond(seen):
        said = seen.messages[-1]["content"]
        said = said if isinstance(said, str) else said[0].get("text")
        return [memory("insert", NOTES, insert_line=0, insert_text=said)] if said else "Saved."

    world = await new_world(Simulator(responder=respond))
    conversations = [await world.create(**PER_USER) for _ in range(6)]
    await results(world, conversations[0], memory("create", NOTES, file_text=""))
    opened, everyone_has_read, open_folder = [], asyncio.Event(), Folder.open

    async def open_together(change):
        opened.append(await open_folder(change))
        folder = opened[-1]
        if len(opened) == len(conversations):
            everyone_has_read.set()
        await everyone_has_read.wait()
        return folder

    monkeypatch.setattr(Folder, "open", open_together)
    await asyncio.gather(*(world.run(each, each) for each in conversations))
    assert sorted((await files(world, user="ada"))[NOTES].split()) == sorted(conversations)
    assert len(await world.all("/v1/memory/versions", user="ada")) == 7


@sqlite_only
async def test_the_callers_own_tools_stay_pending_and_only_the_lease_holder_answers(new_world):
    world = await new_world()
    conversation = await world.create({"tools": TOOLS}, **PER_USER)
    save = memory("create", NOTES, file_text="once")
    world.sim.script([tool_use("mine"), save], "Done.")
    run = await world.run(conversation, "Go.")
    assert (run["status"], run["pending_tool_use_ids"]) == ("requires_action", ["mine"])
    assert [message["origin"] for message in run["messages"]] == ["model", "tool"]
    assert (await world.run(conversation, [tool_result("mine")]))["status"] == "completed"

    late = memory("delete", NOTES) | {"id": "late"}
    await world.append(conversation, {"role": "user", "content": "More."})
    await world.append(conversation, {"role": "assistant", "content": [late]})

    async def use_without_the_lease(change):
        run = change.add_run()
        await tools.use(change, 12345, run.number)
        run.move("cancel")
        await tools.use(change, change.row.lease, run.number)

    await world.store.change(WORKER, ids.parse_conversation(conversation), use_without_the_lease)
    assert (await world.messages(conversation))[-1]["content"] == [late]
    assert await files(world, user="ada") == {NOTES: "once"}


@pytest.mark.parametrize(
    ("erased", "left"),
    [(0, "[erased]\nRome[erased]\n"), (1, "city: [erased]\n\npet: cat")],
    ids=["the creator", "the editor"],
)
async def test_erasure_takes_a_conversations_words_and_brings_nothing_back(world, erased, left):
    writers = [await world.create(**PER_USER) for _ in range(2)]
    gone = "/memories/gone"
    created = memory("create", NOTES, file_text="city: Paris\npet: cat")
    await results(world, writers[0], created, memory("create", gone, file_text="stale"))
    edit = memory("str_replace", NOTES, old_str="Paris", new_str="Rome")
    await results(world, writers[1], edit, memory("delete", gone))
    await results(world, writers[erased], memory("create", "/memories/secret", file_text="secret"))

    await world.post(f"/v1/conversations/{writers[erased]}/erase", {"reason": "asked"})

    assert await files(world, user="ada") == {NOTES: left}
    history = str(await world.all("/v1/memory/versions", user="ada"))
    assert "secret" not in history
    assert ("Paris", "Rome")[erased] not in history
    more = memory("insert", NOTES, insert_line=0, insert_text="top")
    await results(world, writers[1 - erased], more)
    assert await files(world, user="ada") == {NOTES: f"top\n{left}"}


@sqlite_only
async def test_a_recorded_memory_call_is_answered(world, recordings):
    world.sim.script(*Replay.load(recordings / "memory-tool-1.json"))
    run = await world.run(await world.create(**PER_USER), "Where do I live?")
    assert run["status"] == "completed"
    assert run["messages"][1]["content"][0]["content"].endswith("\n0\t/memories")


async def test_erasing_a_user_leaves_no_row_of_any_of_their_folders(world):
    for user, scope in (("ada", "user"), ("ada", "conversation"), ("bob", "user")):
        conversation = await world.create(user=user, options={"memory": scope})
        await results(world, conversation, memory("create", NOTES, file_text=user))

    async with AsyncClient(world.url, world.key) as client:
        await client.erase_user(user="ada", reason="asked")

    for table in (MemoryText, MemoryVersion):
        rows = await world.store.database.find(table, tenant=world.tenant)
        assert [row.user for row in rows] == [world.store.database.encryption.digest("bob")]
    assert await findings(world.store) == []
