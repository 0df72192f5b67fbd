"""A message goes in, a worker makes the call, and any process can ask what happened."""

from decimal import Decimal

from store.simulator import Reply
from tests.support.api import parse_events
from tests.support.edits import COMPACTING, clearing, edits
from tests.support.messages import TOOLS, text_of, tool_result, tool_use, user
from tests.support.streams import streamed_text


async def test_a_run_answers_and_another_process_reads_it_all(world):
    conversation = await world.create({"system": "Be brief."}, user="u1")
    world.sim.script("Hello there.")
    run = await world.run(conversation, "Hi")
    assert (run["status"], text_of(run["messages"][0])) == ("completed", "Hello there.")

    other = await world.another(with_worker=False)
    first, second = await other.messages(conversation)
    assert (first["content"], second["parent_id"]) == ("Hi", first["id"])
    (call,) = await other.calls(conversation)
    assert (call["status"], call["simulated"]) == ("completed", True)
    assert call["request_id"] == world.sent[0].request_id
    assert await other.rebuilt(call["id"]) == world.sent[0].body
    assert (await other.get(f"/v1/calls/{call['id']}/response"))["content"] == second["content"]
    view = await other.get(f"/v1/calls/{call['id']}/view")
    assert view["messages"] == [user("Hi")]
    assert [(row["message_id"], row["state"]) for row in view["blocks"]] == [(first["id"], "seen")]
    for group_by in ("day", "user", "model", "conversation"):
        for scope in ({}, {"conversation": conversation}):
            usage = await other.get("/v1/usage", group_by=group_by, **scope)
            assert [row["cost_usd"] for row in usage["data"]] == [call["cost_usd"]]
            assert usage["total"]["usage"] == run["usage"] == call["usage"]


async def test_clearing_shows_in_the_view_and_leaves_the_transcript_intact(world):
    settings = {"tools": TOOLS, **edits(clearing(after=2, keep=1))}
    conversation = await world.create(settings)
    world.sim.script([tool_use("t0")], [tool_use("t1")], [tool_use("t2")], "Done.")
    run = await world.run(conversation, "Look three things up.")
    for number in range(3):
        assert (run["status"], run["pending_tool_use_ids"]) == ("requires_action", [f"t{number}"])
        run = await world.run(conversation, [tool_result(f"t{number}", f"fact {number} " * 50)])

    call = await world.get(f"/v1/calls/{run['call_ids'][0]}")
    assert call["applied_edits"][0]["cleared_tool_uses"] == 2
    cleared = await world.get(f"/v1/calls/{call['id']}/cleared")
    assert [row["tool_use_id"] for row in cleared["data"]] == ["t0", "t1"]
    assert "fact 0" not in str((await world.get(f"/v1/calls/{call['id']}/view"))["messages"])
    assert "fact 0" in str(await world.messages(conversation))


async def test_compaction_is_billed_and_the_next_request_starts_at_the_summary(world):
    conversation = await world.create(edits(COMPACTING))
    run = await world.run(conversation, "word " * 60_000)
    call = await world.get(f"/v1/calls/{run['call_ids'][0]}")
    assert [each["type"] for each in call["iterations"]] == ["compaction", "message"]
    assert Decimal(call["left_out_of_top_level"]["cost_usd"]) > Decimal(call["cost_usd"]) / 2
    assert (await world.get(f"/v1/calls/{call['id']}/view"))["passes"] == 2

    other = await world.another()
    later = await other.run(conversation, "And now?")
    assert world.sent[-1].json["messages"][0]["content"][0]["type"] == "compaction"
    (omitted,) = (await world.get(f"/v1/calls/{later['call_ids'][0]}/view"))["omitted"]
    assert (omitted["count"], omitted["reason"]) == (1, "compacted")
    assert omitted["summary_id"] == run["messages"][0]["id"]
    assert len(await world.messages(conversation)) == 4


async def test_a_separate_worker_streams_through_an_api_without_one(new_world):
    world = await new_world(with_worker=False)
    await world.serve()
    conversation = await world.create()
    world.sim.script(Reply("One two three four five six.", delay=0.01))
    body = {"messages": [user("Count.")], "stream": True}
    response = await world.request("POST", f"/v1/conversations/{conversation}/runs", body)
    events = parse_events(response.text)
    assert streamed_text(events) == "One two three four five six."
    assert events[-1][2]["run"]["status"] == "completed"


async def test_without_an_upstream_key_a_run_fails_and_says_what_to_set(new_world):
    world = await new_world(upstream_api_key=None)
    conversation = await world.create()
    run = await world.run(conversation, "Hi")
    assert run["status"] == "failed"
    assert "ONRECORD_UPSTREAM_API_KEY" in run["error"]["message"]
    assert (len(await world.messages(conversation)), world.sent) == (1, [])
