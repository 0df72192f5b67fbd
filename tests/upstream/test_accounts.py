"""What one process learns about the upstream account holds in the others."""

from store.simulator import Simulator
from tests.support.edits import BINDING
from tests.support.messages import assistant, user
from tests.support.world import sqlite_only


async def test_every_process_knows_of_a_refused_binding_header(new_world, quick_changes):
    world = await new_world(Simulator(refused_betas=[BINDING]))
    conversation = await world.create()
    await world.run(conversation, "Hi")
    other, path = await world.another(), f"/v1/conversations/{conversation}"
    context = await other.get(f"{path}/context")
    preview = await other.post(f"{path}/preview", {"messages": [user("Again")]})
    assert len((await other.run(conversation, "Again"))["call_ids"]) == 1
    assert context["betas"] == preview["betas"] == world.sent[-1].betas
    assert (preview["request_sha256"], preview["warnings"]) == (world.sent[-1].sha256, [])

    await other.patch("/v1/tenant", {"upstream_key": "another-dummy"})
    assert BINDING in (await other.get(f"{path}/context"))["betas"]


@sqlite_only
async def test_a_process_that_has_run_nothing_still_offers_a_summary_as_the_repair(new_world):
    world = await new_world(Simulator(context_tokens=100_000))
    messages = [user("word " * 8_000), assistant("Yes")] * 12
    conversation = await world.create({"model": "claude-sonnet-5-6"}, messages=messages)
    assert "too long" in (await world.run(conversation, "Next"))["error"]["message"]
    path = f"/v1/conversations/{conversation}/repair"
    reader, mender = [await world.another(with_worker=False) for _ in range(2)]
    assert (await reader.get(path))["problem"]["repair"]["type"] == "compact"
    assert (await mender.post(path, {}))["run"]["status"] == "completed"
