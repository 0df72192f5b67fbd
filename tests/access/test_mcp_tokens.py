"""An MCP server's token reaches the API, and is never part of the record."""

import hashlib
import io
import json
import threading
import zipfile

import pytest

from store.context import credentials
from store.context.credentials import MASK
from store.db.tables.conversations import Credentials
from store.simulator import Fault, Reply
from tests.support import traces
from tests.support.api import code_of, eventually
from tests.support.messages import SETTINGS, user
from tests.support.world import sqlite_only

SECRET = "sesame-7f3a91"
BETA = {"anthropic-beta": "mcp-client-2026-09-15"}


def mcp(token=SECRET, name="crm", url="https://crm.example/mcp"):
    server = {"type": "url", "name": name, "url": url, "authorization_token": token}
    return {"mcp_servers": [server], "tools": [{"type": "mcp_toolset", "mcp_server_name": name}]}


def last_token(world):
    return world.sent[-1].json["mcp_servers"][0]["authorization_token"]


async def assert_nowhere(world, conversation):
    auditor, here = await world.caller("auditor"), f"/v1/conversations/{conversation}"
    paths = [here, f"{here}/context", f"{here}/calls"]
    for call in await world.calls(conversation):
        paths += [f"/v1/calls/{call['id']}/{part}" for part in ("request", "view")]
        assert "credentials_masked" in {each["type"] for each in call["adjustments"]}
        request = await world.rebuilt(call["id"])
        assert hashlib.sha256(request).hexdigest() == call["request_sha256"]
    answers = [await auditor.request("GET", path) for path in paths]
    answers.append(await world.request("POST", f"{here}/preview", {"messages": [user("More")]}))
    assert {each.status_code for each in answers} == {200}
    export = await auditor.request("GET", "/v1/export", params={"conversation": conversation})
    with zipfile.ZipFile(io.BytesIO(export.content)) as bundle:
        found = [bundle.read(name) for name in bundle.namelist()]
    found += [*(each.content for each in answers), await traces.in_tables(world)]
    assert SECRET.encode() not in b"".join([*found, traces.in_files(world)])
    assert (await auditor.post("/v1/verify"))["ok"]


async def test_a_native_run_sends_the_token_from_any_process_and_records_the_mask(world):
    conversation = await world.create(mcp())
    run = await (await world.another(with_worker=True)).run(conversation, "Hello")
    assert (run["status"], last_token(world)) == ("completed", SECRET)
    recorded = await world.rebuilt(run["call_ids"][0])
    assert recorded == world.sent[-1].body.replace(SECRET.encode(), MASK.encode())
    await assert_nowhere(world, conversation)


async def test_the_gateway_passes_the_token_on_and_a_native_run_goes_on_with_the_latest(world):
    headers = BETA | {"onrecord-conversation": "named"}
    for token in ("an-older-one", SECRET):
        body = json.dumps(mcp(token) | SETTINGS | {"messages": [user("Hi")]}, indent=1).encode()
        response = await world.request("POST", "/v1/messages", body, headers=headers)
        assert world.sent[-1].body == body
        recorded = await world.rebuilt(response.headers["onrecord-call-id"])
        assert recorded == body.replace(token.encode(), MASK.encode())
    conversation = response.headers["onrecord-conversation-id"]
    await world.run(conversation, "And then?")
    assert last_token(world) == SECRET
    await assert_nowhere(world, conversation)


@sqlite_only
@pytest.mark.parametrize("messages", [[], "not a list", [{"no": "role"}]])
async def test_a_request_that_the_api_refuses_is_masked_too(world, messages):
    body = SETTINGS | mcp() | {"messages": messages}
    response = await world.request("POST", "/v1/messages", body, headers=BETA)
    assert (response.status_code, last_token(world)) == (400, SECRET)
    assert MASK.encode() in await world.rebuilt(response.headers["onrecord-call-id"])
    assert SECRET.encode() not in await traces.in_tables(world)


@sqlite_only
async def test_an_import_a_user_token_and_a_fork_keep_the_token_out_of_the_record(world):
    report = await world.post("/v1/imports", SETTINGS | mcp() | {"messages": [user("Hi")]})
    ann = await world.mint(settings=mcp())
    own = (await ann.post("/v1/conversations", {}))["id"]
    fork = (await ann.post(f"/v1/conversations/{own}/fork", {}))["id"]
    for caller, conversation in ((world, report["conversation_ids"][0]), (ann, own), (world, fork)):
        for _ in range(2):
            assert (await caller.run(conversation, "Hello"))["status"] == "completed"
            assert last_token(world) == SECRET
        assert (await world.get(f"/v1/conversations/{conversation}"))["settings_version"] == 1
        await assert_nowhere(world, conversation)


