"""Finding conversations, their cost, and the evidence."""

import csv
import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import sqlalchemy as sa

from store.console import spreadsheet
from store.console.pages import evidence
from store.db.statements import Query, table
from store.db.tables.conversations import Call
from store.simulator import Fault
from tests.console.visiting import Visitor, call_id, links, with_results
from tests.support.verified import findings
from tests.support.world import sqlite_only

LONG = "a long result " * 20


async def table_of(visitor, path, **params):
    page = await visitor.get(path, **params)
    return list(csv.DictReader(io.StringIO(page.removeprefix("\ufeff"))))


async def test_each_filter_finds_its_conversations(world):
    visitor = await Visitor.signed_in(world)
    assert "No conversations yet" in await visitor.read("/console")
    cleared = await with_results(world, [LONG] * 3, user="ann")
    doubtful = await with_results(world, ["short", LONG, LONG, LONG], user="ann")
    compacted = await world.create({"model": "claude-opus-5-5"}, user="bob")
    world.sim.script(Fault("cut"))
    await world.run(compacted, "The marmalade went missing.")
    await world.post(f"/v1/conversations/{compacted}/compact")
    await world.delete(f"/v1/conversations/{compacted}")
    await world.post("/v1/holds", {"name": "Matter", "conversation_id": cleared})

    async def found(**filters):
        pages = links(await visitor.get("/console", **filters))
        return {each.split("/")[3] for each in pages if "/conversations/" in each}

    today = datetime.now(UTC).date()
    assert await found(user=" ann ", model="", since="") == {cleared, doubtful}
    assert await found(was_cleared=1) == {cleared, doubtful}
    assert await found(has_uncertain_blocks=1, user="ann") == {doubtful}
    assert await found(on_hold=1) == await found(on_hold=1, text="look") == {cleared}
    assert await found(was_compacted=1) == await found(text="marmalade") == {compacted}
    assert await found(model="claude-opus-5-5") == {compacted}
    assert len(await found(since=today - timedelta(1), until=today)) == 3
    assert await found(since=today + timedelta(1)) == set()
    assert "≥ $" in await visitor.read("/console", user="bob")
    assert "≥ $" not in await visitor.read("/console", user="ann")
    assert any("page=" in each for each in links(await visitor.get("/console", limit=2)))
    pasted = await visitor.http.get("/console", params={"text": call_id(cleared, 2)})
    assert pasted.headers["location"] == f"/console/calls/{call_id(cleared, 2)}"
    for wrong in ({"usr": "ann"}, {"since": "yesterday"}, {"user": "a\0"}, {"page": "!"}):
        await visitor.get("/console", 400, **wrong)


async def test_cost_is_exact_its_csv_is_inert_and_a_small_clearing_shows_as_a_loss(world):
    formula = '=HYPERLINK("x");@SUM(1)'
    results = ["tiny fact " * 12, "bulky fact " * 4000, "last fact " * 12, "after " * 20]
    conversation = await with_results(world, results, keep=2, user=formula)
    visitor = await Visitor.signed_in(world)
    for group_by in ("day", "user", "model", "conversation"):
        (total,) = (await world.get("/v1/usage", group_by=group_by))["data"]
        page = await visitor.read("/console/cost", group_by=group_by)
        assert f"True cost ${total['cost_usd']}" in page
        assert "5 of 5 calls went to the simulator" in page
        (row,) = await table_of(visitor, "/console/cost.csv", group_by=group_by)
        assert row["cost_usd"] == total["cost_usd"]
        assert row[group_by] == (f"'{formula}" if group_by == "user" else total["key"])

    large, small = await table_of(visitor, "/console/cost/clearings.csv")
    fourth, fifth = (await world.calls(conversation))[3:]
    freed = [call["applied_edits"][0]["cleared_input_tokens"] for call in (fourth, fifth)]
    assert (small["call_id"], int(small["freed_tokens"])) == (fourth["id"], freed[0])
    assert (large["call_id"], int(large["freed_tokens"])) == (fifth["id"], freed[1] - freed[0])
    assert int(small["cache_write_tokens"]) == fourth["usage"]["cache_creation_input_tokens"]
    read, write = Decimal("0.10") / 10**6, Decimal("2.50") / 10**6
    rewritten = int(small["estimated_rewritten_tokens"])
    assert 10_000 < rewritten < int(small["cache_write_tokens"])
    assert Decimal(small["estimated_extra_cost_usd"]) == rewritten * (write - read)
    assert Decimal(small["estimated_saving_usd"]) == 2 * freed[0] * read
    assert (
        Decimal(small["estimated_net_saving_usd"]) < 0 < Decimal(large["estimated_net_saving_usd"])
    )
    page = await visitor.get("/console/cost/clearings", conversation=conversation, limit=1)
    assert "Paid off" in page
    assert "Cost more" in await visitor.get(next(each for each in links(page) if "page=" in each))
    assert await table_of(visitor, "/console/cost/clearings.csv", until="2020-01-01") == []
    assert len(await world.all("/v1/access-log", kind="export")) == 6


