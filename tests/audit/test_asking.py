"""Questions about blocks, phrases and pairs of calls, through the routes and the command."""

import asyncio
import json
import random

from store.audit import call_views
from store.cli import answers
from store.context.ranges import expand
from store.records import ids
from store.records.callers import COMMAND_LINE
from store.simulator import Fault, Reply
from tests.audit.scenes import ALLERGY, FILLER, number, part, ranges, tool_loop
from tests.support.commands import onrecord
from tests.support.edits import COMPACTING
from tests.support.messages import TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.world import sqlite_only

RESULTS = [ALLERGY + FILLER, "Second" + FILLER, "Third" + FILLER, "Fourth" + FILLER]


async def ask(world, conversation, call, phrase):
    return await world.get(f"/v1/calls/{part('call', conversation, call)}/ask", phrase=phrase)


async def answer(world, conversation, call, phrase):
    found = await ask(world, conversation, call, phrase)
    return found["answer"], found["basis"]


async def history(world, conversation, message, **params):
    path = f"/v1/conversations/{conversation}/messages/{part('msg', conversation, message)}/history"
    return await world.get(path, **params)


async def test_a_cleared_fact_is_followed_from_both_ends(world):
    conversation = await tool_loop(world, RESULTS, user="u1")
    assert ranges(await history(world, conversation, 3), "state", "cause", "left") == [
        (1, 1, "not_written", None, False),
        (2, 3, "seen", None, False),
        (4, 5, "cleared", "clear_tool_uses_20250919", True),
    ]
    assert ranges(await history(world, conversation, 2), "state") == [
        (1, 1, "reply"),
        (2, 5, "seen"),
    ]
    assert await answer(world, conversation, 3, "ALLERGIC  to penicillin") == ("seen", "derived")
    gone = await ask(world, conversation, 4, ALLERGY)
    assert (gone["answer"], gone["certain"]) == ("not_in_readable_text", True)
    assert [(number(p["message_id"]), p["state"]) for p in gone["places"]] == [(3, "cleared")]

    path = f"/v1/conversations/{conversation}/ask"
    whole = await world.get(path, phrase=ALLERGY)
    assert ranges(whole, "answer", "left") == [
        (1, 1, "not_in_readable_text", False),
        (2, 3, "seen", False),
        (4, 5, "not_in_readable_text", True),
    ]
    first = await world.get(path, phrase=ALLERGY, limit=2)
    rest = await world.get(path, phrase=ALLERGY, page=first["next_page"])
    assert (first["data"] + rest["data"], rest["next_page"]) == (whole["data"], None)

    earlier, later = (part("call", conversation, n) for n in (3, 4))
    changes = await world.get(f"/v1/calls/{later}/changes", since=earlier)
    moved = [
        (c["change"], number(c["first_message_id"]), c["after"]["state"]) for c in changes["data"]
    ]
    assert moved == [
        ("left", 3, "cleared"),
        ("left", 5, "cleared"),
        ("entered", 6, "seen"),
        ("entered", 7, "seen"),
    ]

    (found,) = (await world.get("/v1/scan", phrase="penicillin", user="u1"))["data"]
    assert (number(found["message_id"]), found["type"]) == (3, "tool_result")
    log = await world.all("/v1/access-log")
    assert {"ask", "scan"} <= {entry["kind"] for entry in log}

    stranger = await world.caller("auditor", tenant="other")
    await stranger.get(path, phrase=ALLERGY, status=404)
    await stranger.get(f"/v1/calls/{later}/ask", phrase=ALLERGY, status=404)
    await stranger.get(f"/v1/calls/{later}/changes", since=earlier, status=404)
    await history(stranger, conversation, 3, status=404)
    assert (await stranger.get("/v1/scan", phrase="penicillin", user="u1"))["data"] == []
    for role in ("app", "auditor"):
        assert await (await world.caller(role)).get(path, phrase=ALLERGY) == whole


@sqlite_only
async def test_a_summary_is_named_and_its_writer_is_told_from_the_answerer(world):
    conversation = await world.create({"context_management": {"edits": [COMPACTING]}})
    await world.run(conversation, f"{ALLERGY}. She lives in Leeds.")
    world.sim.script(Reply("Noted.", summary="She lives in Leeds."))
    await world.run(conversation, "word " * 60_000)
    await world.run(conversation, "And now?")

    page = await history(world, conversation, 1)
    assert ranges(page, "state", "left", "other_reader") == [
        (1, 1, "seen", False, None),
        (2, 2, "compacted", True, "compaction"),
        (3, 3, "compacted", False, None),
    ]
    assert [number(row["summary_id"]) for row in page["data"]] == [None, 4, 4]
    during = await ask(world, conversation, 2, ALLERGY)
    assert [each["answer"] for each in during["passes"]] == ["seen", "not_in_readable_text"]
    assert during["answer"] == "not_in_readable_text"
    assert "A summariser in the same call did read them." in during["explanation"]
    after = await ask(world, conversation, 3, ALLERGY)
    assert [(p["state"], number(p["summary_id"])) for p in after["places"]] == [("compacted", 4)]
    across = await world.get(f"/v1/conversations/{conversation}/ask", phrase="lives in Leeds")
    assert ranges(across, "answer", "left", "cause") == [
        (1, 1, "seen", False, None),
        (2, 2, "summary_only", False, "compaction"),
        (3, 3, "summary_only", False, "compaction"),
    ]


