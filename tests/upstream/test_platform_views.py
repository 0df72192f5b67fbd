"""The stored view against what the simulator's model saw, through the gateway on each platform."""

import asyncio
import random
from collections import Counter

from store.simulator import CLEARING_RULES
from tests.context.view_conversations import Conversation, with_random_switches
from tests.support.platforms import each_platform, world_on
from tests.support.world import sqlite_only

CONVERSATIONS = 3
TURNS = 7


def id_on(platform, model):
    forms = {
        "bedrock": "eu.anthropic.{}-v1:0",
        "bedrock-messages": "anthropic.{}",
        "vertex": "{}@default",
    }
    return forms.get(platform, "{}").format(model)


class ThroughTheGateway:
    """Takes the simulator's place in a conversation, which goes on in a thread of its own."""

    def __init__(self, world, platform, rng):
        self.world, self.platform, self.rng = world, platform, rng
        self.script, self.loop = world.sim.script, asyncio.get_running_loop()

    def answer(self, request, betas):
        body = request | {"model": id_on(self.platform, request["model"])}
        body["stream"] = self.rng.random() < 0.7
        betas = [beta for beta in betas if not beta.startswith(("server-side", "mcp-"))]
        sending = self.world.request(
            "POST", "/v1/messages", body, headers={"anthropic-beta": ",".join(betas)}
        )
        response = asyncio.run_coroutine_threadsafe(sending, self.loop).result()
        assert response.status_code == 200, response.text
        self.call = response.headers["onrecord-call-id"]
        return self.world.sent[-1]


@sqlite_only
@each_platform
async def test_no_certain_claim_is_false(new_world, platform):
    world, tally = await world_on(new_world, platform), Counter()
    for seed in range(CONVERSATIONS):
        rng = random.Random(f"{platform} {seed}")
        world.sim.rules = with_random_switches(rng.choice(list(CLEARING_RULES.values())), rng)
        talk = Conversation(world.sim.rules, rng)
        gateway = talk.simulator = ThroughTheGateway(world, platform, rng)
        for turn in range(TURNS):
            received = await asyncio.to_thread(talk.take_turn)
            view = await world.get(f"/v1/calls/{gateway.call}/view", **{"pass": 0})
            assert view["passes"] == len(received.passes)
            truths = received.passes[0].states.values()
            sent = [row for row in view["blocks"] if row.get("cause") != "client"]
            for row, truth in zip(sent, truths, strict=True):
                if row["basis"] in ("reported", "derived"):
                    is_both = (row["state"], truth) == ("compacted", "hidden")
                    assert row["state"] == truth or is_both, (seed, turn, row)
                    tally[truth] += 1
    assert tally["seen"] > 50
    assert tally.total() - tally["seen"] > 5