async def test_reads_are_logged_a_hold_stops_erasure_and_erasure_leaves_a_receipt(world):
    conversation = await with_results(world, ["the marker"], user="ann", title="The marker")
    visitor, call = await Visitor.signed_in(world), call_id(conversation, 2)
    await visitor.get(f"/console/calls/{call}")
    await visitor.get(f"/console/calls/{call}", tab="request")
    await visitor.get(f"/console/conversations/{conversation}/ask", phrase="marker")
    await visitor.get("/console/ask", phrase="marker", since="2020-01-01")
    await visitor.get("/console", text="look")
    await visitor.post("/console/bundle", user="ann")
    logged = [entry["kind"] for entry in await world.all("/v1/access-log")]
    assert logged[:6] == ["export", "search", "scan", "ask", "read_call", "read_view"]
    assert f"Read a view {call}" in await visitor.read("/console/access", user="ann")

    await visitor.post("/console/holds", 400, name="Covers nothing", user=" ")
    await visitor.post("/console/holds", 303, name="Matter", user="ann")
    erasure = {"conversation": conversation, "reason": "Request 12"}
    preview, _ = await visitor.preview(**erasure)
    assert ("under legal hold" in preview, "Erase for good" in preview) == (True, False)
    await visitor.post("/console/erase", 409, **erasure, confirmed="1", preview="any")
    (hold,) = await world.all("/v1/holds")
    await visitor.post(f"/console/holds/{hold['id']}/release", 303, reason="Settled")
    assert "Matter" in await visitor.read("/console/evidence", released=1)
    _, confirmed = await visitor.preview(**erasure)
    await visitor.post("/console/erase", 303, **erasure, confirmed="1")
    assert len(await world.messages(conversation)) == 4
    await visitor.post("/console/erase", 303, **confirmed)

    moved = await visitor.http.get(f"/console/conversations/{conversation}")
    receipt = await visitor.read(moved.headers["location"])
    for phrase in ("Receipt of erasure", "Request 12", "The record matches its ledger"):
        assert phrase in receipt
    await visitor.get(f"/console/calls/{call}", 410)
    for path in ("", "/access", "/cost?group_by=conversation", "/cost/clearings"):
        assert "marker" not in await visitor.get(f"/console{path}")
    assert await findings(world.store) == []


@sqlite_only
async def test_verification_takes_a_pasted_checkpoint_and_names_an_alteration(world, monkeypatch):
    conversation = await with_results(world, [])
    visitor = await Visitor.signed_in(world)
    assert "Completeness was not checked" in await visitor.read("/console/evidence")
    kept = (await visitor.get("/console/checkpoint.txt")).replace("\n", "\r\n")
    checked = (await visitor.post("/console/evidence", checkpoint=kept)).text
    assert ("matches its ledger" in checked, "up to the kept" in checked) == (True, True)

    await world.store.database.fetch(Query(sa.update(table(Call)).values(cost=1)))
    monkeypatch.setattr(evidence, "VERIFIED_AT_ONCE", 0)
    assert "Not verified" in await visitor.read("/console/evidence")
    for scope in ({}, {"conversation": conversation}):
        checked = (await visitor.post("/console/evidence", **scope)).text
        assert (call_id(conversation, 1) in checked, "matches its ledger" in checked) == (
            True,
            False,
        )


async def test_a_spreadsheet_gets_small_amounts_in_full_and_no_formula():
    texts = ["+1", "-1", "@A1", "\t=1", "\r=1", "＝1"]

    async def rows():
        yield [Decimal("-0.0000001"), "plain;=1", *texts]

    line = (await spreadsheet.download("cost", [], rows())).body.decode().partition("\r\n")[2]
    assert line.startswith('-0.0000001,"plain;=1",')
    assert next(csv.reader(io.StringIO(line)))[2:] == [f"'{each}" for each in texts]
