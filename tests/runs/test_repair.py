"""One bad block never makes every later request fail."""

import pytest

from store.context.platforms.base import Platform
from store.runs import run_reports
from store.simulator import Fault, Simulator
from tests.support.messages import TOOLS, assistant, text, text_of, tool_result, tool_use, user
from tests.support.world import sqlite_only

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
LARGE_IMAGE = IMAGE | {"source": IMAGE["source"] | {"data": "A" * 40_000}}


pytestmark = sqlite_only


async def diagnose(world, conversation):
    return (await world.get(f"/v1/conversations/{conversation}/repair"))["problem"]


async def repair(world, conversation):
    return await world.post(f"/v1/conversations/{conversation}/repair")


@pytest.mark.parametrize(
    "error", ["messages.2.content.1.image: Invalid", "Could not process image"]
)
async def test_input_that_the_api_refuses_moves_to_a_branch(world, error):
    conversation = await world.create()
    await world.run(conversation, "Hi")
    world.sim.script(Fault("400", message=error))
    run = await world.run(conversation, [text("Look"), IMAGE])
    assert "moved to a branch" in run["error"]["message"]
    assert await diagnose(world, conversation) is None
    assert (await world.run(conversation, "Never mind"))["status"] == "completed"
    assert b"image" not in world.sent[-1].body
    assert (
        IMAGE
        in (await world.messages(conversation, head=run["input_message_ids"][0]))[-1]["content"]
    )


async def test_an_old_block_that_is_refused_gets_a_stand_in_and_the_rest_is_kept(world):
    conversation = await world.create()
    for content in ([text("Look"), IMAGE], "Second"):
        await world.run(conversation, content)
    world.sim.script(
        Fault("400", message="messages.0.content.1.image.source: The file has expired")
    )
    assert "/repair" in (await world.run(conversation, "Third"))["error"]["message"]
    before = await world.messages(conversation)
    problem = await diagnose(world, conversation)
    assert (problem["message_id"], problem["repair"]["type"]) == (before[0]["id"], "branch")

    assert (await repair(world, conversation))["problem"] is None
    assert (await world.run(conversation))["status"] == "completed"
    after = await world.messages(conversation)
    assert "refused" in after[0]["content"][1]["text"]
    assert [text_of(each) for each in after[1:5]] == [text_of(each) for each in before[1:]]
    assert await world.messages(conversation, head=before[-1]["id"]) == before


async def test_pending_calls_are_repaired_by_an_appended_message(world):
    messages = [user("Look"), assistant([tool_use("a")])]
    conversation = await world.create({"tools": TOOLS}, messages=messages)
    assert (await diagnose(world, conversation))["repair"]["type"] == "append"
    await repair(world, conversation)
    assert (await world.run(conversation, "Hello?"))["status"] == "completed"
    assert (await repair(world, conversation))["repaired"] is None


async def test_a_history_that_is_too_long_has_its_longest_fitting_prefix_summarised(new_world):
    world = await new_world(Simulator(context_tokens=100_000))
    turns = [(user(f"w{n:02} " * 10_000), assistant(f"Reply {n}")) for n in range(12)]
    messages = [message for turn in turns for message in turn]
    conversation = await world.create(messages=messages, options={"auto_compact": False})
    assert "too long" in (await world.run(conversation, "Next"))["error"]["message"]
    assert (await diagnose(world, conversation))["repair"]["type"] == "compact"
    repaired = await repair(world, conversation)
    assert (repaired["run"]["status"], repaired["problem"]) == ("completed", None)
    assert len(world.sent[-1].json["messages"]) == 16
    assert (await world.run(conversation))["status"] == "completed"
    assert len(world.sent[-1].json["messages"]) == 1 + 8 + 1


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(Platform, "max_body_bytes", 100_000)
    monkeypatch.setattr(run_reports, "_SMALLEST_LIMIT", 100_000)


async def test_the_size_of_a_request_is_warned_of_then_refused_with_a_way_out(world, small_limit):
    conversation = await world.create()
    assert (await world.run(conversation, [LARGE_IMAGE]))["warnings"] == []
    (warning,) = (await world.run(conversation, [LARGE_IMAGE]))["warnings"]
    assert warning["code"] == "request_near_size_limit"
    assert (
        "compact" in (await world.run(conversation, [LARGE_IMAGE], status=413))["error"]["message"]
    )
    await world.post(f"/v1/conversations/{conversation}/compact")
    assert (await world.run(conversation, [LARGE_IMAGE]))["status"] == "completed"


async def test_images_in_tool_results_count_toward_the_limit_until_a_summary(world, small_limit):
    history = [user("Look")]
    for call in "abc":
        history += [assistant([tool_use(call)]), user([tool_result(call, [LARGE_IMAGE])])]
    plain = await world.create({"tools": TOOLS}, messages=history[:-1])
    assert "compact" in (await world.run(plain, history[-1], status=413))["error"]["message"]
    assert world.sent == []

    summary = assistant([{"type": "compaction", "content": "Three pictures."}, text("Seen.")])
    summarised = await world.create({"tools": TOOLS}, messages=[*history, summary])
    run = await world.run(summarised, "Next")
    assert (run["status"], run["warnings"]) == ("completed", [])
    assert world.sent[0].json["messages"] == [summary, user("Next")]


async def test_a_refusal_that_is_about_the_account_has_no_repair(world):
    conversation = await world.create()
    await world.run(conversation, "Hi")
    world.sim.script(Fault("400", message="Your credit balance is too low."))
    await world.run(conversation, [text("Look"), IMAGE])
    assert (await diagnose(world, conversation))["repair"] is None
