"""Whatever a client does, every answering pass has each pin of its branch in view.

The walk of tests/runs, with pins, removals and forks among its steps. The simulator's own log is
the judge, and what a summary says does not count. Between steps come replays, which the API must
take, and which must leave the next request as it was.
"""

import os
import random

import pytest

from store.context.blocks import content_blocks
from store.simulator import CLEARING_RULES, Reply, Simulator
from tests.runs.test_any_sequence import THINKING, Walk
from tests.support.api import code_of
from tests.support.messages import TOOLS, text, tool_result, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

SEEDS = range(int(os.environ.get("WALKS", "4")))
STEPS = 70
PROFILE = TOOLS[0] | {"name": "profile"}


class PinningWalk(Walk):
    def __init__(self, rng, apis, world):
        super().__init__(rng, apis)
        self.world = world
        self.texts = {}  # Pin id -> its words.
        self.blocks = {}  # Pin id -> its words. It holds wherever the transcript has them.
        self.profiles = []  # The words of each result of the pinned tool.
        self.pins_tools = rng.random() < 0.75
        self.checked = self.carried = self.restored = 0
        self.replaying = random.Random(str(rng.getstate()))  # Replays do not divert the walk.

    def reply(self, seen):
        if self.rng.random() < 0.25:
            return Reply([THINKING, {"type": "tool_use", "name": "profile", "input": {}}])
        return super().reply(seen)

    def settings(self):
        settings = super().settings() | {"tools": [*TOOLS, PROFILE]}
        for place, edit in enumerate(edits := settings["context_management"]["edits"]):
            if edit["type"].startswith("clear_tool_uses"):
                keep = {"type": "tool_uses", "value": self.rng.choice([0, 1, 3])}
                edits[place] = edit | {"keep": keep, "clear_tool_inputs": self.rng.random() < 0.5}
        return settings

    def options(self):
        return super().options() | ({"pin_tools": ["profile"]} if self.pins_tools else {})

    def fact(self):
        return f"<fact {next(self.numbers)}>"

    async def input(self):
        pending = (await self.api.get(f"{self.path}/context"))["pending_tool_uses"]
        if pending and (pending[0]["name"] == "profile" or self.rng.random() < 0.3):
            facts = [self.fact() for _ in pending]
            self.profiles += (
                facts[:1] if pending[0]["name"] == "profile" and self.pins_tools else []
            )
            answers = zip(pending, facts, strict=True)
            return [user([tool_result(call["id"], fact + " so" * 60) for call, fact in answers])]
        if not pending and self.rng.random() < 0.2:
            return [user([text("By the way,"), text(self.fact())])]
        return await super().input()

    async def pin_a_block(self):
        places = [
            (message["id"], index, words[: words.index(">") + 1])
            for message in await self.api.messages(self.conversation)
            if message["origin"] != "pin" and isinstance(message["content"], list)
            for index, block in enumerate(message["content"])
            if str(words := block.get("text") or block.get("content")).startswith("<fact")
        ]
        if places:
            message, index, fact = self.rng.choice(places)
            pin = await self.api.post(f"{self.path}/pins", {"message_id": message, "index": index})
            self.blocks[pin["id"]] = fact

    async def fork(self):
        before = await self.api.all(f"{self.path}/pins")
        self.conversation = (await self.api.post(f"{self.path}/fork", {}))["id"]
        self.path, self.heads = f"/v1/conversations/{self.conversation}", ["root"]
        said = str(await self.api.messages(self.conversation))
        # They are still owed, though under ids that the walk no longer removes.
        self.inherited += [*self.texts.values()]
        self.inherited_blocks += [fact for fact in self.blocks.values() if fact in said]
        self.texts, self.blocks = {}, {}
        assert len(await self.api.all(f"{self.path}/pins")) <= len(before)

    async def step(self):
        chance, start = self.rng.random(), len(self.world.sent)
        if chance < 0.06:
            fact = self.fact()
            self.texts[(await self.api.post(f"{self.path}/pins", {"text": fact}))["id"]] = fact
        elif chance < 0.18:
            await self.pin_a_block()
        elif chance < 0.2 and (pins := [*self.texts, *self.blocks]):
            await self.api.delete(f"/v1/pins/{(pin := self.rng.choice(pins))}")
            fact = self.texts.pop(pin, None) or self.blocks.pop(pin)
            self.inherited_blocks = [each for each in self.inherited_blocks if each != fact]
        elif chance < 0.23:
            await self.fork()
        else:
            await super().step()
        await self.check(self.world.sent[start:])
        if self.replaying.random() < 0.12:
            await self.replay()

    async def next_request(self):
        body = {"messages": [user("And then?")]}
        return await self.world.post(f"{self.path}/preview", body)

    async def replay(self):
        """Replay a recent call, with all that it had lost or with some of that."""
        world, rng = self.world, self.replaying
        calls = [each for each in await world.calls(self.conversation) if each["message_id"]]
        if not calls:
            return
        path = f"/v1/calls/{rng.choice(calls[-4:])['id']}/replay"
        planned = await world.request("POST", path, {"restore": "all", "dry_run": True})
        if planned.status_code != 200:
            assert code_of(planned.json()) == "not_replayable"
            return
        lost = [
            {name: each[name] for name in ("message_id", "index")}
            for each in planned.json()["original"]["blocks"]
        ]
        some = rng.sample(lost, min(len(lost), rng.choice([0, 1, 3])))
        before, world.sim.responder = await self.next_request(), None
        report = await world.post(path, {"restore": some or "all", "samples": 1})
        world.sim.responder = self.reply
        assert await self.next_request() == before
        (as_was,), (restored,) = report["as_was"], report["restored"]
        assert (as_was["error"], restored["error"]) == (None, None)
        passes = {each.request_id: each.passes for each in world.sent}
        (again,), (whole,) = (passes[each["request_id"]] for each in (as_was, restored))
        if len(first := passes[report["original"]["request_id"]]) == 1:
            assert again.text == first[0].text
        said = {
            each["id"]: each
            for each in await world.messages(
                self.conversation, head=report["original"]["parent_id"]
            )
        }
        shown = "\n".join(each.text for each in whole.shown if each not in whole.removed)
        for each in restored["blocks"]:
            block = content_blocks(said[each["message_id"]])[each["index"]]
            if said[each["message_id"]]["role"] != "system":
                assert str(block.get("text") or block.get("content") or "")[:40] in shown, each
        self.restored += len(restored["blocks"])

    async def check(self, received):
        assert [each.error for each in received if each.status == 400] == []
        calls = {call["request_id"]: call for call in await self.api.calls(self.conversation)}
        for request in received:
            if not (passes := [each for each in request.passes if each.kind == "message"]):
                continue
            branch = await self.api.messages(
                self.conversation, head=calls[request.request_id]["parent_id"]
            )
            said = str([each["content"] for each in branch if each["origin"] != "pin"])
            blocks = [*self.blocks.values(), *self.inherited_blocks, *self.profiles]
            owed = [*self.texts.values(), *self.inherited, *(f for f in blocks if f in said)]
            for seen in passes:
                shown = [b for b in seen.shown if b not in seen.removed and b.type != "compaction"]
                for fact in owed:
                    holders = {block.type for block in shown if fact in block.text}
                    assert holders, (fact, request.request_id)
                    assert fact not in self.profiles or holders == {"tool_result"}
                    self.checked += 1
            self.carried += any(each["origin"] == "pin" for each in branch)

    async def start(self):
        self.inherited, self.inherited_blocks = [], []
        self.conversation = await super().start()


@sqlite_only
@pytest.mark.parametrize("seed", SEEDS)
async def test_every_answering_pass_has_every_pin(new_world, seed):
    rules = list(CLEARING_RULES.values())
    world = await new_world(Simulator(rules[seed % len(rules)], seed=seed), max_attempts=2)
    walk = PinningWalk(random.Random(seed), [world, await world.another()], world)
    world.sim.responder = walk.reply
    await walk.start()
    for _ in range(STEPS):
        await walk.step()
    world.sim.responder, start = None, len(world.sent)
    last = await world.run(walk.conversation, "Still there?", close_tool_calls=True)
    assert last["status"] == "completed", last["error"]
    await walk.check(world.sent[start:])
    assert walk.checked
    assert walk.carried
    assert walk.restored
    # OnRecord's own views agree, on a certain basis.
    assert not any(each["has_lost_pins"] for each in await world.all("/v1/conversations"))
    await world.assert_requests_rebuild(walk.conversation)
    assert await findings(world.store) == []
