"""Random mixes of the ways in which clients rewrite history, from fixed seeds."""

import copy
import random

import pytest

from tests.support.gateway import Chat
from tests.support.messages import TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

SETTINGS = {"model": "claude-sonnet-4-6", "thinking": {"type": "adaptive"}, "tools": TOOLS}


def blocks_of(messages):
    return [block for message in messages for block in message["content"]]


def turn_starts(history):
    prompts = (n for n, each in enumerate(history) if each["role"] == "user")
    return [n for n in prompts if history[n]["content"][0]["type"] == "text"]


def cut_point(history, rng):
    """The start of a turn, such that a reply is left after it; 0 if there is none."""
    replies = [n for n, each in enumerate(history) if each["role"] == "assistant"]
    return rng.choice([n for n in turn_starts(history) if replies and n < replies[-1]] or [0])


def trim(history, rng):
    return history[cut_point(history, rng) :]


def trim_the_middle(history, rng):
    start = cut_point(history, rng)
    return history[: min([*turn_starts(history), start][1:] or [0])] + history[start:]


def summarise(history, rng):
    if not (start := cut_point(history, rng)):
        return history
    summary = text(f"Summary {rng.randrange(3)} of what went before.")
    if rng.random() < 0.5:
        return [user([summary]), *history[start:]]
    return [user([summary, *history[start]["content"]]), *history[start + 1 :]]


def blank(history, rng):
    for block in blocks_of(history[: turn_starts(history)[-1]]):
        if block["type"] == "tool_result" and rng.random() < 0.6:
            block["content"] = "[cleared]"
        if block["type"] == "tool_use" and rng.random() < 0.3:
            block["input"] = {}
    return history


def drop_thinking(history, rng):
    for message in history:
        if rng.random() < 0.7:
            message["content"] = [b for b in message["content"] if b["type"] != "thinking"]
    return history


def move_marker(history, rng):
    history[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    return history


def regroup(history, rng):
    """Send [text, A, B], [a, b] as [text, A], [a], [B], [b]."""
    found = []
    for message in history:
        results = message["content"]
        if [block["type"] for block in results] == ["tool_result"] * 2:
            *first, last = found.pop()["content"]
            found += [assistant(first), user(results[:1]), assistant([last]), user(results[1:])]
        else:
            found.append(message)
    return found


REWRITES = (blank, drop_thinking, trim, trim_the_middle, summarise, move_marker, regroup)


class Agent:
    """Keeps what was said, and sends it through its rewrites, each on most of its calls."""

    def __init__(self, world, rng, label, rewrites, **headers):
        self.chat = Chat(world, **headers, **SETTINGS)
        self.world, self.rng, self.label, self.rewrites = world, rng, label, rewrites
        self.said, self.conversations = [], set()

    async def call(self, content, reply):
        self.said.append(user(content))
        self.sent = copy.deepcopy(self.said)
        for rewrite in self.rewrites:
            if self.rng.random() < 0.8:
                self.sent = rewrite(self.sent, self.rng)
        self.world.sim.script(reply)
        response = await self.chat.send(self.sent)
        self.said.append(assistant(response.json()["content"]))
        self.conversations.add(self.chat.conversation)

    async def turn(self):
        rng, name = self.rng, f"{self.label}{len(self.said)}"
        content = [text(f"Question {name}?")]
        thought = [{"type": "thinking", "thinking": f"About {name}."}] * rng.randrange(2)
        if calls := [f"toolu_{name}_{n}" for n in range(rng.randrange(3))]:
            uses = [tool_use(each, about=name) for each in calls]
            await self.call(content, [*thought, text("Looking."), *uses])
            content, thought = [tool_result(each, f"Result {each}.") for each in calls], []
        await self.call(content, [*thought, text(rng.choice(["Noted.", f"Answer {name}."]))])


def plain(blocks):
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks]


async def assert_view_is_true(agent):
    """Each block that was said is the client's doing exactly if the request lacked it."""
    view, transcript = await agent.chat.view(), (await agent.chat.transcript())[:-1]
    sent, said = plain(blocks_of(agent.sent)), {each["id"]: each for each in transcript}
    rows = [row for row in view["blocks"] if row["message_id"] in said]
    carried = [row for row in rows if row.get("cause") != "client"]
    contents = plain(said[row["message_id"]]["content"][row["index"]] for row in carried)
    assert contents == [block for block in sent if block in plain(blocks_of(transcript))]
    listed = {row["message_id"] for row in rows}
    assert len(rows) == len(blocks_of(said[name] for name in listed))
    assert sum(each["count"] for each in view["omitted"]) == len(said) - len(listed)
    own = [row for row in view["blocks"] if row["message_id"] == agent.chat.call]
    assert len(own) == sum(block.get("text", "").startswith("Summary") for block in sent)


@sqlite_only
@pytest.mark.parametrize("seed", [11, 14, 16])
async def test_the_transcript_is_what_was_said_however_the_client_rewrites_it(world, seed):
    rng = random.Random(seed)
    for label in "abcd":
        rewrites = [each for each in REWRITES if rng.random() < 0.6]
        agent = Agent(world, rng, label, rewrites, name=label)
        for _ in range(6):
            await agent.turn()
            await assert_view_is_true(agent)
            if rng.random() < 0.2:
                world.store.cache.forget(int(agent.chat.conversation[5:], 16))
        transcript = await agent.chat.transcript()
        assert plain(blocks_of(transcript)) == blocks_of(agent.said)
        assert all(each["call_id"] for each in transcript if each["role"] == "assistant")
        assert await world.all(f"/v1/conversations/{agent.chat.conversation}/branches") == []
    assert await findings(world.store) == []


@sqlite_only
@pytest.mark.parametrize("seed", range(2))
async def test_strangers_with_one_cached_opening_never_meet(world, seed):
    rng, owners = random.Random(seed), {}
    for number, ending in enumerate(([], [tool_use("toolu_cached")])):
        starter = Agent(world, rng, "", [])
        thought = [{"type": "thinking", "thinking": "A visitor."}] * rng.randrange(2)
        await starter.call([text("Hello")], [*thought, text(f"Welcome {number}. " * 30), *ending])
        people = [
            Agent(world, rng, f"{label}{number}x", [r for r in REWRITES if rng.random() < 0.5])
            for label in "abc"
        ]
        for person in people:
            person.said = copy.deepcopy(starter.said)
            if ending:
                await person.call([tool_result("toolu_cached", person.label)], [text("Noted.")])
        for person in rng.sample(people * 3, 9):
            await person.turn()
        for person in people:
            for conversation in person.conversations:
                assert owners.setdefault(conversation, person) is person
