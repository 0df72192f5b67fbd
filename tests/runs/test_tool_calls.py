"""Claims on tool calls, approvals, and what a user sees of tools."""

from store.records import clock
from tests.support.api import code_of, eventually
from tests.support.commands import onrecord
from tests.support.messages import TOOLS, text, tool_result, tool_use
from tests.support.streams import events_of
from tests.support.world import sqlite_only


async def waiting(world, **filters):
    page = await world.request("GET", "/v1/runs", params={"status": "requires_action", **filters})
    return [run["id"] for run in page.json()["data"]]


async def at_calls(world, *calls, **options):
    """A browser, its conversation's path, and a run that waits for these calls."""
    browser = await world.mint("ann", {"tools": TOOLS}, options=options)
    conversation = (await browser.post("/v1/conversations"))["id"]
    world.sim.script(list(calls))
    return browser, f"/v1/conversations/{conversation}", await browser.run(conversation, "Go")


async def answer(world, path, claim, call, status=200):
    body = {"claim_id": claim["id"], "results": [tool_result(call, f"RESULT-{call}")]}
    return await world.post(f"{path}/tool_results", body, status=status)


async def test_a_lapsed_claim_passes_on_and_its_holder_is_fenced(world, monkeypatch):
    _, path, run = await at_calls(world, tool_use("a"), tool_use("b"))
    claiming, other = f"/v1/runs/{run['id']}/claim", await world.another()
    first = await world.post(claiming, {"seconds": 5})
    assert code_of(await other.post(claiming, status=409)) == "claimed"
    assert (await waiting(world), await waiting(world, claimable=True)) == ([run["id"]], [])
    assert await answer(world, path, first, "a") == {"run_id": None}
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + 6 * clock.SECOND)

    assert await waiting(world, claimable=True) == [run["id"]]
    second = await other.post(claiming)

    assert [(call["id"], call["may_have_run"]) for call in second["tool_uses"]] == [("b", True)]
    assert code_of(await answer(world, path, first, "b", 409)) == "claim_lost"
    await answer(other, path, second, "a", 400)
    following = await answer(other, path, second, "b")
    assert (await world.ended({"id": following["run_id"]}))["status"] == "completed"
    assert code_of(await world.post(claiming, status=409)) == "not_waiting"
    assert await waiting(world) == []


@sqlite_only
async def test_a_result_is_kept_when_the_user_moves_on_while_the_tool_runs(world):
    browser, path, run = await at_calls(world, tool_use("a"))
    conversation, call = run["conversation_id"], run["input_message_ids"][0][:-1] + "2"
    await browser.patch(path, {"head": "root"})
    assert await waiting(world) == []
    await browser.patch(path, {"head": call})
    assert await waiting(world) == [run["id"]]
    claim = await world.post(f"/v1/runs/{run['id']}/claim")

    await browser.run(conversation, "Never mind", close_tool_calls=True)
    assert await answer(world, path, claim, "a") == {"run_id": None}
    assert "Never mind" in await browser.said(conversation)

    await browser.patch(path, {"head": call})
    assert code_of(await world.post(f"{path}/claim", status=409)) == "not_waiting"
    assert (await browser.run(conversation, "And?"))["status"] == "completed"
    assert b"RESULT-a" in world.sent[-1].body
    await onrecord(world.variables, "verify")


@sqlite_only
async def test_a_call_that_a_fork_copied_before_its_answer_runs_only_in_the_origin(world):
    browser, path, run = await at_calls(world, tool_use("a"))
    fork = (await browser.post(f"{path}/fork"))["id"]
    assert await waiting(world) == [run["id"]]
    await world.post(f"/v1/conversations/{fork}/claim", status=409)
    assert (await browser.run(fork, "And?"))["status"] == "completed"
    assert b"is not run again" in world.sent[-1].body


@sqlite_only
async def test_a_used_up_budget_loses_no_result(world, quick_changes):
    _, path, run = await at_calls(world, tool_use("a"))
    claim = await world.post(f"{path}/claim")
    await world.set_policy(limits={"budget_tokens": 1})
    following = await world.ended({"id": (await answer(world, path, claim, "a"))["run_id"]})
    assert following["error"]["type"] == "budget_exceeded"
    last = (await world.messages(run["conversation_id"]))[-1]
    assert (last["content"][0]["content"], await waiting(world)) == ("RESULT-a", [])


