"""No sequence of operations leaves a conversation that the API refuses.

A seeded random walk over the operations, through two services that take turns, with a model that
does everything it can to be awkward. The simulator is the judge of every request and every view.
"""

import itertools
import os
import random

import pytest

from store.simulator import CLEARING_RULES, Fault, Reply, Simulator
from tests.support.edits import COMPACTING
from tests.support.messages import SETTINGS, TOOLS, assistant, text, tool_result, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

SEEDS = range(int(os.environ.get("WALKS", "4")))
STEPS = 150
THINKING = {"type": "thinking", "thinking": ""}
MODELS = ("claude-sonnet-5-5", "claude-opus-5-5", "claude-fable-5-2", "claude-opus-4-8")
EDITS = [
    {"type": "clear_tool_uses_20250919", "trigger": {"type": "tool_uses", "value": 2}},
    {"type": "clear_thinking_20251015", "keep": {"type": "thinking_turns", "value": 1}},
    COMPACTING,
]


class Walk:
    def __init__(self, rng, apis):
        self.rng, self.apis = rng, apis
        self.numbers = itertools.count()
        self.heads = ["root"]

    @property
    def api(self):
        return self.rng.choice(self.apis)

    def reply(self, seen):
        rng = self.rng
        call = {"type": "tool_use", "name": "lookup", "input": {}}
        search = {"type": "server_tool_use", "name": "web_search", "input": {}}
        words = text(f"Reply {next(self.numbers)}")
        awkward = [
            Reply([THINKING, words, call]),
            Reply([call, dict(call)]),
            Reply([], "end_turn"),
            Reply([text(" ")], "end_turn"),
            Reply([THINKING, call], "max_tokens"),
            Reply([call, dict(call)], "max_tokens"),
            Reply([THINKING], "max_tokens"),
            Reply([THINKING, words, call], "refusal"),
            Reply([words, search], "pause_turn"),
            Reply([search, call]),
            Reply([words], "a_future_reason"),
            Reply([words], summary=None),
            Fault("401"),
            Fault("cut"),
        ]
        return rng.choice(awkward) if rng.random() < 0.6 else Reply([THINKING, words])

    def settings(self):
        rng = self.rng
        edits = [edit for edit in rng.sample(EDITS, 3) if rng.random() < 0.6]
        return SETTINGS | {
            "model": rng.choice(MODELS),
            "system": rng.choice(["Be brief.", "Be kind."]),
            "tools": TOOLS,
            "thinking": {"type": "adaptive"},
            "context_management": {"edits": edits},
        }

    def options(self):
        rng = self.rng
        return {
            "keep_last_turns": rng.choice([0, 1, 3]),
            "note_after_summary": rng.choice([None, "NB"]),
        }

    async def input(self):
        rng = self.rng
        context = await self.api.get(f"{self.path}/context")
        self.heads.append(context["head"] or "root")
        size = rng.choice([1, 20, 20, 20, 16_000, 45_000])
        words = f"Message {next(self.numbers)} " + "word " * size
        marker = {"cache_control": {"type": "ephemeral"}} if rng.random() < 0.2 else {}
        pending = [call["id"] for call in context["pending_tool_uses"]]
        if pending and rng.random() < 0.8:
            answered = rng.sample(pending, rng.randint(1, len(pending)))
            return [user([tool_result(call, words) for call in answered])]
        rule = {"role": "system", "content": f"Rule {next(self.numbers)}"}
        return rng.choice(
            [
                *[[user([text(words) | marker])]] * 5,
                [user(words), rule],
                [user(words), rule | {"clear_at": "next_user_message"}],
                [user(words), assistant("Noted."), user("Go on")],
                [rule],
                [user([tool_result("nobody")])],
                [],
            ]
        )

    async def step(self):
        rng, messages = self.rng, await self.input()
        body = {"messages": messages, "close_tool_calls": rng.random() < 0.5}
        operations = {
            ("POST", "/runs"): (12, body),
            ("POST", "/runs?"): (1, body | {"parent_id": rng.choice(self.heads[-12:])}),
            ("POST", "/messages"): (3, body),
            ("POST", "/compact"): (1, {}),
            ("POST", "/repair"): (0.5, {}),
            ("PATCH", ""): (1, {"settings": self.settings(), "options": self.options()}),
            ("PATCH", "?"): (1, {"head": rng.choice(self.heads)}),
        }
        ((method, path),) = rng.choices(list(operations), [w for w, _ in operations.values()])
        answer = await self.api.request(method, self.path + path, operations[method, path][1])
        assert answer.status_code in (200, 400, 409), answer.text
        assert "needs_repair" not in answer.text

    async def start(self):
        conversation = await self.api.create(self.settings(), options=self.options())
        self.path, self.heads = f"/v1/conversations/{conversation}", ["root"]
        return conversation


async def assert_views_are_true(world, conversation):
    received, checked = {each.request_id: each for each in world.sent}, 0
    for call in await world.calls(conversation):
        passes = received[call["request_id"]].passes if call["status"] == "completed" else []
        for number, truth in enumerate(each.states for each in passes):
            view = await world.get(f"/v1/calls/{call['id']}/view", **{"pass": number})
            for row, place in zip(view["blocks"], sorted(truth), strict=False):
                if row["basis"] in ("reported", "derived"):
                    assert (row["state"] == "seen") == (truth[place] == "seen"), (call["id"], row)
                    checked += 1
    assert checked


@sqlite_only
@pytest.mark.parametrize("seed", SEEDS)
async def test_no_sequence_of_operations_leaves_a_conversation_that_is_refused(new_world, seed):
    rules = list(CLEARING_RULES.values())
    world = await new_world(Simulator(rules[seed % len(rules)], seed=seed), max_attempts=2)
    walk = Walk(random.Random(seed), [world, await world.another()])
    for _ in range(3):
        world.sim.responder = walk.reply
        conversation = await walk.start()
        for _ in range(STEPS // 3):
            await walk.step()
            assert [each.error for each in world.sent if each.status == 400] == []
        world.sim.responder = None
        last = await world.run(conversation, "Still there?", close_tool_calls=True)
        assert last["status"] == "completed", last["error"]
        await assert_views_are_true(world, conversation)
        await world.assert_requests_rebuild(conversation)
    assert len(world.sent) > STEPS // 3
    assert await findings(world.store) == []
