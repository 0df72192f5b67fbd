"""Titles, feedback, and text files."""

import asyncio
import base64
import io
import json
import zipfile
from decimal import Decimal

import pytest
import sqlalchemy as sa

from store.simulator import Fault
from tests.console.visiting import Visitor, links, words
from tests.support.api import code_of, eventually
from tests.support.commands import onrecord
from tests.support.messages import text, user
from tests.support.platforms import world_on
from tests.support.streams import held
from tests.support.world import sqlite_only


async def chat(world, said="Where is my invoice?"):
    browser = await world.mint("ann", {"system": "SECRET"})
    conversation = (await browser.post("/v1/conversations"))["id"]
    return browser, conversation, await browser.run(conversation, said)


def attachment(data, media_type="text/csv"):
    kind = "base64" if isinstance(data, bytes) else "text"
    data = base64.b64encode(data).decode() if isinstance(data, bytes) else data
    source = {"type": kind, "media_type": media_type, "data": data}
    return {"type": "document", "source": source, "title": "a.csv"}


async def test_a_title_is_a_recorded_and_billed_call_beside_the_transcript(world):
    browser, conversation, _ = await chat(world)
    path, once = f"/v1/conversations/{conversation}", {"idempotency-key": "k"}
    world.sim.script('"Missing invoice"\n')
    for _ in range(2):
        assert (await browser.post(f"{path}/title", headers=once))["title"] == "Missing invoice"

    reply, call = await world.calls(conversation)
    assert (call["source"], call["model"], call["message_id"]) == (
        "title",
        "claude-haiku-5-5",
        None,
    )
    total = Decimal((await world.get(path))["cost_usd"])
    assert total - Decimal(reply["cost_usd"]) == Decimal(call["cost_usd"]) > 0
    assert b"invoice" in world.sent[-1].body
    assert b"SECRET" not in world.sent[-1].body
    assert len((await world.get(f"/v1/calls/{call['id']}/view"))["blocks"]) == 1
    shown = await (await Visitor.signed_in(world)).read(f"/console/calls/{call['id']}")
    assert "cannot be known" not in shown
    await browser.run(conversation, "And my receipt?")
    assert len(world.sent[-1].json["messages"]) == 3
    await world.assert_requests_rebuild(conversation)
    await onrecord(world.variables, "verify")


@sqlite_only
async def test_a_title_yields_to_a_rename_a_failure_and_a_budget(world, quick_changes):
    browser, conversation, _ = await chat(world)
    path = f"/v1/conversations/{conversation}"
    with held(world, "A late title"):
        writing = asyncio.create_task(browser.post(f"{path}/title"))
        await eventually(lambda: len(world.sent) == 2)
        await browser.patch(path, {"title": "Mine"})
    assert (await writing)["title"] == "Mine"
    world.sim.script(Fault("529"))
    assert code_of(await browser.post(f"{path}/title", status=502)) == "no_title"
    assert (await world.calls(conversation))[-1]["status"] == "failed"
    await world.post(f"/v1/conversations/{await world.create()}/title", status=400)
    await world.set_policy(user_limits={"budget_tokens": 1})
    assert code_of(await browser.post(f"{path}/title", status=429)) == "budget_exceeded"
    assert (await browser.get(path))["title"] == "Mine"


@sqlite_only
@pytest.mark.parametrize("small", ["", "small-one"])
async def test_on_a_platform_a_title_goes_to_a_model_that_is_there(new_world, small):
    mapping = {"upstream_models": f"{small}=claude-haiku-5-5"} if small else {}
    world = await world_on(new_world, "foundry", **mapping)
    world.sim.deployments["small-one"] = "claude-haiku-5-5"
    conversation = await world.create({"model": "support-chat"})
    world.sim.script("Here.", "Invoice")
    await world.run(conversation, "Where is my invoice?")
    assert (await world.post(f"/v1/conversations/{conversation}/title"))["title"] == "Invoice"
    assert json.loads(world.sent[-1].body)["model"] == (small or "support-chat")


