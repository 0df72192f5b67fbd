"""A caller who waits is woken by the change that it waits for, and needs no poll."""

import asyncio

import pytest

from store.runs import run_reports
from tests.support.api import eventually
from tests.support.messages import TOOLS, text, tool_use
from tests.support.streams import held


@pytest.fixture
async def caller(world, backend, monkeypatch):
    """With Redis, it asks a process that has no worker."""
    monkeypatch.setattr(run_reports, "POLL_SECONDS", 3600)
    return await world.another(with_worker=False) if backend == "postgres" else world


async def test_each_of_several_turns_is_answered_with_its_own_reply(world, caller):
    conversation = await caller.create()
    world.sim.script("One.", "Two.", "Three.")
    for expected in ("One.", "Two.", "Three."):
        run = await caller.run(conversation, "Next.")
        assert run["messages"][-1]["content"][-1] == text(expected)


async def test_a_waiting_run_is_answered_once_tool_calls_hold_it_back(world, caller):
    conversation = await caller.create({"tools": TOOLS})

    async def is_queued():
        return len(await world.all(f"/v1/conversations/{conversation}/runs")) == 2

    with held(world, [text("Let me see."), tool_use("t1")]):
        await caller.run(conversation, "Look it up.", background=True)
        waiting = asyncio.create_task(caller.run(conversation, "And then this."))
        await eventually(is_queued)
    assert (await waiting)["status"] == "queued"


async def test_a_waiting_run_is_answered_when_its_conversation_is_erased(world, caller):
    conversation = await caller.create()
    with held(world):
        waiting = asyncio.create_task(caller.run(conversation, "Tell a story.", status=410))
        await eventually(lambda: world.sent)
        await world.erase(conversation)
        assert "erased" in (await waiting)["error"]["message"]
