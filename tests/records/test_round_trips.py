"""What goes in is stored, and goes back to the model from any process, without a change."""

import json

import pytest

from store.context.responses.sse import frame
from store.search import packing
from store.simulator import Replay
from tests.support.messages import MODEL, TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.world import sqlite_only

ASKED = [user("Look"), assistant([tool_use("a")])]


def streamed(*blocks):
    """A response in which each block is its opening, followed by its deltas."""
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"role": "assistant", "model": MODEL, "content": [], "usage": usage}
    frames = [frame("message_start", {"message": message})]
    for index, (opening, *deltas) in enumerate(blocks):
        frames.append(frame("content_block_start", {"index": index, "content_block": opening}))
        frames += [frame("content_block_delta", {"index": index, "delta": each}) for each in deltas]
        frames.append(frame("content_block_stop", {"index": index}))
    frames.append(frame("message_delta", {"delta": {"stop_reason": "end_turn"}, "usage": usage}))
    frames.append(frame("message_stop", {}))
    return Replay(200, {"content-type": "text/event-stream"}, b"".join(frames))


@sqlite_only
@pytest.mark.parametrize("fields", [{}, {"encrypted_content": "Opaque+/==", "future": {"n": None}}])
async def test_a_streamed_summary_goes_back_with_just_the_fields_it_came_with(world, fields):
    conversation = await world.create()
    summary = (
        {"type": "compaction", "content": None},
        {"type": "compaction_delta", "content": "So far"} | fields,
    )
    world.sim.script(streamed(summary, (text(""), {"type": "text_delta", "text": "Next?"})))
    await world.run(conversation, "Hi")

    assert (await (await world.another()).run(conversation, "More"))["status"] == "completed"
    content = [{"type": "compaction", "content": "So far"} | fields, text("Next?")]
    assert world.sent[-1].json["messages"] == [assistant(content), user("More")]
    assert (await world.messages(conversation))[1]["content"] == content


async def test_signed_thinking_is_never_trimmed_normalised_dropped_or_blanked(world):
    thoughts = ["", " Cafe\u0301 or caf\u00e9, \ufb01ne.\n\n"]
    conversation, content = await world.create({"tools": TOOLS}), "Look"
    for call, thought in zip("ab", thoughts, strict=True):
        world.sim.script([{"type": "thinking", "thinking": thought}, tool_use(call)])
        await world.run(conversation, content)
        content = [tool_result(call)]
    received = [each.response["content"] for each in world.sent]
    assert [(each[0]["thinking"], bool(each[0]["signature"])) for each in received] == [
        (thought, True) for thought in thoughts
    ]

    other = await world.another()
    assert (await other.run(conversation, content))["status"] == "completed"
    for messages in (world.sent[-1].json["messages"], await other.messages(conversation)):
        assert [each["content"] for each in messages[1:4:2]] == received


async def test_a_nul_is_kept_in_content_found_by_search_and_replaced_in_a_title(world):
    odd = "a\0b"
    conversation = await world.create({"tools": TOOLS}, title=odd, messages=[user(odd), ASKED[1]])
    await world.append(conversation, user([tool_result("a", odd)]))
    await packing.pack_all(world.store)

    other = await world.another()
    assert (await other.run(conversation))["status"] == "completed"
    for messages in (world.sent[-1].json["messages"], await other.messages(conversation)):
        assert messages[2]["content"] == [tool_result("a", odd)]
    (hit,) = await other.all("/v1/search", q=odd, titles=False)
    assert (
        hit["title"]
        == (await other.get(f"/v1/conversations/{conversation}"))["title"]
        == "a\ufffdb"
    )


@sqlite_only
async def test_half_a_character_is_refused_with_its_place_and_the_conversation_goes_on(world):
    conversation = await world.create({"tools": TOOLS}, messages=ASKED)
    body = json.dumps({"messages": [user([tool_result("a", "cut \ud83d")])]}).encode()
    refused = await world.post(f"/v1/conversations/{conversation}/messages", body, status=400)
    place = body.index(rb"\ud83d")
    assert f"at byte {place} is a lone surrogate" in refused["error"]["message"]
    assert len(await world.messages(conversation)) == 2
    assert (await world.run(conversation, [tool_result("a")]))["status"] == "completed"
