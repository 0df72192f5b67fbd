"""A scan, and a question about one conversation, look in everything that is stored."""

import json
import threading

from store.audit import call_views
from store.audit.scans import ScanQuery
from store.cli import answers
from store.records import clock
from store.simulator import Fault, Reply
from tests.console.visiting import Visitor, links
from tests.support.gateway import Chat
from tests.support.messages import SETTINGS, TOOLS, text, tool_use, user
from tests.support.travel import travel
from tests.support.world import sqlite_only
from tests.workers.calling import memory, results

PLACES = {
    "first prompt": "system",
    "second prompt": "system",
    "pays back": "tool",
    "kept notes": "settings",
    "old title": "title",
    "new title": "title",
    "old plan": "metadata",
    "new plan": "metadata",
    "green tea": "memory",
    "half said": "reply",
    "upstream grumble": "run",
    "gateway grumble": "response",
    "waiting words": "run_input",
    "cancelled words": "run_input",
    "odd field": "message",
    "itches at night": "message",
    "third prompt": "system",
    "profile-7": "request",
    "in one piece": "request",
    "summary wishes": "settings",
}


async def everywhere(world):
    refund = {"name": "refund", "description": "Pays back.", "input_schema": {"type": "object"}}
    conversation = await world.create(
        {"system": "First prompt.", "tools": [refund]},
        user="ann",
        title="Old title",
        metadata={"type": "a", "signature": "old plan"},
        options={"note_after_summary": "Kept notes"},
    )
    path = f"/v1/conversations/{conversation}"
    settings = SETTINGS | {"system": [text("Second"), text("prompt.")], "tools": [refund]}
    details = {"title": "New title", "metadata": {"plan": "new plan"}}
    await world.patch(path, {"settings": settings, "options": {"memory": "user"}, **details})
    await results(
        world,
        conversation,
        memory("create", "/memories/ann.md", file_text="Likes black tea."),
        memory("str_replace", "/memories/ann.md", old_str="black", new_str="green"),
    )
    world.sim.script(Fault("cut", after=9, reply="Half said" + " and so on" * 200))
    await world.run(conversation, "It itches", "at night.")
    world.sim.script(Fault("400", message="Upstream grumble"))
    await world.post(f"{path}/compact", {"instructions": "Summary wishes"})
    world.sim.script([tool_use("t")])
    await world.run(conversation, "Look.")
    return conversation


async def test_every_place_is_searched_and_named(new_world, monkeypatch):
    world = await new_world(max_attempts=1)
    conversation = await everywhere(world)
    chat = Chat(world, name=conversation)
    chat.headers["anthropic-user-profile-id"] = "profile-7"
    await chat.send([user("Hi")], system="Third prompt.")
    world.sim.script(Fault("400", message="Gateway grumble"))
    await chat.send([user("Ho")], status=400)
    await chat.send_bytes(json.dumps(SETTINGS | {"messages": "In one piece"}).encode(), status=400)
    odd = user("Odd") | {"extra": "Odd field"}
    usual = (await world.get(f"/v1/conversations/{conversation}"))["settings"]
    await world.request("POST", "/v1/messages", usual | {"messages": [odd]}, headers=chat.headers)
    idle = await with_waiting_input(world)
    for phrase, where in PLACES.items():
        holder = idle if where == "run_input" else conversation
        found = await world.all("/v1/scan", phrase=phrase, user="ann")
        assert (holder, where) in [(e["conversation_id"], e["where"]) for e in found], phrase
        assert len({each["where"] for each in found}) == len(found), phrase
        asked = await world.get(f"/v1/conversations/{holder}/ask", phrase=phrase)
        named = [each["where"] for each in asked["elsewhere"]] + ["message"] * asked["place_count"]
        assert named == [each["where"] for each in found], phrase
        assert await world.all("/v1/scan", phrase=phrase, user="bob") == []
        assert await world.all("/v1/scan", phrase=phrase, since="2100-01-01T00:00:00Z") == []

    whole = await world.all("/v1/scan", phrase="t", user="ann")
    monkeypatch.setattr(call_views, "PAGE_SECONDS", 0)
    paged, token = [], {}
    while token is not None:
        page = await world.get("/v1/scan", phrase="t", user="ann", limit=2, **token)
        assert len(page["data"]) <= 2
        paged += page["data"]
        token = page["next_page"] and {"page": page["next_page"]}
    assert paged == whole

    visitor = await Visitor.signed_in(world)
    shown = await visitor.get("/console/ask", phrase="t", user="ann")
    for address in set(links(shown)):
        await visitor.get(address)
    monkeypatch.undo()
    for address in ("/console/ask", f"/console/conversations/{idle}/ask"):
        scope = {"user": "ann"} if address == "/console/ask" else {}
        shown = await visitor.read(address, phrase="cancelled words", **scope)
        assert "Input of run 2" in shown
        assert "Not searched: images" in shown

    await world.erase(conversation)
    assert await world.all("/v1/scan", phrase="green tea", user="ann") == []


async def test_a_period_finds_what_was_stored_after_the_last_message(world, monkeypatch):
    conversation = await world.create(messages=[user("Old words")])
    travel(monkeypatch, days=3)
    since = clock.shown(clock.now()).isoformat()
    assert (await world.get("/v1/scan", phrase="words", since=since))["conversations"] == 0
    settings = SETTINGS | {"system": "New words"}
    await world.patch(f"/v1/conversations/{conversation}", {"settings": settings})
    found = await world.all("/v1/scan", phrase="words", since=since)
    assert [each["where"] for each in found] == ["system"]


async def with_waiting_input(world):
    """A conversation with a cancelled run, and one that waits behind a tool call."""
    conversation, hold = await world.create({"tools": TOOLS}, user="ann"), threading.Event()
    world.sim.script(Reply([tool_use("t")], hold=hold))
    first, cancelled, _ = [
        await world.run(conversation, said, background=True)
        for said in ("Look.", "Cancelled words", "Waiting words")
    ]
    await world.post(f"/v1/runs/{cancelled['id']}/cancel")
    hold.set()
    await world.ended(first)
    return conversation


@sqlite_only
async def test_what_is_not_searched_is_said_and_never_shown(world, capfd):
    source = {"type": "base64", "media_type": "image/png", "data": "c2VjcmV0"}
    server = {
        "type": "url",
        "name": "crm",
        "url": "https://crm.test",
        "authorization_token": "tok1",
    }
    picture = user([{"type": "image", "source": source}])
    await world.create({"mcp_servers": [server]}, messages=[picture], user="ann")
    for phrase in ("c2VjcmV0", "tok1"):
        page = await world.get("/v1/scan", phrase=phrase, user="ann")
        assert page["data"] == []
        assert {"images", "PDFs", "encrypted content"} <= set(page["not_searched"])
    await answers.scan(world.store, "default", ScanQuery(phrase="crm", user="ann"), as_json=False)
    printed = capfd.readouterr().out
    assert "Settings" in printed
    assert "Not searched: images" in printed
    assert "tok1" not in printed
