"""Whatever shows a conversation's content is in the access log, and is found from it."""

import re
from collections import defaultdict

import pytest

from store.console.routing import PAGES
from store.db.statements import delete
from store.db.tables import retention
from store.records import clock, ids
from tests.api.requests import Holdings, every_route, naming_fields, send, uses_up
from tests.api.test_isolation import readable
from tests.console.visiting import Visitor, with_results
from tests.support.bundles import download, files_of
from tests.support.commands import onrecord
from tests.support.messages import text, tool_use, user
from tests.support.traces import in_tables
from tests.support.travel import travel
from tests.support.verified import findings
from tests.support.world import sqlite_only

MARKER = "zebrafinch"
SAID = f"hello {MARKER}"  # Requests ask for "hello", so the marker is never their echo.
OWN_RUN = {"create_run", "create_message"}

pytestmark = pytest.mark.usefixtures("quick_changes")


def today():
    return str(clock.shown(clock.now()).date())


async def reads(api, conversation, **filters):
    found = await api.all("/v1/access-log", conversation_id=conversation, **filters)
    return [entry for entry in found if entry["kind"] != "refusal"]


async def kinds(api, conversation):
    return [entry["kind"] for entry in reversed(await reads(api, conversation))]


@sqlite_only
async def test_every_route_that_shows_content_is_found_from_the_conversation(world):
    holdings, shown = await Holdings.of(world, world, said=SAID, secret=MARKER), set()
    for route in every_route():
        name = route.handler.__name__
        if name in OWN_RUN or re.match("/v1/(keys|holds|access-log)", route.path):
            continue  # A key's and a hold's names have the marker too.
        own = (
            await Holdings.of(world, world, said=SAID, secret=MARKER)
            if uses_up(route)
            else holdings
        )
        variants = [None] + [
            {(place, field): own.ids[field.removesuffix("_id")]}
            for place, field in naming_fields(route)
            if place == "query" and field in ("user", "conversation", "conversation_id")
        ]
        variants += {
            "export": [{("query", "since"): today()}],
            "scan": [{("query", "since"): f"{today()}T00:00:00Z"}],
            "get_usage": [{("query", "group_by"): "conversation"}],
        }.get(name, [])
        for replaced in variants:
            before = await reads(world, own.ids["conversation"])
            if MARKER in readable(await send(route, own, replaced)):
                shown.add(name)
                assert await reads(world, own.ids["conversation"]) != before, (name, replaced)
    assert shown >= {"list_conversations", "hide_conversation", "follow_run", "export", "scan"}
    assert shown >= {"fork_conversation", "preview_request", "list_memory_files", "cancel_run"}
    assert await findings(world.store) == []


@sqlite_only
async def test_every_page_that_shows_content_is_found_from_the_conversation(world):
    conversation = await with_results(world, [SAID] * 4, user="ann", title=SAID)
    await world.run(conversation, SAID)
    number = conversation.removeprefix("conv_")
    names = {"conversation_id": conversation, "call_id": f"call_{number}_6", "rest": ""}
    names["message_id"] = f"msg_{number}_3"
    values = {"conversation": conversation, "user": "ann", "since": today(), "text": "hello"}
    values |= {"group_by": "conversation", "tab": "request"}
    visitor, shown = await Visitor.signed_in(world), set()
    asked = await visitor.post("/console/erase", 303, conversation=conversation, reason="Why")
    names["request"] = asked.headers["location"].rpartition("/")[2]
    names["receipt_id"] = (await world.erase(await world.create(title=SAID)))["id"]
    names = defaultdict(lambda: "none", names)  # Keys, holds and the like are only changed by id.
    for page in PAGES:
        if not page.roles or "sign-out" in page.path:
            continue
        fields = getattr(page.form or page.query, "__struct_fields__", ())
        always = {k: v for k, v in {"phrase": "hello", "reason": "Why"}.items() if k in fields}
        chosen = [always | {name: values[name]} for name in fields if name in values]
        for given in [{}, always, *chosen]:
            path, before = (
                page.path.replace(":path", "").format_map(names),
                await reads(world, conversation),
            )
            if page.method == "GET":
                response = await visitor.http.get(path, params=given)
            else:
                response = await visitor.http.post(
                    path, data={"form_token": visitor.token, **given}
                )
            if response.is_success and MARKER in readable(response):
                shown.add(page.path.removeprefix("/console"))
                assert await reads(world, conversation) != before, (page.path, given)
    assert shown >= {"", "/cost", "/cost/clearings", "/evidence", "/bundle", "/ask"}
    before = await reads(world, conversation)
    assert "Listed conversations" in await visitor.read(
        "/console/access", conversation=conversation
    )
    assert await reads(world, conversation) == before


@sqlite_only
async def test_commands_that_show_content_are_logged(world, tmp_path):
    conversation = await world.create(user="ann")
    await world.run(conversation, SAID)
    assert MARKER in await onrecord(world.variables, "show", conversation)
    assert MARKER in await onrecord(world.variables, "scan", "hello", "--user", "ann")
    assert await kinds(world, conversation) == ["read_transcript", "scan"]


