"""Search gives the same answers before and after packing, and only from the caller's own."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from store.conversations import search_index
from store.conversations.listing import ListQuery
from store.db import full_text
from store.db.tables.search import SearchTerms
from store.records import ids, paging
from store.records.callers import Caller
from store.search import packing, search
from store.simulator import Reply
from tests.support.gateway import Chat
from tests.support.messages import TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.traces import in_files
from tests.support.world import sqlite_only

MCP_RESULT = {"type": "mcp_tool_result"}
SYNTAX = [
    "'",
    '"',
    "*",
    "a:*",
    "NEAR(a b)",
    "a & !b | (",
    "\\",
    "\0",
    "%",
    "-x",
    "§",
    "¶",
    "x" * 200,
]


async def found(api, q, **params):
    return [hit["message_id"] for hit in await api.all("/v1/search", q=q, **params)]


async def every_page(api, **params):
    page = await api.get("/v1/search", **params)
    hits = page["data"]
    while page["next_page"]:
        page = await api.get("/v1/search", page=page["next_page"], **params)
        hits += page["data"]
    return [hit["message_id"] for hit in hits]


async def test_it_finds_what_was_said_in_any_script_and_nothing_else(world):
    conversation = await world.create({"system": "walrus", "tools": TOOLS}, title="Trip", user="u")
    thinking = {"type": "thinking", "thinking": "walrus", "signature": "walrus"}
    added = await world.append(
        conversation,
        user("부분환불을 요청합니다. Two INVOICES a\0b"),
        assistant([thinking, text("我家的猫很可爱"), tool_use("t", q="walrus")]),
        user([tool_result("t", "walrus"), text("昨日は東京タワーに行った")]),
        {"role": "system", "content": "walrus"},
        assistant("The invoice is late."),
    )
    first, second, third, _, last = (message["id"] for message in added["data"])
    expected = {
        "환불": [first],
        "猫": [second],
        "很可爱": [second],
        "ﾀﾜｰ": [third],
        "invoice": [last, first],
        '"late" (invoice)*': [last],
        "late 환불": [],
        "late OR 환불": [],
        "a\0b": [first],
        "walrus": [],
    }
    for _ in ("loose", "packed"):
        assert {q: await found(world, q) for q in expected} == expected
        assert [await found(world, q) for q in SYNTAX if "a" not in q] == [[]] * 10
        assert {each for q in SYNTAX for each in await found(world, q)} <= {first}
        await packing.pack_all(world.store)

    (hit,) = (await world.get("/v1/search", q="猫"))["data"]
    del hit["created_at"]
    assert hit == {
        "conversation_id": conversation,
        "title": "Trip",
        "user": "u",
        "message_id": second,
        "role": "assistant",
        "snippet": "我家的猫很可爱",
    }
    await world.get("/v1/search", q="x" * 201, status=400)
    await world.get("/v1/search", q="x", page="nonsense", status=400)
    logged = await world.get("/v1/access-log", kind="search", limit=1)
    assert logged["data"][0]["detail"] == {"q": "猫"}


async def test_it_stays_within_the_tenant_and_user_and_skips_the_hidden(world):
    stranger, ann = await world.caller("app", "other"), await world.mint("ann")
    said = {"messages": [user("parcel")]}
    await stranger.create(user="ann", **said)
    anns = await world.create(user="ann", metadata={"plan": "pro"}, **said)
    bobs, hidden = await world.create(user="bob", **said), await world.create(user="ann", **said)
    await world.delete(f"/v1/conversations/{hidden}")

    async def where(api, **params):
        return [hit["conversation_id"] for hit in await api.all("/v1/search", q="parcel", **params)]

    for _ in ("loose", "packed"):
        assert await where(world) == [bobs, anns]
        assert await where(ann) == await where(world, user="ann") == [anns]
        assert await where(world, metadata='{"plan":"pro"}') == [anns]
        assert await where(world, conversation_id=bobs) == [bobs]
        await packing.pack_all(world.store)
    await ann.get("/v1/search", q="parcel", conversation_id=bobs, status=404)
    await stranger.get("/v1/search", q="parcel", conversation_id=bobs, status=404)
    await ann.get("/v1/search", q="parcel", metadata='{"plan":"pro"}', status=403)

    admin = Caller(world.tenant, "admin", "test")
    listed = await search.conversations(world.store, admin, "parcel", ListQuery(hidden=None))
    assert [each.conversation.id for each in listed.data] == [hidden, bobs, anns]
    await world.post(f"/v1/conversations/{bobs}/erase", {"reason": "asked"})
    await world.patch(f"/v1/conversations/{hidden}", {"hidden": False})
    assert await where(world) == [hidden, anns]


async def test_conversations_are_found_by_their_present_title(world):
    async def titled(text):
        admin, query = Caller(world.tenant, "admin", "test"), ListQuery(limit=1)
        pages = paging.pages(partial(search.conversations, world.store, admin, text), query)
        return [each.conversation.id async for page in pages for each in page.data]

    await (await world.caller("app", "other")).create(title="Lisbon trip")
    trip = await world.create(title="Lisbon trip", messages=[user("Hello")])
    both = await world.create(title="리스본 Lisbon", messages=[user("To Lisbon")])
    fork = (await world.post(f"/v1/conversations/{trip}/fork", {}))["id"]
    for _ in ("loose", "packed"):
        assert await titled("lisb") == [fork, both, trip]
        assert (await titled("스본"), await titled("trip hello")) == ([both], [])
        assert len(await found(world, "lisbon", titles=False)) == 1
        hits = await world.all("/v1/search", q="lisbon")
        assert [(hit["snippet"], bool(hit["message_id"])) for hit in hits] == [
            ("Lisbon trip", False),
            ("To Lisbon", True),
            ("리스본 Lisbon", False),
            ("Lisbon trip", False),
        ]
        await packing.pack_all(world.store)
    await world.patch(f"/v1/conversations/{trip}", {"title": "Porto"})
    await world.patch(f"/v1/conversations/{fork}", {"title": ""})
    assert (await titled("lisbon"), await titled("porto")) == ([both], [trip])
    assert len(await world.store.database.find(SearchTerms, first=search_index.TITLE)) == 3


async def test_pages_give_each_hit_once_however_early_they_end(world, monkeypatch):
    expected = []
    for _ in range(3):
        conversation = await world.create()
        turns = [
            (user(f"plum {n}" if n % 9 == 0 else f"fig {n}"), assistant("ok")) for n in range(80)
        ]
        added = await world.append(conversation, *(each for turn in turns for each in turn))
        await packing.pack_all(world.store)
        later = await world.append(conversation, user("plum"), assistant("plums"))
        messages = added["data"] + later["data"]
        expected.append({each["id"] for each in messages if "plum" in each["content"]})

    whole = await found(world, "plum")
    assert [set(whole[start : start + 11]) for start in (22, 11, 0)] == expected
    # Between them, these take each way of finding candidates.
    monkeypatch.setattr(search, "_NEWEST_PER_HIT", 1)
    for most, recent, few in (
        (500, 9, 99),
        (2, 9, 99),
        (2, 2, 99),
        (500, 1, 99),
        (500, 1, 1),
        (500, 3, 99),
    ):
        monkeypatch.setattr(search, "_RECENT", recent)
        monkeypatch.setattr(search, "_FEW", few)
        monkeypatch.setattr(search, "_MAX_CANDIDATES", most)
        assert await every_page(world, q="plum", limit=4) == whole
        assert await every_page(world, q="plum", limit=2, distinct=True) == whole[::11]
        assert await every_page(world, q="plum", limit=1, distinct=True) == whole[::11]
        assert await every_page(world, q="plum fig") == []


async def test_a_pack_with_too_many_terms_is_still_searched(world, monkeypatch):
    monkeypatch.setattr(search_index, "_MAX_TERMS_BYTES", 10)
    await world.create(messages=[user("alpha bravo charlie")])
    await packing.pack_all(world.store)
    assert (len(await found(world, "bravo")), await found(world, "delta")) == (1, [])


@sqlite_only
async def test_summaries_and_onrecords_own_notes_are_not_found(world):
    compacting = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}
    conversation = await world.create(
        {"context_management": {"edits": [compacting]}}, options={"note_after_summary": "heron"}
    )
    world.sim.script(Reply("egret", summary="heron"), "egret")
    await world.run(conversation, "word " * 60_000)
    assert str(await world.messages(conversation)).count("heron") == 2
    assert (await found(world, "heron"), len(await found(world, "egret"))) == ([], 1)


@sqlite_only
@pytest.mark.parametrize(
    "middle",
    [
        [assistant([{"type": "compaction", "content": "heron"}, text("Noted")]), user("And?")],
        [assistant("Noted"), user([tool_result("gone", "heron"), text("And?")])],
        [assistant("Noted"), user([tool_result("gone", [text("heron")] * 2), text("And?")])],
        [assistant([text("Noted"), tool_result("a", "heron") | MCP_RESULT]), user("And?")],
        [assistant("Noted"), user([tool_use("t1") | {"input": {"a": "heron"}}, text("And?")])],
    ],
)
async def test_what_a_repair_turns_into_text_is_neither_found_nor_shown(world, middle):
    client = Chat(world, model="claude-sonnet-4-5", metadata={"user_id": "ann"})
    await client.send([user("Hi"), *middle], status=400)
    assert (await world.post(f"/v1/conversations/{client.conversation}/repair", {}))["repaired"]
    assert (await world.run(client.conversation))["status"] == "completed"
    assert b"heron" in world.sent[-1].body
    ann = await world.mint("ann")
    shown = [each["content"] for each in await ann.messages(client.conversation)]
    assert shown[:3] == [[text("Hi")], [text("Noted")], [text("And?")]]
    assert await found(ann, "heron") == []
    assert await found(ann, "noted")


@sqlite_only
async def test_a_users_own_words_are_shown_even_if_they_read_like_a_repairs(world):
    conversation = await world.create(messages=[user("(The result of a tool call:) heron")])
    assert "heron" in str(await world.messages(conversation, form="display"))


@sqlite_only
async def test_no_term_of_an_erased_conversation_stays_in_sqlites_files(world, monkeypatch):
    monkeypatch.setattr(full_text, "_MERGE_PAGES", 1)
    await world.create(messages=[user(" ".join(f"kept{n}" for n in range(9000)))])
    for word in ("qz1234567890", "jq1234567890"):
        conversation = await world.create()
        for turn in range(5):
            await world.append(conversation, user(f"{word} 비밀번호 {turn}"), assistant("ok"))
            await packing.pack_all(world.store)
        assert len(await found(world, word)) == 5
        owner = ids.parse_conversation(conversation)
        (row,) = await world.store.database.find(SearchTerms, conversation=owner)
        # The index stores a term without the start that it shares with the one before.
        term = max(filter(str.isascii, row.terms.split()), key=len)[3:].encode()
        assert (term in in_files(world), word[3:].encode() in in_files(world)) == (True, False)
        await world.post(f"/v1/conversations/{conversation}/erase", {"reason": "asked"})
        assert term not in in_files(world)
    assert len(await found(world, "kept8999")) == 1


@sqlite_only
async def test_the_index_outlasts_thousands_of_erasures(world):
    def erase_often():
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
            with closing(sqlite3.connect(world.config.data_dir / "onrecord.db")) as real:
                real.backup(db)
            add = "INSERT INTO search_terms (conversation, first, last, terms) VALUES (?, 1, 1, ?)"
            db.execute(add, (1, "kept"))
            for _ in range(2500):
                db.execute(add, (2, "gone"))
                db.execute("DELETE FROM search_terms WHERE conversation = 2")
                has_more = full_text.start_purge(db)
                while has_more:
                    has_more = full_text.continue_purge(db)
            db.execute("INSERT INTO search_index (search_index) VALUES ('integrity-check')")
            return db.execute("SELECT rowid FROM search_index('kept OR gone')").fetchall()

    assert await asyncio.to_thread(erase_often) == [(1,)]