async def test_a_user_sees_named_tools_and_decides_on_guarded_ones(world):
    calls = [
        tool_use("s", q=1),
        tool_use("h", "hidden"),
        tool_use("y", "pay"),
        tool_use("n", "pay"),
    ]
    browser, path, run = await at_calls(
        world, text("Wait."), *calls, show_tools=["lookup"], approve_tools=["pay"]
    )
    asking = [call | {"approval": "required"} for call in calls[2:]]
    assert run["messages"][0]["content"] == [text("Wait."), calls[0], *asking]
    stored = [data for _, name, data in await events_of(browser, run) if name == "message_stored"]
    assert [each["message"] for each in stored] == run["messages"]
    assert (await browser.get(path))["waiting_run"] == run["id"]

    for call, approved in (("y", True), ("y", True), ("n", False)):
        assert await waiting(world, claimable=True) == []
        assert code_of(await world.post(f"{path}/claim", status=409)) == "approval_required"
        await browser.post(f"{path}/approvals", {"tool_use_id": call, "approved": approved})
    for call in ("n", "h"):
        await browser.post(f"{path}/approvals", {"tool_use_id": call, "approved": True}, status=409)
    assert await waiting(world, claimable=True) == [run["id"]]
    claim = await world.post(f"{path}/claim")
    assert [call["id"] for call in claim["tool_uses"]] == ["s", "h", "y"]
    following = [await answer(world, path, claim, call) for call in "shy"][-1]

    events = await events_of(browser, {"id": following["run_id"]})
    *results, reply = events[-1][2]["run"]["messages"]
    assert [(each["role"], *each["content"]) for each in results] == [
        ("tool", {"type": "tool_result", "tool_use_id": "n", "is_error": True}),
        (
            "tool",
            {"type": "tool_result", "tool_use_id": "s", "is_error": False, "output": "RESULT-s"},
        ),
        ("tool", {"type": "tool_result", "tool_use_id": "y", "is_error": False}),
    ]
    history = await browser.messages(run["conversation_id"])
    assert history[2:] == [*results, reply]
    assert [block["approval"] for block in history[1]["content"][2:]] == ["approved", "denied"]
    assert "hidden" not in str((events, history))
    decisions = (await world.get(f"{path}/approvals"))["data"]
    assert [(each["tool_use_id"], each["approved"]) for each in decisions] == [
        ("y", True),
        ("n", False),
    ]

    async def announced():
        return (await world.get("/v1/events", types="run.approved"))["data"]

    assert [event["data"]["run_id"] for event in await eventually(announced)] == [run["id"]]


@sqlite_only
async def test_denying_the_only_call_has_the_model_go_on(world):
    browser, path, _ = await at_calls(world, tool_use("a"), approve_tools=["lookup"])
    following = await browser.post(f"{path}/approvals", {"tool_use_id": "a", "approved": False})
    assert (await browser.ended({"id": following["run_id"]}))["status"] == "completed"
    assert b"The user declined" in world.sent[-1].body
    assert await waiting(world) == []


@sqlite_only
async def test_a_call_is_claimable_once_its_tool_needs_no_approval(world):
    _, path, run = await at_calls(world, tool_use("a"), approve_tools=["lookup"])
    await world.patch(path, {"options": {}})
    assert await waiting(world, claimable=True) == [run["id"]]


@sqlite_only
async def test_the_token_that_reads_decides_which_tools_are_shown(world):
    _, path, run = await at_calls(world, tool_use("a"), show_tools=["lookup"])
    following = await answer(world, path, await world.post(f"{path}/claim"), "a")
    run = await world.ended({"id": following["run_id"]})
    for keep_settings in (False, True):
        reader = await world.mint("ann", keep_settings=keep_settings)
        history = await reader.messages(run["conversation_id"])
        for shown in (history, await events_of(reader, run), await reader.get(f"{path}/runs")):
            assert ("RESULT-a" in str(shown)) == keep_settings