@sqlite_only
async def test_feedback_in_a_fork_leads_to_the_call_that_wrote_the_reply(world):
    browser, conversation, _ = await chat(world)
    (call,) = await world.calls(conversation)
    for _ in range(2):
        origin = conversation
        conversation = (await browser.post(f"/v1/conversations/{origin}/fork"))["id"]
    reply = (await browser.messages(conversation))[1]["id"]
    path, body = f"/v1/conversations/{conversation}/feedback", {"message_id": reply}
    await browser.post(path, body | {"rating": "down"})
    assert [each["call_id"] for each in await world.all("/v1/feedback")] == [call["id"]]
    await world.erase(origin)
    await browser.post(path, body | {"rating": "up"})
    assert [each["call_id"] for each in await world.all("/v1/feedback")] == [None]
    await onrecord(world.variables, "verify")


async def test_an_auditor_follows_feedback_to_its_call(world):
    browser, conversation, run = await chat(world)
    await chat(world)
    path, reply = f"/v1/conversations/{conversation}/feedback", run["messages"][0]["id"]
    await browser.post(path, {"message_id": reply, "rating": "up"})
    await browser.post(path, {"message_id": reply, "rating": "down", "comment": "<b>Wrong</b>"})
    await browser.post(
        path, {"message_id": run["input_message_ids"][0], "rating": "up"}, status=400
    )

    auditor = await world.caller("auditor")
    (given,) = await auditor.all("/v1/feedback", rating="down")
    assert (await auditor.get(f"/v1/calls/{given['call_id']}"))["feedback"] == given
    for rating, found in (("down", [conversation]), ("any", [conversation]), ("up", [])):
        assert [c["id"] for c in await auditor.all("/v1/conversations", feedback=rating)] == found
    mine = (await browser.messages(conversation))[1]["feedback"]
    assert mine == {"rating": "down", "comment": "<b>Wrong</b>"}
    visitor = await Visitor.signed_in(world)
    assert f"/console/calls/{given['call_id']}" in links(
        await visitor.get("/console", feedback="down")
    )
    assert "<b>Wrong</b>" in words(await visitor.get(f"/console/calls/{given['call_id']}"))
    export = await world.request("GET", "/v1/users/export", params={"user": "ann"})
    for ending in ("json", "html"):
        name = f"conversations/{conversation}.{ending}"
        assert b"Wrong" in zipfile.ZipFile(io.BytesIO(export.content)).read(name)

    await browser.post(path, {"message_id": reply, "rating": None})
    assert await auditor.all("/v1/feedback") == []
    (found,) = await auditor.all("/v1/scan", phrase="wrong")
    assert (found["where"], found["conversation_id"]) == ("feedback", conversation)
    assert "Feedback on message 2" in words(await visitor.get("/console/ask", phrase="wrong"))


@sqlite_only
async def test_feedback_is_under_the_ledger_and_goes_with_erasure(world):
    browser, conversation, run = await chat(world)
    body = {"message_id": run["messages"][0]["id"], "rating": "down", "comment": "Wrong"}
    await browser.post(f"/v1/conversations/{conversation}/feedback", body)
    export = await world.request("GET", "/v1/export", params={"conversation": conversation})
    assert b"Wrong" in zipfile.ZipFile(io.BytesIO(export.content)).read("report.html")
    flip = sa.text("UPDATE reactions SET verdict = 'up'")
    await world.store.database.with_schema_lock(lambda connection: connection.execute(flip))
    await onrecord(world.variables, "verify", code=1)
    await world.erase(conversation)
    assert await world.all("/v1/feedback") == []
    await onrecord(world.variables, "verify")


@sqlite_only
async def test_a_user_attaches_text_and_never_sees_the_servers_own(world):
    csv = "name,total\nZoë,3\n"
    given = [attachment(csv), attachment(csv.encode("utf-8-sig")), attachment(csv.encode("utf-16"))]
    browser, conversation, run = await chat(world, [*given, attachment("Hi", "text/plain")])
    assert run["status"] == "completed"
    sources = [block["source"] for block in world.sent[-1].json["messages"][0]["content"]]
    assert sources[:3] == [{"type": "text", "media_type": "text/plain", "data": csv}] * 3
    await world.append(conversation, user([attachment("SECRET", "text/plain"), text("Look")]))
    first, _, last = await browser.messages(conversation)
    assert first["content"] == [*[attachment(csv)] * 3, attachment("Hi", "text/plain")]
    assert last["content"] == [text("Look")]
    for data in (b"Zo\xeb", " ", b"PK\x00"):
        refusal = await browser.run(conversation, [attachment(data)], status=400)
        assert "the file is" in refusal["error"]["message"]
