"""The worker owns retries. Each attempt is a call, and the transcript gets one whole reply."""

from datetime import datetime

import pytest

from store.simulator import Fault
from tests.support.messages import text_of
from tests.support.verified import findings
from tests.support.world import sqlite_only


async def test_each_fault_that_can_pass_is_retried_and_leaves_one_reply(new_world):
    world = await new_world(stall_seconds=1)
    statuses = {"disconnect": "unknown"}
    for kind in ("429", "500", "529", "error_event", "cut", "stall", "disconnect"):
        conversation = await world.create()
        world.sim.script(Fault(kind, retry_after=0, reply="A fragment only."), "Whole.")
        run = await world.run(conversation, "Hi")
        assert run["status"] == "completed", kind
        assert await world.said(conversation) == ["Hi", "Whole."]
        failed, answered = await world.calls(conversation)
        assert (failed["status"], answered["status"]) == (statuses.get(kind, "failed"), "completed")
        assert failed["applied_edits"] is None
        assert failed["lower_bound"] == run["lower_bound"] == (not kind.isdigit())
        view = await world.get(f"/v1/calls/{failed['id']}/view")
        if kind.isdigit():
            assert view["passes"] == 0
        elif kind == "disconnect":
            assert {row["state"] for row in view["blocks"]} == {"unknown"}
        else:
            fragment = text_of(await world.get(f"/v1/calls/{failed['id']}/response"))
            assert fragment
            assert "A fragment only.".startswith(fragment)
    assert await findings(world.store) == []
    await world.erase(conversation)
    assert await findings(world.store) == []


@sqlite_only
async def test_retry_after_is_waited_out(world):
    conversation = await world.create()
    world.sim.script(Fault("429", retry_after=1))
    await world.run(conversation, "Hi")
    first, second = await world.calls(conversation)
    waited = datetime.fromisoformat(second["started_at"]) - datetime.fromisoformat(
        first["ended_at"]
    )
    assert waited.total_seconds() >= 1


@sqlite_only
@pytest.mark.parametrize(
    ("faults", "attempts"),
    [
        ([Fault("400")], 1),
        ([Fault("401")], 1),
        ([Fault("429", error_code="enforced_spend_limit_reached")], 1),
        ([Fault("529")] * 3, 3),
    ],
)
async def test_a_run_that_failed_can_be_retried_or_followed(new_world, faults, attempts):
    world = await new_world(max_attempts=3)
    for retry in ([], ["Something else"]):
        conversation = await world.create()
        world.sim.script(*faults)
        run = await world.run(conversation, "Hi")
        assert (run["status"], len(run["call_ids"]), run["messages"]) == ("failed", attempts, [])
        assert (await world.run(conversation, *retry))["status"] == "completed"
        assert len(await world.messages(conversation)) == 2 + len(retry)


@sqlite_only
async def test_an_upstream_that_cannot_be_reached_costs_nothing(new_world, closed_port):
    world = await new_world(upstream_url=f"http://127.0.0.1:{closed_port}", max_attempts=2)
    run = await world.run(await world.create(), "Hi")
    assert (run["status"], len(run["call_ids"])) == ("failed", 2)
    assert (run["cost_usd"], run["lower_bound"]) == ("0", False)
    assert "ClientConnectorError" in run["error"]["message"]
