"""Requests work the first time, and what cannot work is refused before anything is stored."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from store.simulator import Reply, Simulator
from tests.support.edits import BINDING, clearing, edits
from tests.support.messages import SETTINGS, TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.world import sqlite_only

CLEAR_TOOLS = {"type": "clear_tool_uses_20250919"}
MARKER = {"cache_control": {"type": "ephemeral"}}


pytestmark = sqlite_only


async def test_the_store_adds_what_the_settings_need_and_lists_it(world):
    settings = edits(CLEAR_TOOLS, {"type": "clear_thinking_20251015"})
    conversation = await world.create({**settings, "system": "Be brief.", "betas": []})
    run = await world.run(conversation, "Hi")
    sent = world.sent[-1]
    assert run["status"] == "completed"
    assert set(sent.betas) == {"context-management-2025-06-27", "compact-2026-01-12", BINDING}
    assert sent.json["context_management"]["edits"] == [
        {"type": "clear_thinking_20251015", "keep": "all"},
        CLEAR_TOOLS,
        {"type": "compact_20260112"},
    ]
    assert sent.json["system"] == [text("Be brief.") | MARKER]
    assert (sent.json["cache_control"], sent.json["stream"]) == ({"type": "ephemeral"}, True)
    assert await world.adjustments(run) == {
        "betas_added",
        "clear_thinking_first",
        "clear_thinking_keep",
        "compaction_enabled",
        "cache_conversation",
        "cache_system_prompt",
    }


async def test_bytes_unknown_fields_and_odd_characters_pass_through(world):
    settings = b'{"model":"claude-sonnet-5-5","max_tokens":9,"future":{"n":1.10}}'
    created = await world.post("/v1/conversations", b'{"settings":%b}' % settings)
    message = (
        b'{ "content":[{"type":"future","n":1.0e3,"s":"a\\u0000b\\u00e9 \\n\\n"}], "role":"user"}'
    )
    await world.post(f"/v1/conversations/{created['id']}/runs", b'{"messages":[%b]}' % message)
    assert message in world.sent[-1].body
    assert b'"future":{"n":1.10}' in world.sent[-1].body
    context = await world.get(f"/v1/conversations/{created['id']}/context")
    assert context["request"]["messages"][0] == json.loads(message)
    assert "stream" not in context["request"]


async def test_an_account_without_the_binding_report_does_without(new_world):
    world = await new_world(Simulator(refused_betas=[BINDING]))
    conversation = await world.create()
    first, second = await world.run(conversation, "Hi"), await world.run(conversation, "Again")
    assert (first["status"], len(first["call_ids"]), len(second["call_ids"])) == ("completed", 2, 1)
    assert "binding_report_unavailable" in await world.adjustments(second)
    assert (await world.calls(conversation))[-1]["input_transformations"] is None


async def test_a_caller_who_manages_caching_never_exceeds_four_markers(world):
    conversation = await world.create({"system": [text("Be brief.") | MARKER], "tools": TOOLS})
    for number in range(5):
        world.sim.script([tool_use(f"t{number}")])
        await world.run(conversation, [text(f"Question {number}") | MARKER])
        run = await world.run(conversation, [tool_result(f"t{number}", [text("Found") | MARKER])])
        assert run["status"] == "completed"
    assert world.sent[-1].body.count(b"cache_control") == 4
    assert "surplus_cache_marker" in await world.adjustments(run)
    assert str(await world.messages(conversation)).count("cache_control") == 10
    await world.assert_requests_rebuild(conversation)


@pytest.mark.parametrize(("minutes", "expected"), [(30, "container_1"), (-1, None)])
async def test_a_container_is_carried_until_it_expires(world, minutes, expected):
    expires_at = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
    world.sim.script(Reply("Ran.", container={"id": "container_1", "expires_at": expires_at}))
    conversation = await world.create()
    await world.run(conversation, "Run it")
    await (await world.another()).run(conversation, "Again")
    assert world.sent[-1].json.get("container") == expected


async def test_helper_fields_are_left_out_of_the_request_alone(world):
    block = text("{}") | {"parsed": {}, "parsed_output": None, "future": 1}
    conversation = await world.create(messages=[user("Hi"), assistant([block])])
    run = await world.run(conversation, "Go on")
    assert world.sent[-1].json["messages"][1]["content"] == [text("{}") | {"future": 1}]
    assert "helper_fields" in await world.adjustments(run)
    assert (await world.messages(conversation))[1]["content"] == [block]


async def test_what_the_api_would_refuse_is_refused_by_name_and_not_stored(world):
    low = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 49_999}}
    for settings, field in [
        ({"temperature": 0.5}, "settings.temperature"),
        ({"thread": {"type": "create"}}, "settings.thread"),
        (edits(low), "settings.context_management.edits.0.trigger.value"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "settings.thinking.type"),
        ({"max_tokens": 0}, "settings.max_tokens"),
        ({"betas": ["a\r\nx-evil: 1"]}, "settings.betas"),
    ]:
        answer = await world.post(
            "/v1/conversations", {"settings": SETTINGS | settings}, status=400
        )
        assert answer["error"]["message"].startswith(f"{field}:")
    assert await world.all("/v1/conversations") == []

    conversation = await world.create()
    for message, field in [
        (user([tool_result("nobody")]), "messages.0.content.0"),
        (user(" "), "messages.0.content.0"),
        (user([]), "messages.0.content"),
        ({"role": "system", "content": "First"}, "messages.0.role"),
    ]:
        for send in (world.run, world.append):
            answer = await send(conversation, message, status=400)
            assert answer["error"]["message"].startswith(f"{field}:")
    prefilled = await world.run(conversation, "Hi", assistant("{"), status=400)
    assert "prefill" in prefilled["error"]["message"]
    assert (await world.messages(conversation), world.sent) == ([], [])


async def test_surprising_settings_are_warned_of(world):
    settings = SETTINGS | edits(CLEAR_TOOLS, {"type": "compact_20260112", "instructions": "Short."})
    created = await world.post("/v1/conversations", {"settings": settings})
    codes = [warning["code"] for warning in created["warnings"]]
    assert codes == ["clearing_without_minimum", "instructions_replace_prompt"]
    older = {"settings": SETTINGS | {"model": "claude-haiku-4-5"}}
    changed = await world.patch(f"/v1/conversations/{created['id']}", older)
    assert [warning["code"] for warning in changed["warnings"]] == ["thinking_default_changed"]
    assert changed["settings_version"] == 2


async def test_a_model_that_the_docs_do_not_cover_is_asked_about(world):
    await world.run(await world.create({"model": "claude-opus-5-6"}), "Hi")
    assert world.sent[-1].json["context_management"] == {"edits": [{"type": "compact_20260112"}]}
    await world.run(await world.create({"model": "claude-sonnet-4-5"}), "Hi")
    assert "context_management" not in world.sent[-1].json


async def test_preview_gives_the_bytes_that_are_then_sent_and_their_tokens(world):
    history = [user("Look")]
    for name in ("a", "b"):
        history += [assistant([tool_use(name)]), user([tool_result(name, "long " * 1000)])]
    conversation = await world.create(
        {**edits(clearing(after=1, keep=1)), "tools": TOOLS}, messages=history
    )
    path = f"/v1/conversations/{conversation}/preview"
    response = await world.request("POST", path, {"messages": [user("More")]})
    preview = response.json()
    assert preview["tokens"]["before_edits"] - preview["tokens"]["after_edits"] > 1000
    assert preview["compaction"] == {"kind": "threshold", "trigger": 150_000, "due": False}
    assert (await world.post(path, {"messages": [user("word " * 130_000)]}))["compaction"]["due"]
    assert (
        "nobody"
        in (await world.post(path, {"messages": [user([tool_result("nobody")])]}))["refusal"]
    )
    await world.run(conversation, "More")
    assert world.sent[-1].body in response.content
    assert len(world.sent) == 1


async def test_cache_markers_inside_a_result_are_counted_one_by_one(world):
    found = tool_result("a", [text(f"Part {number}") | MARKER for number in range(4)]) | MARKER
    history = [user("Look"), assistant([tool_use("a")])]
    run = await world.run(await world.create({"tools": TOOLS}, messages=history), [found])
    assert run["status"] == "completed"
    assert world.sent[-1].body.count(b"cache_control") <= 4