@sqlite_only
async def test_only_what_a_model_reads_counts_and_the_rest_is_listed(world):
    deferred = {"name": "refund", "description": "Pays back.", "input_schema": {"type": "object"}}
    tools = [*TOOLS, deferred | {"defer_loading": True}]
    image = {"type": "image", "source": {"type": "url", "url": "https://example.test/a.png"}}
    settings = {"system": [text("Never give"), text("doses.")], "tools": tools}
    conversation = await world.create(settings | {"thinking": {"type": "adaptive"}})
    world.sim.script([{"type": "thinking", "thinking": "Perhaps measles."}, text("A rash.")])
    await world.run(conversation, [image, text("What is this?")])
    await world.run(conversation, "It itches", "at night.")

    for phrase, where in [("never give doses", "system"), ("look up.", "tool")]:
        found = await ask(world, conversation, 2, phrase)
        assert (found["answer"], found["places"][0]["where"]) == ("seen", where)
    assert (await answer(world, conversation, 2, "itches at night"))[0] == "seen"
    assert (await answer(world, conversation, 2, "pays back"))[0] == "not_in_readable_text"
    assert (await answer(world, conversation, 1, "a rash"))[0] == "not_in_readable_text"
    assert await answer(world, conversation, 2, "example.test") == ("cannot_tell", "none")
    thought = await ask(world, conversation, 2, "measles")
    assert (thought["answer"], thought["places"][0]["counts"]) == ("not_in_readable_text", False)
    assert [(row["type"], row["kind"]) for row in thought["unreadable"]] == [
        ("image", "url_or_file")
    ]

    await world.patch(
        f"/v1/conversations/{conversation}",
        {"settings": {"model": "claude-sonnet-5-5", "max_tokens": 9, "tools": TOOLS[:0]}},
    )
    await world.run(conversation, "Well?")
    earlier, later = (part("call", conversation, n) for n in (2, 3))
    changes = await world.get(f"/v1/calls/{later}/changes", since=earlier)
    assert (changes["system_changed"], changes["tools_removed"]) == (True, ["lookup"])


@sqlite_only
async def test_branches_failures_and_cut_blocks_are_never_taken_for_seen(new_world):
    world = await new_world(max_attempts=1)
    conversation = await world.create({"tools": TOOLS})
    world.sim.script(Reply([text("Partly."), tool_use("t", drug="warfarin")], "max_tokens"))
    await world.run(conversation, "Hello")
    await world.run(conversation, ALLERGY)
    world.sim.script(Fault("400"), Fault("disconnect"))
    for _ in range(2):
        await world.run(conversation, "Again")
    await world.run(conversation, "Otherwise", parent_id=part("msg", conversation, 2))

    assert ranges(await history(world, conversation, 3), "state", "left") == [
        (1, 1, "not_written", False),
        (2, 2, "seen", False),
        (3, 3, "unread", False),
        (4, 4, "unknown", False),
        (5, 5, "other_branch", False),
    ]
    found = [(await answer(world, conversation, n, ALLERGY))[0] for n in range(2, 6)]
    assert found == ["seen", "not_in_readable_text", "cannot_tell", "not_in_readable_text"]
    cut = await ask(world, conversation, 2, "warfarin")
    assert (cut["answer"], cut["places"][0]["cause"]) == (
        "not_in_readable_text",
        "unfinished_block",
    )
    await history(world, conversation, 2, index=2, status=404)
    await history(world, conversation, 99, status=404)
    await world.get(f"/v1/conversations/{conversation}/ask", phrase=" ", status=400)

    snapshot = await world.store.read(COMMAND_LINE, ids.parse_conversation(conversation))
    everything = range(1, snapshot.row.messages + 1)
    loader = call_views.CallViewLoader(snapshot)
    for call_view in await loader.load(await loader.calls(range(1, 6))):
        singly = sorted(str(fate) for message in everything for fate in call_view.blocks(message))
        assert sorted(map(str, call_view.tally(1, everything[-1]).elements())) == singly


