"""A history whose own calls were accepted can go on natively, without one refused request."""

import os
import random

import pytest

from store.simulator import Reply, Simulator
from tests.support.edits import COMPACTING
from tests.support.gateway import Chat
from tests.support.messages import TOOLS, assistant, text, tool_result, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

pytestmark = sqlite_only

SHORT = {"cache_control": {"type": "ephemeral"}}
LONG = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
THINKING = {"type": "thinking", "thinking": ""}
CALL = {"type": "tool_use", "name": "lookup", "input": {}}
SEARCH = {"type": "server_tool_use", "name": "web_search", "input": {}}
DOCUMENT = {"type": "document", "source": {"type": "text", "data": "Terms"}}
CITED = text("As it says") | {"citations": [{"type": "char_location", "cited_text": "Terms"}]}
MODELS = ["claude-sonnet-5-5", "claude-opus-4-8", "claude-sonnet-4-6", "claude-sonnet-4-5"]
BETAS = [
    "compact-2026-01-12",
    "compact-2026-09-04",
    "thinking-binding-controls-2026-08-01",
]


def marked(history, markers):
    """The history with these markers, in order, on the ends of its last user messages."""
    places = [place for place, each in enumerate(history) if each["role"] == "user"]
    history = list(history)
    for place, marker in zip(places[::-1], markers[::-1], strict=False):
        *earlier, last = history[place]["content"]
        history[place] = user([*earlier, last | marker])
    return history


def without_thinking(history):
    return [
        each | {"content": [block for block in each["content"] if block["type"] != "thinking"]}
        for each in history
    ]


class Application:
    """Chooses its model, prompt, cache markers and habits afresh for each request."""

    def __init__(self, world, seed):
        self.world, self.rng = world, random.Random(seed)
        self.client = Chat(world, name=f"seed {seed}", betas=",".join(BETAS))
        self.version = self.rng.choice(["2023-06-01", "2026-10-21"])
        self.client.headers["anthropic-version"] = self.version
        self.history, self.turns = [], 0

    def reply(self, _):
        words = text(f"Reply {self.rng.random()}")
        usual = [[words], [THINKING, words], [THINKING, CALL], [CALL, dict(CALL)]]
        awkward = [
            Reply([THINKING, words, SEARCH], "pause_turn"),
            Reply([THINKING, words, CALL], "max_tokens"),
            Reply([THINKING, words], "refusal"),
        ]
        return self.rng.choice([*map(Reply, usual * 2), *awkward])

    def input(self):
        last = self.history[-1]["content"] if self.history else []
        if calls := [block["id"] for block in last if block["type"] == "tool_use"]:
            return [user([tool_result(call) for call in calls])]
        asked = user([text(f"Question {self.rng.random()}")])
        rule = {"role": "system", "content": [text("No refunds.")]}
        older = [[user([CITED])], [asked, assistant([DOCUMENT]), asked]]
        others = [[asked, asked], [asked, rule], [asked, assistant([text("Well,")])], []]
        long = user([text("word " * 45_000)])
        return self.rng.choice(
            [[asked], [asked], [long], *others, *older * (self.version == "2023-06-01")]
        )

    def settings(self, markers):
        rng = self.rng
        binding = {"prefix_mismatch_behavior": "drop_block"}
        extras = [
            {"thinking": {"type": "adaptive", "block_binding": binding}},
            {"context_management": {"edits": [COMPACTING]}},
            {"compaction": {"type": "summarize"}},
            {"temperature": 0},
        ]
        return {
            "model": rng.choice(MODELS),
            "max_tokens": rng.choice([0, 1024, 1024, 2048]),
            "tools": [TOOLS[0] | markers[0]],
            "system": [text(rng.choice(["Be brief.", "Be brief.", "Be kind."])) | markers[1]],
            **markers[4],
            **{name: value for e in extras if rng.random() < 0.3 for name, value in e.items()},
        }

    async def turn(self):
        """Make a request, if it is one that the API accepts."""
        rng = self.rng
        # For the tools, the system prompt, two messages and the request: long ones come first.
        long = rng.randint(0, 5)
        markers = [(LONG if n < long else SHORT) if rng.random() < 0.45 else {} for n in range(5)]
        settings = self.settings(markers)
        history = rng.choice([list, list, list, without_thinking])(self.history) + self.input()
        sent = marked(history, markers[2:4])
        trial = Simulator().answer(settings | {"messages": sent}, BETAS, version=self.version)
        if trial.status != 200 or not (self.turns or "compaction" not in settings):
            return
        reply = assistant((await self.client.send(sent, **settings)).json()["content"])
        if settings["max_tokens"]:  # Otherwise it only warmed the cache.
            self.turns += 1
            is_summary = "compaction" in settings and reply["content"]
            self.history = [reply] if is_summary else [*history, reply]


