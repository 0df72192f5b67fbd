"""Reads and refusals are on the tenant's chain, with who made them."""

import asyncio
from collections import Counter

from store.access import access_log, refusal_log
from store.access.keys import ApiKeys
from store.db.tables.retention import Reservation
from store.errors import Unavailable
from store.records import ids, journal
from store.records.callers import Caller
from store.retention import obstacles
from tests.support.bundles import download, files_of
from tests.support.traces import in_tables
from tests.support.verified import findings
from tests.support.world import sqlite_only


async def test_each_read_of_a_call_is_logged_and_the_log_can_be_filtered(world):
    conversation = await world.create(user="ann")
    call = (await world.run(conversation, "Hi"))["call_ids"][0]
    auditor = await world.caller("auditor")
    actor = (await world.store.shared(ApiKeys).authenticate(auditor.key)).actor
    await auditor.calls(conversation)
    for part in ("", "/request", "/response", "/view", "/cleared"):
        await auditor.get(f"/v1/calls/{call}{part}")

    log = await auditor.all("/v1/access-log", actor=actor)
    assert [(entry["kind"], entry["detail"]["part"]) for entry in reversed(log)] == [
        *(("read_call", part) for part in ("list", "report", "request", "response")),
        *(("read_view", part) for part in ("view", "cleared")),
    ]
    assert (log[0]["conversation_id"], log[0]["detail"]["call"]) == (conversation, call)
    assert await auditor.all("/v1/access-log", conversation_id=conversation) == log
    assert await auditor.all("/v1/access-log", user="ann") == log
    assert await auditor.all("/v1/access-log", kind="read_view") == log[:2]
    assert await auditor.all("/v1/access-log", since=log[3]["at"], until=log[1]["at"]) == log[2:4]
    first = await auditor.get("/v1/access-log", limit=4, actor=actor)
    rest = await auditor.get("/v1/access-log", actor=actor, page=first["next_page"])
    assert (first["data"] + rest["data"], rest["next_page"]) == (log, None)
    await auditor.get("/v1/access-log", kind="a\x00", status=400)
    await (await world.caller("app")).get("/v1/access-log", status=403)
    stranger = await world.caller("admin", "other")
    assert await stranger.all("/v1/access-log", conversation_id=conversation) == []

    await world.erase(conversation)
    left = await auditor.all("/v1/access-log", actor=actor)
    assert left == [entry | {"detail": None} for entry in log]


async def test_concurrent_reads_share_commits_and_none_is_lost(world, monkeypatch):
    other = (await world.serve(with_worker=False)).service.store
    commits = Counter()
    commit = journal.TenantChange.commit

    async def counted(change, database):
        await commit(change, database)
        commits[database] += 1

    monkeypatch.setattr(journal.TenantChange, "commit", counted)
    caller = Caller(world.tenant, "auditor", "reader")
    await asyncio.gather(
        *(
            access_log.record(store, caller, "search", {"n": n})
            for n, store in enumerate([world.store, other] * 250)
        )
    )
    logged = await world.all("/v1/access-log", kind="search")
    assert sorted(entry["detail"]["n"] for entry in logged) == list(range(500))
    assert commits.total() == 4
    assert await findings(world.store) == []


@sqlite_only
async def test_a_read_that_cannot_be_logged_is_not_answered(world, monkeypatch):
    call = (await world.run(await world.create(), "Hi"))["call_ids"][0]

    async def away(*_):
        raise Unavailable("The database went away.")

    with monkeypatch.context() as patch:
        patch.setattr(journal.TenantWriter, "begin", away)
        await world.get(f"/v1/calls/{call}/request", status=503)
        await world.get(f"/v1/calls/{call}9", status=404)
    await world.get(f"/v1/calls/{call}/request")


@sqlite_only
async def test_a_read_that_an_erasure_overtook_is_logged_without_its_words(world):
    conversation = await world.create()
    await world.erase(conversation)
    caller, number = (
        Caller(world.tenant, "user", "key", "ann-id"),
        ids.parse_conversation(conversation),
    )
    await access_log.record(world.store, caller, "ask", {"phrase": "rash"}, conversation=number)
    await access_log.record(world.store, caller, "search", {"q": "rash"}, found=[conversation])
    assert len(await world.all("/v1/access-log", actor="key")) == 2
    assert [word for word in (b"rash", b"ann-id") if word in await in_tables(world)] == []


@sqlite_only
async def test_refusals_go_on_the_callers_own_chain_and_are_bounded(world, monkeypatch):
    counts = Counter()
    monkeypatch.setattr(refusal_log, "_counts", lambda _: counts)  # The minute never ends.
    conversation = await world.create()
    stranger = await world.caller("admin", "other")
    before = await world.all("/v1/access-log")
    await stranger.get(f"/v1/conversations/{conversation}", status=404)
    await stranger.get("/v1/conversations/private-words", status=404)
    await stranger.get("/v1/conversations", limit=0, status=400)
    await world.get("/v1/conversations", headers={"authorization": "Bearer wrong"}, status=401)
    assert await world.all("/v1/access-log") == before
    unnamed, named = await stranger.all("/v1/access-log", kind="refusal")
    asked = {"request": "GET /v1/conversations/{conversation_id}", "status": 404}
    assert unnamed["detail"] == asked | {"code": "not_found_error"}
    assert (named["detail"]["id"], named["conversation_id"]) == (conversation, None)

    auditor = await world.caller("auditor")
    await asyncio.gather(*(auditor.erase(conversation, status=403) for _ in range(70)))
    logged = await world.all("/v1/access-log", kind="refusal", conversation_id=conversation)
    assert len(logged) == refusal_log.ALLOWANCE + 1
    assert logged[0]["detail"]["count"] == 64


async def test_a_busy_log_in_another_process_cannot_keep_an_erasure_out(world, monkeypatch):
    other = (await world.serve(with_worker=False)).service.store
    conversation, keeps, reads = await world.create(), obstacles.for_conversation, []

    async def overtaken_if_possible(*arguments):
        caller = Caller(world.tenant, "auditor", "reader")
        reads.append(asyncio.create_task(access_log.record(other, caller, "search", {})))
        if not await world.store.database.find(Reservation):
            await reads[-1]
        return await keeps(*arguments)

    monkeypatch.setattr(obstacles, "for_conversation", overtaken_if_possible)
    await world.erase(conversation)
    await asyncio.gather(*reads)
    kinds = [entry["kind"] for entry in await world.all("/v1/access-log")]
    assert kinds[:4] == ["search", "conversation_erased", "search", "search"]
    assert await world.store.database.find(Reservation) == []


@sqlite_only
async def test_a_refusal_puts_no_user_into_anothers_record(world, tmp_path):
    anns = await world.create(user="ann")
    bob = await world.mint("bob-id")
    await bob.get(f"/v1/conversations/{anns}", status=404)
    for about in ({"conversation_id": anns}, {"user": "bob-id"}):
        (entry,) = await world.all("/v1/access-log", kind="refusal", **about)
        assert entry["detail"]["id"] == anns

    bundle = await download(world, tmp_path / "ann.zip", user="ann")
    assert b"bob-id" not in b"".join(files_of(bundle).values())
    await bob.get("/v1/conversations")  # So that his token has just been trusted.
    await world.erase_user("bob-id")
    await bob.get("/v1/search", q="rash", status=401)
    assert b"bob-id" not in await in_tables(world)
    assert await findings(world.store) == []