@sqlite_only
async def test_an_app_key_shares_an_entry_for_an_hour_and_own_chats_need_none(world, monkeypatch):
    now = clock.now()
    travel(monkeypatch, seconds=3600 - now // clock.SECOND % 3600)  # To the start of an hour.
    app, ann = await world.caller("app"), await world.mint("ann")
    conversation = await app.create(user="ann")
    await app.run(conversation, "Hi")
    await ann.messages(conversation)
    await ann.get("/v1/conversations")
    assert await kinds(world, conversation) == []

    for _ in range(3):
        await app.messages(conversation)
        await app.get("/v1/conversations")
    later = await app.create()
    await app.get("/v1/conversations")
    assert await kinds(world, conversation) == ["read_transcript", "list"]
    assert await kinds(world, later) == ["list"]
    travel(monkeypatch, seconds=3600)
    await app.messages(conversation)
    await world.messages(conversation)
    await world.messages(conversation)
    assert (await kinds(world, conversation))[2:] == ["read_transcript"] * 3


@sqlite_only
@pytest.mark.parametrize("stream", [False, True])
async def test_repeating_a_run_is_a_read(world, stream):
    conversation = await world.create()
    body, key = {"messages": [user(SAID)], "stream": stream}, {"idempotency-key": "once"}
    for expected in ([], ["read_transcript"]):
        app, path = await world.caller("app"), f"/v1/conversations/{conversation}/runs"
        before = await kinds(world, conversation)
        assert (await app.request("POST", path, body, headers=key)).status_code == 200
        assert sorted(await kinds(world, conversation)) == sorted(before + expected)
    assert len(world.sent) == 1


@sqlite_only
async def test_repeating_a_creation_is_a_read(world):
    body, key = {"settings": {"model": "m", "max_tokens": 1}}, {"idempotency-key": "once"}
    conversation = (await world.post("/v1/conversations", body, headers=key))["id"]
    await world.patch(f"/v1/conversations/{conversation}", {"title": MARKER})
    assert (await world.post("/v1/conversations", body, headers=key))["title"] == MARKER
    assert await kinds(world, conversation) == ["read_conversation"] * 2


@sqlite_only
async def test_a_memory_file_is_found_from_each_conversation_that_wrote_in_it(world):
    steps = [
        {"command": "create", "path": "/memories/a", "file_text": "one\n"},
        {"command": "insert", "path": "/memories/a", "insert_line": 1, "insert_text": "two\n"},
        {"command": "create", "path": "/memories/b", "file_text": "three\n"},
    ]
    writers = [await world.create(user="ann", options={"memory": "user"}) for _ in steps]
    for writer, step in zip(writers, steps, strict=True):
        world.sim.script([tool_use("t", "memory", **step)], [text("Saved.")])
        await world.run(writer, "Save it.")
    (file,) = (await world.get("/v1/memory?user=ann&path=/memories/a"))["data"]
    assert file["text"] == "one\ntwo\n"
    assert [await kinds(world, each) for each in writers] == [["read_memory"]] * 2 + [[]]


async def test_a_shared_entry_names_nobody_else_and_outlasts_anothers_erasure(world, tmp_path):
    first, second, bobs = [
        await world.create(user=name, messages=[user(SAID)])
        for name in ("ann-id", "ann-id", "bob-id")
    ]
    await download(world, tmp_path / "day.zip", since=today())
    await world.get("/v1/search", q=MARKER)
    bundle = b"".join(files_of(await download(world, tmp_path / "ann.zip", user="ann-id")).values())
    assert [
        word for word in ("bob-id", bobs.removeprefix("conv_")) if word.encode() in bundle
    ] == []
    log = await reads(world, second)
    assert [(e["kind"], e["conversations"]) for e in log] == [
        ("export", 2),
        ("search", 3),
        ("export", 3),
    ]
    assert await world.all("/v1/access-log", user="ann-id") == log
    assert await world.all("/v1/access-log", user="bob-id") == log[1:]
    assert await reads(await world.caller("admin", "other"), second) == []

    await world.erase(first)
    left = [log[0] | {"conversations": 1}, log[1] | {"detail": None}, log[2]]
    assert await reads(world, second) == left
    assert (await reads(world, first))[1:] == left[1:]  # None tells whose it was.
    await world.erase_user("ann-id")
    assert b"ann-id" not in await in_tables(world)
    assert await reads(world, bobs) == left[1:]
    assert await findings(world.store) == []

    hiding = delete(retention.Disclosure, conversation=ids.parse_conversation(bobs))
    await world.store.database.commit([hiding])
    assert len(await findings(world.store)) == 1


async def test_exports_and_searches_of_the_first_release_are_found(released, new_world, tmp_path):
    async with released.serve() as old:
        anns, bobs = [await old.create(user=n, messages=[user(n)]) for n in ("ann", "bob")]
        await download(old, tmp_path / "ann.zip", user="ann")
        await download(old, tmp_path / "day.zip", since=today())
        await old.get("/v1/search", q="bob")
        later = await old.create(user="ann")
    world = await new_world(released.sim)
    found = [await kinds(world, each) for each in (anns, bobs, later)]
    assert found == [["export", "export"], ["export", "search"], []]
    assert await findings(world.store) == []
