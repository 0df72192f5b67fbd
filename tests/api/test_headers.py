"""The headers that change what a request means: allowed by policy, recorded, and carried on."""

import pytest

from store.context.headers import API_VERSION
from tests.support.api import code_of
from tests.support.messages import SETTINGS, user
from tests.support.world import sqlite_only

pytestmark = [sqlite_only, pytest.mark.usefixtures("quick_changes")]

BODY = SETTINGS | {"messages": [user("Hello")]}
WORKSPACE = {"anthropic-workspace-id": "wrkspc_a"}
HEADERS = WORKSPACE | {"anthropic-version": "2023-06-01", "anthropic-user-profile-id": "uprof_1"}


async def test_a_workspace_is_refused_until_the_policy_lists_it(world):
    await world.set_policy(workspaces=["wrkspc_b"])
    app, settings = await world.caller("app"), SETTINGS | {"workspace_id": "wrkspc_a"}
    refusals = [
        await app.post("/v1/messages", BODY, headers=WORKSPACE, status=403),
        await app.post("/v1/messages/count_tokens", BODY, headers=WORKSPACE, status=403),
        await app.get("/v1/models", headers=WORKSPACE, status=403),
        await app.post("/v1/conversations", {"settings": settings}, status=403),
        await app.post("/v1/tokens", {"user": "ann", "settings": settings}, status=403),
    ]
    assert set(map(code_of, refusals)) == {"workspace_not_allowed"}
    assert (world.sim.requests, await world.all("/v1/conversations")) == ([], [])


async def test_a_call_records_its_headers_and_native_runs_carry_them_on(world):
    await world.set_policy(workspaces=["wrkspc_a"])
    response = await world.request("POST", "/v1/messages", BODY, headers=HEADERS)
    conversation = response.headers["onrecord-conversation-id"]
    here = f"/v1/conversations/{conversation}"
    preview = await world.post(f"{here}/preview", {"messages": [user("More")]})
    assert preview["headers"] == (await world.get(f"{here}/context"))["headers"] == HEADERS
    assert (await world.run(conversation, "More"))["status"] == "completed"
    assert [call["headers"] for call in await world.calls(conversation)] == [HEADERS, HEADERS]
    posted = [each for each in world.sim.requests if each.body]
    assert [{name: each.headers[name] for name in HEADERS} for each in posted] == [HEADERS] * 3
    assert not {"workspace_id", "anthropic_version"} & world.sent[-1].json.keys()


async def test_a_workspace_that_leaves_the_policy_gets_no_more_requests(world):
    await world.set_policy(workspaces=["wrkspc_a"])
    conversation = await world.create({"workspace_id": "wrkspc_a"})
    await world.set_policy(workspaces=None)
    preview = await world.post(
        f"/v1/conversations/{conversation}/preview", {"messages": [user("Hello")]}
    )
    run = await world.run(conversation, "Hello")
    assert run["error"]["type"] == "workspace_not_allowed"
    assert "is not allowed" in str(preview["warnings"])
    assert not [each for each in world.sim.requests if each.body]


async def test_a_run_does_not_ignore_the_header(world):
    path = f"/v1/conversations/{await world.create()}/runs"
    refused = await world.post(path, {"messages": [user("Hi")]}, headers=WORKSPACE, status=400)
    assert "settings.workspace_id" in refused["error"]["message"]


async def test_the_version_is_recorded_when_nobody_names_it(world):
    response = await world.request("POST", "/v1/messages", BODY)
    conversation = response.headers["onrecord-conversation-id"]
    await world.run(conversation, "More")
    recorded = [call["headers"] for call in await world.calls(conversation)]
    assert recorded == [{"anthropic-version": API_VERSION}] * 2
    assert {each.headers["anthropic-version"] for each in world.sent} == {API_VERSION}
