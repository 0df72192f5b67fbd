"""Importing Claude Code's session folders."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

from tests.ingest.test_agent_sessions import conversations, host, record_of
from tests.support.sessions import (
    KEY,
    PROJECT,
    SESSION,
    Transcript,
    busy_session,
    call,
    write_folder,
)
from tests.support.verified import findings
from tests.support.world import sqlite_only


async def upload(world, entries, **query):
    body = entries if isinstance(entries, bytes) else "\n".join(map(json.dumps, entries)).encode()
    answer = await world.request("POST", "/v1/imports", body, params=query)
    assert answer.status_code == 200, answer.text
    return answer.json()


def added(report):
    return report["conversations"], report["messages"], report["calls"]


async def test_a_folder_gives_each_session_and_sub_agent_and_bills_each_response_once(
    world, tmp_path
):
    main = write_folder(tmp_path / "claude")
    folder = tmp_path / "claude/projects" / PROJECT
    (folder / SESSION / "tool-results").mkdir()
    (folder / SESSION / "tool-results/toolu_1.txt").write_text("long\noutput\n")

    async def run(**query):
        archive = Path(shutil.make_archive(tmp_path / "upload", "zip", folder.parent))
        return await upload(world, archive.read_bytes(), user="ann", **query)

    rehearsal, report = await run(dry_run=True), await run()
    assert added(rehearsal) == added(report) == (4, 30, 10)
    assert report["left_out"] == {"not_a_conversation": 1}
    found = await conversations(world, user="ann")
    fork = "0" * 8 + SESSION[8:]
    assert {name: each["call_count"] for name, each in found.items()} == {
        SESSION: 5,
        fork: 1,
        f"{SESSION}/a1": 2,
        f"{SESSION}/b2": 2,
    }
    assert found[f"{SESSION}/a1"]["parent_conversation_id"] == found[f"{SESSION}/b2"]["id"]
    assert found[f"{SESSION}/b2"]["parent_conversation_id"] == found[SESSION]["id"]
    assert (await world.said(found[fork]["id"]))[:-2] == await world.said(found[SESSION]["id"])
    assert await (await host(world, "ann")).load(KEY) == main.entries

    main.prompt("One more thing.")
    main.reply("Done.")
    main.note("queue-operation", operation="enqueue")
    main.write(folder / f"{SESSION}.jsonl")
    assert added(await run(dry_run=True)) == added(await run()) == (0, 2, 1)
    assert await (await host(world, "ann")).load(KEY) == main.entries
    assert await findings(world.store) == []


@sqlite_only
async def test_a_file_imported_at_each_length_gives_what_one_import_gives(world):
    t = busy_session()
    for entry in t.entries:  # It is being written at this moment.
        entry["timestamp"] = datetime.now(UTC).isoformat()
    await upload(world, t.entries, user="once")
    reports = [await upload(world, t.entries[: n + 1], user="often") for n in range(len(t.entries))]
    assert reports[3]["left_out"] == {"unfinished_reply": 1}
    once, often = [(await conversations(world, user=user))[SESSION] for user in ("once", "often")]
    assert (await record_of(world, once["id"]))[0] == (await record_of(world, often["id"]))[0]
    again = await upload(world, t.entries, user="often")
    assert (added(again), again["already_imported"]) == ((0, 0, 0), len(t.entries))


@sqlite_only
async def test_an_import_adds_only_what_the_store_lost_and_keeps_the_head(world):
    t = Transcript()
    for prompt in ("One", "Two", "Three"):
        t.prompt(prompt)
        t.reply(f"After {prompt}")
        t.note("last-prompt", lastPrompt="same")
    await (await host(world)).append(KEY, t.entries[:3] + t.entries[6:])
    assert added(await upload(world, t.entries)) == (0, 2, 1)
    assert (await world.said((await conversations(world))[SESSION]["id"]))[-1] == "After Three"
    assert len(await (await host(world)).load(KEY)) == len(t.entries)


@sqlite_only
async def test_a_long_file_is_read_in_batches_without_splitting_a_reply(world):
    t = Transcript()
    t.prompt("Go.")
    for number in range(50):
        blocks = ("Next.", call(f"a{number}"), call(f"b{number}"))
        t.reply(*blocks, results=["a", "b"], final_on_all=True)
    assert added(await upload(world, t.entries)) == (1, 101, 50)


@sqlite_only
async def test_early_releases_inline_sub_agents_and_a_restart_from_the_first_prompt(world):
    t, side = Transcript(), Transcript()
    side.common["isSidechain"] = True
    side.prompt("Search.")
    side.reply("Found.")
    t.prompt("First try")
    t.reply("No.")
    t.entries += side.entries
    t.last = None
    t.prompt("Second try")
    t.reply("Yes.", response={"stop_reason": None})
    report = await upload(world, [*t.entries, {"type": "user", "sessionId": SESSION}])

    assert [(each["line"], each["message"][:8]) for each in report["bad_lines"]] == [
        (7, "message:")
    ]
    found = await conversations(world)
    assert await world.said(found.pop(SESSION)["id"]) == ["Second try", "Yes."]
    assert [await world.said(each["id"]) for each in found.values()] == [["Search.", "Found."]]