async def test_the_mask_keeps_a_token_only_for_the_same_server(world):
    conversation = await world.create(mcp())
    here = f"/v1/conversations/{conversation}"
    shown = (await world.get(here))["settings"]
    assert shown == SETTINGS | mcp(MASK)
    other = await world.another(with_worker=True)
    assert (await other.patch(here, {"settings": shown}))["settings_version"] == 1
    for changed in (mcp(MASK, url="https://elsewhere.example"), mcp(MASK, name="other")):
        refused = await other.patch(here, {"settings": shown | changed}, status=400)
        assert code_of(refused) == "credential_missing"
    await other.patch(here, {"settings": shown | {"max_tokens": 77}})
    await other.patch(here, {"options": {"recall": True}})
    await world.run(conversation, "Hello")
    assert last_token(world) == SECRET
    await world.post("/v1/conversations", {"settings": shown}, status=400)
    await world.post("/v1/tokens", {"user": "ann", "settings": shown}, status=400)


@sqlite_only
async def test_a_token_goes_when_the_settings_change_or_the_conversation_is_erased(world):
    changed, erased = await world.create(mcp()), await world.create(mcp())
    here = f"/v1/conversations/{changed}"
    await world.patch(here, {"settings": SETTINGS | mcp("rotated")})
    await world.run(changed, "Hello")
    assert last_token(world) == "rotated"
    assert len(await world.store.database.find(Credentials)) == 2
    await world.patch(here, {"settings": SETTINGS})
    await world.erase(erased)
    assert await world.store.database.find(Credentials) == []
    await world.patch(here, {"settings": SETTINGS | mcp(MASK)}, status=400)


@sqlite_only
async def test_the_mask_is_never_sent_in_place_of_a_token(world):
    report = await world.post("/v1/imports", SETTINGS | mcp(MASK) | {"messages": [user("Hi")]})
    run = await world.run(report["conversation_ids"][0])
    assert (run["error"]["type"], world.sent) == ("credential_missing", [])


@sqlite_only
async def test_a_value_for_one_request_never_becomes_a_setting(world):
    resuming = {"resumption": {"type": "enabled", "token": "once"}}
    for value in ({"fallback_credit_token": "once"}, resuming):
        await world.post("/v1/conversations", {"settings": SETTINGS | value}, status=400)
        body = SETTINGS | value | {"messages": [user("Hi")]}
        response = await world.request("POST", "/v1/messages", body)
        conversation = response.headers["onrecord-conversation-id"]
        assert (await world.get(f"/v1/conversations/{conversation}"))["settings"] == SETTINGS


@sqlite_only
async def test_a_token_in_the_wrong_place_or_in_an_error_is_not_stored(world):
    await world.post(
        "/v1/conversations", {"settings": SETTINGS | {"extra_body": mcp()}}, status=400
    )
    await world.request("POST", "/v1/imports", {"settings": mcp(), "messages": [user("Hi")]})
    world.sim.script(*[Fault("400", message=f"The server refused {SECRET}.")] * 2)
    run = await world.run(await world.create(mcp()), "Hello")
    assert f"The server refused {MASK}." in run["error"]["message"]
    body = SETTINGS | mcp() | {"messages": [user("Hi")]}
    assert SECRET in (await world.request("POST", "/v1/messages", body, headers=BETA)).text
    assert SECRET.encode() not in await traces.in_tables(world)


@sqlite_only
async def test_a_paused_turn_goes_on_with_the_latest_token(world):
    settings = SETTINGS | {"resumption": {"type": "enabled"}}
    conversation, hold = await world.create(settings | mcp("older")), threading.Event()
    world.sim.script(Reply("Half", stop_reason="server_timeout", hold=hold), "Done")
    run = await world.run(conversation, "Hello", background=True)
    await eventually(lambda: world.sent)
    await world.patch(f"/v1/conversations/{conversation}", {"settings": settings | mcp()})
    hold.set()
    assert ((await world.ended(run))["status"], last_token(world)) == ("completed", SECRET)
    assert "token" in world.sent[-1].json["resumption"]


@pytest.mark.parametrize(
    "text",
    [
        '{"mcp_servers" : [ {"authorization_token" :\n"$"} ], "n": 1.50}',
        '{"mcp_servers":[{"name":"a\\"{","authorization_t\\u006fken":"$"},{"name":"b"}]}',
        '{"mcp_servers":[{"authorization_token":"$","authorization_token":"$"}]}',
        '{"mcp_servers":[{"authorization_token":"$"}],"mcp_servers":null}',
        '{"settings":{"mcp_servers":[{"authorization_token":"$"}]},"authorization_token":"other"}',
        '{"mcp_servers":{"crm":{"authorization_token":"$"}}}',
        '{"mcp_servers":[{"authorization_token":null,"url":"u"}],"system":"authorization_token"}',
        '{"tools":[{"mcp_servers":[{"authorization_token":"an example"}]}],"mcp_servers":[]}',
    ],
)
def test_masking_changes_the_tokens_and_no_other_byte(text):
    given = text.replace("$", 'se\\"cret').encode()
    masked, tokens = credentials.mask(given)
    assert (masked, tokens) == (text.replace("$", MASK).encode(), ['se"cret'] * text.count("$"))
    assert credentials.unmask(masked, tokens) == given
