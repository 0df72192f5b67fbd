"""Each feature that came after the first release works on what that release stored."""

import io
import json
from collections import Counter

from tests.evidence.scenes import with_clearing
from tests.support.bundles import files_of
from tests.support.gateway import Chat
from tests.support.messages import SETTINGS, TOOLS, text_of, tool_use
from tests.support.verified import findings
from tests.upgrades import first_store
from tests.upgrades.first_store import ANN, BOB, CAT, GONE, MARKER, PROMPT


def window(history):
    """The last three messages, without their thinking, which is bound to the whole history."""
    return [each | {"content": text_of(each)} for each in history[-3:]]


async def test_later_features_work_on_the_first_releases_data(released, new_world):
    async with released.serve(pack_after_seconds=0) as old:
        kept = await first_store.fill(old)
        cleared, call = await with_clearing(old, user=ANN)
        waiting = await old.create({"tools": TOOLS})
        old.sim.script([tool_use("open")])
        run = await old.run(waiting, "Look it up")
        # That release did not know a window for what it is.
        sliding = Chat(old, name="sliding", user="dan", shape=window)
        for turn in range(4):
            await sliding.say(f"Slide {turn}", f"Slid {turn}")
        note = (await old.get("/v1/checkpoint"))["note"]
    world = await new_world(released.sim)
    await check_feed(world, kept)
    await check_subjects(world, kept)
    await check_settings(world, kept.first)
    await check_replay(world, cleared, call)
    await check_pins(world, cleared)
    await check_pins(world, kept.first)
    await check_claim(world, waiting, run)
    for chat in (*kept.chats, sliding):
        await check_window(world, chat)
    assert (await world.post("/v1/verify", {"checkpoint": note}))["findings"] == []

    child = await world.create(parent_conversation_id=kept.first)
    await world.erase_user(ANN)
    await world.get(f"/v1/conversations/{child}", status=410)
    assert await findings(world.store) == []


async def check_feed(world, kept):
    page = await world.get("/v1/events", limit=1000)
    assert not page["has_more"]
    assert MARKER not in json.dumps(page)
    events = Counter((each["type"], each["data"].get("call_id")) for each in page["data"])
    for conversation in (kept.first, kept.chats[0].conversation):
        for call in await world.calls(conversation):
            assert events["call.started", call["id"]] == events["call.ended", call["id"]] == 1
    kinds = ("hold.placed", "hold.released", "user.erased")
    assert [events[each, None] for each in kinds] == [2, 1, 1]
    erased = [e["data"] for e in page["data"] if e["type"] == "conversation.erased"]
    (receipt,) = [each["receipt_id"] for each in erased if each["conversation_id"] == kept.erased]
    await world.get(f"/v1/receipts/{receipt}")


async def check_subjects(world, kept):
    said = {
        ANN: (f"A {MARKER} branch", f"Read {MARKER}", f"The model says {MARKER}"),
        BOB: (f"Likes {MARKER}", f"Remember the {MARKER}"),
        CAT: (f"Imported {MARKER}", "Under a limit", f"Turn 1 of {MARKER} 2"),
    }
    for who in said:
        response = await world.request("GET", "/v1/users/export", params={"user": who})
        whole = b"".join(files_of(io.BytesIO(response.content)).values()).decode()
        for owner, phrases in said.items():
            assert [each in whole for each in phrases] == [owner == who] * len(phrases)
        assert "Be kind to" not in whole
        assert "Forget this" not in whole
    await world.get("/v1/users/export", user=GONE, status=404)


async def check_settings(world, conversation):
    here = f"/v1/conversations/{conversation}"
    await world.patch(here, {"settings": SETTINGS | PROMPT | {"max_tokens": 999}})
    versions = sorted(await world.all(f"{here}/settings"), key=lambda each: each["version"])
    assert [each["settings"].get("system") for each in versions] == [None, *[PROMPT["system"]] * 2]
    assert all(each["actor"] for each in versions)
    assert len(versions[2]["changes"]) == 1


async def check_replay(world, conversation, call):
    before, original = await world.messages(conversation), json.loads(await world.rebuilt(call))
    found = await world.post(f"/v1/calls/{call}/replay", {"restore": "all"})
    sent = {each.request_id: each for each in world.sent}
    as_was, restored = (sent[found[arm][0]["request_id"]] for arm in ("as_was", "restored"))
    assert as_was.json["messages"] == original["messages"]
    assert "fact 1" not in as_was.passes[-1].text
    assert "fact 1" in restored.passes[-1].text
    assert await world.messages(conversation) == before


async def check_pins(world, conversation):
    """Pin a result that the model had already lost, to clearing or to a summary."""
    here = f"/v1/conversations/{conversation}"
    (lost,) = [each for each in await world.messages(conversation) if "fact 1" in str(each)]
    await world.post(f"{here}/pins", {"message_id": lost["id"]})
    for _ in range(2):
        assert (await world.run(conversation, "Go on"))["status"] == "completed"
        assert "fact 1" in world.sent[-1].passes[-1].text
        await world.post(f"{here}/compact", {})
    assert not (await world.get(here))["has_lost_pins"]


async def check_claim(world, conversation, run):
    listed = (await world.get("/v1/runs?status=requires_action&claimable=true"))["data"]
    assert [each["id"] for each in listed] == [run["id"]]
    claim = await world.post(f"/v1/runs/{run['id']}/claim", {})
    results = [{"type": "tool_result", "tool_use_id": "open", "content": "found"}]
    body = {"claim_id": claim["id"], "results": results}
    going_on = await world.post(f"/v1/conversations/{conversation}/tool_results", body)
    ended = await world.ended({"id": going_on["run_id"]})
    assert ended["status"] == "completed"
    reply = {"message_id": run["messages"][-1]["id"], "rating": "up"}
    await world.post(f"/v1/conversations/{conversation}/feedback", reply)
    assert [each["call_id"] for each in await world.all("/v1/feedback")] == run["call_ids"]


async def check_window(world, chat):
    chat.world, chat.shape, conversation = world, window, chat.conversation
    before = await world.said(conversation)
    # With no name, only a reply of its own tells which conversation a window belongs to.
    for turn in range(3):
        assert await chat.say(f"Later {turn}", f"Answer {turn} in {conversation}") == conversation
    assert await world.said(conversation) == [*before, *map(text_of, chat.history[-6:])]
    assert {each["cause"] for each in (await chat.view())["omitted"]} == {"client"}