@sqlite_only
async def test_an_inferred_answer_says_so_until_it_is_measured(world):
    conversation = await tool_loop(world, ["Takes warfarin", *RESULTS[:3]])
    before = await ask(world, conversation, 5, "warfarin")
    assert (before["answer"], before["basis"], before["certain"]) == ("seen", "inferred", False)
    assert "probably" in before["explanation"]
    await world.post(f"/v1/calls/{before['call_id']}/measure")
    assert await answer(world, conversation, 5, "warfarin") == ("seen", "measured")
    assert ranges(await history(world, conversation, 3), "basis")[-1] == (5, 5, "measured")


async def test_a_scan_is_paged_bounded_and_kept_to_its_scope(world, monkeypatch):
    exchange = [assistant([tool_use("t")]), user([tool_result("t", ALLERGY)])]
    for name in ("u1", "u1", "u2"):
        await world.create(messages=[user("Hi"), *exchange, assistant("Penicillin?")], user=name)
    assert len(await world.all("/v1/scan", phrase="penicillin")) == 6
    assert len(await world.all("/v1/scan", phrase="penicillin", since="2020-01-01T00:00:00Z")) == 6
    period = {"since": "2020-01-01T00:00:00Z", "until": "2021-01-01T00:00:00Z"}
    assert await world.all("/v1/scan", phrase="penicillin", **period) == []
    whole = await world.all("/v1/scan", phrase="penicillin", user="u1")
    monkeypatch.setattr(call_views, "PAGE_SECONDS", 0)
    assert (await world.get("/v1/scan", phrase="penicillin", user="u1"))["messages_read"] == 1
    assert await world.all("/v1/scan", phrase="penicillin", user="u1") == whole
    assert len(whole) == 4


@sqlite_only
async def test_the_commands_answer_in_words_and_in_json(world, capfd, monkeypatch):
    conversation = await tool_loop(
        world, [f"\x1b[2J[red]{ALLERGY}{FILLER}", *RESULTS[1:]], user="u"
    )
    earlier, later = (part("call", conversation, n) for n in (3, 4))
    monkeypatch.setenv("COLUMNS", "200")

    async def printed(about, phrase=None, since=None):
        await answers.ask(world.store, about, phrase, 0, since, as_json=False)
        return capfd.readouterr().out

    said = await printed(later, ALLERGY)
    assert "in no readable text" in said
    assert "\\x1b[2J[red]" in said
    assert "Left here" in await printed(conversation, ALLERGY)
    assert "cleared (derived)" in await printed(part("msg", conversation, 3))
    assert "entered" in await printed(later, since=earlier)
    block, scanned = await asyncio.gather(
        onrecord(world.variables, "ask", part("msg", conversation, 3), "--json"),
        onrecord(world.variables, "scan", "penicillin", "--user", "u"),
    )
    assert json.loads(block) == await history(world, conversation, 3)
    assert "Found in 1 of 10" in scanned


@sqlite_only
async def test_a_tools_options_and_a_withdrawn_tool_are_not_taken_for_seen(world):
    search = {
        "type": "web_search_20250305",
        "name": "web_search",
        "blocked_domains": ["rival.test"],
    }
    refund = {"name": "refund", "description": "Pays back.", "input_schema": {"type": "object"}}
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": refund}}
    removed = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "refund"}}
    conversation = await world.create({"tools": [search]})
    for change in (added, removed):
        run = await world.run(conversation, "Go on.", {"role": "system", "content": [change]})
        assert run["status"] == "completed"

    assert await answer(world, conversation, 1, "rival.test") == ("cannot_tell", "none")
    assert await answer(world, conversation, 1, "pays back") == ("seen", "derived")
    assert await answer(world, conversation, 2, "pays back") == ("cannot_tell", "none")


@sqlite_only
async def test_a_message_is_followed_as_calls_move_between_branches(world):
    rng, conversation, parents = random.Random(0), await world.create(), {}
    for turn in range(14):
        parent = rng.choice(["root", *list(parents)[1::2][-4:]])
        await world.run(conversation, f"Question {turn}", parent_id=parent)
        parents |= {each["id"]: each["parent_id"] for each in await world.messages(conversation)}
    snapshot = await world.store.read(COMMAND_LINE, ids.parse_conversation(conversation))
    loader = call_views.CallViewLoader(snapshot)
    for call_view in await loader.load(await loader.calls(range(1, 15))):
        path, name = [], part("msg", conversation, call_view.place.parent)
        while name:
            path, name = [number(name), *path], parents[name]
        assert expand(call_view._path(call_view.place.parent)) == path
        states = [call_view.block(n).state for n in range(1, call_view.place.reply)]
        assert states == [
            "seen" if n in path else "other_branch" for n in range(1, len(states) + 1)
        ]