@pytest.mark.parametrize("seed", range(int(os.environ.get("WALKS", "2"))))
async def test_accepted_gateway_traffic_goes_on_natively(world, seed):
    for number in range(6):
        application = Application(world, f"{seed}.{number}")
        world.sim.responder = application.reply
        while application.turns <= number % 6:
            await application.turn()
        conversation, start = application.client.conversation, len(world.sent)
        for _ in range(3):
            marker = application.rng.choice([{}, SHORT, LONG])
            run = await world.run(conversation, [text("Next") | marker], close_tool_calls=True)
            assert run["error"] is None, (number, run["error"])
        assert [each.error for each in world.sent[start:] if each.error] == [], number
        await world.assert_requests_rebuild(conversation)
    assert await findings(world.store) == []


async def test_a_gateway_request_keeps_its_markers_and_the_conversation_is_still_cached(world):
    client = Chat(world, shape=lambda history: marked(history, [SHORT]))
    for words in ("One", "Two"):
        conversation = await client.say([text(words)], system=[text("Be brief.") | LONG])
    run = await world.run(conversation, "Three")
    sent = world.sent[-1].json
    assert "cache_control" not in str(sent["messages"])
    assert (sent["cache_control"], sent["system"]) == (
        SHORT["cache_control"],
        [text("Be brief.") | LONG],
    )
    assert {"earlier_cache_marker", "cache_conversation"} <= await world.adjustments(run)


@pytest.mark.parametrize(
    ("settings", "given", "kept"),
    [
        ({}, [SHORT, LONG], [{}, LONG]),
        ({}, [LONG, SHORT], [LONG, SHORT]),
        (LONG, [SHORT, {}], [{}, {}]),
        (SHORT, [LONG, LONG], [LONG, {}]),
        ({"system": [text("Be brief.") | SHORT]}, [LONG, SHORT], [{}, SHORT]),
    ],
)
async def test_only_the_markers_that_clash_are_left_out(world, settings, given, kept):
    conversation = await world.create(settings)
    for marker in given:
        assert (await world.run(conversation, [text("Hi") | marker]))["status"] == "completed"
    assert world.sent[-1].json["messages"][::2] == [user([text("Hi") | each]) for each in kept]


async def test_a_system_message_that_the_client_let_go_does_not_come_back(world):
    client = Chat(world, name="one", betas=",".join(BETAS))
    history = [user("Hi"), {"role": "system", "content": "No refunds."}, assistant("Hello")]
    summary = await client.send(history, compaction={"type": "summarize"})
    client.history = [assistant(summary.json()["content"])]
    run = await world.run(await client.say("And now?"), "Next")
    assert (run["status"], len(run["call_ids"])) == ("completed", 1)
    assert b"No refunds" not in world.sent[-1].body


async def test_a_cut_call_that_the_client_answered_is_sent_on(world):
    client = Chat(world, tools=TOOLS)
    await client.say("Look", Reply([text("Looking"), CALL], "max_tokens"))
    conversation = await client.say([tool_result(client.history[-1]["content"][-1]["id"])])
    assert (await world.run(conversation, "Next"))["status"] == "completed"
    assert world.sent[-1].json["messages"][:-1] == client.history
