"""Answers against a second opinion: the text that the simulator's model really read."""

import itertools
import json
import random
from collections import Counter

from store.simulator import CLEARING_RULES
from tests.audit.scenes import part, ranges
from tests.context.view_conversations import Conversation, with_random_switches
from tests.support.world import sqlite_only

CONVERSATIONS = 8
TURNS = 9
WORDS_ASKED = 8


class Marked(Conversation):
    """Every tool result that the caller sends starts with a word of its own."""

    def __init__(self, rules, rng):
        self.numbers, self.words = itertools.count(), []
        super().__init__(rules, rng)

    def new_result(self, call):
        block = super().new_result(call)
        if isinstance(block["content"], str):
            self.words.append(f"<{next(self.numbers)}>")
            block["content"] = self.words[-1] + block["content"]
        return block


def logged(received):
    """Without its headers, so that measuring has to work out the betas."""
    return {"request": received.json, "response": received.response}


@sqlite_only
async def test_no_answer_but_an_inferred_one_is_false(world):
    tally = Counter()
    for seed, rule in zip(range(CONVERSATIONS), itertools.cycle(CLEARING_RULES)):
        rng = random.Random(f"ask {rule} {seed}")
        talk = Marked(with_random_switches(CLEARING_RULES[rule], rng), rng)
        calls = [talk.take_turn() for _ in range(TURNS)]
        world.sim.rules = talk.simulator.rules
        log = "".join(json.dumps(logged(each)) + "\n" for each in calls).encode()
        report = await world.post(f"/v1/imports?conversation=c{seed}", log)
        (conversation,) = report["conversation_ids"]
        assert report["calls"] == TURNS
        for number in range(1, TURNS):
            view = await world.post(f"/v1/calls/{part('call', conversation, number)}/measure")
            assert view["measurement"]["error"] is None
        for word in rng.sample(talk.words, min(WORDS_ASKED, len(talk.words))):
            page = await world.get(f"/v1/conversations/{conversation}/ask", phrase=word)
            for first, last, answer, basis in ranges(page, "answer", "basis"):
                for received in calls[first - 1 : last]:
                    answering = [p for p in received.passes if p.kind == "message"]
                    if any(b["type"] == "fallback" for b in received.response["content"]):
                        continue  # The simulator's log does not say which passes declined.
                    truth = any(word in each.text for each in answering or received.passes[-1:])
                    tally[answer, basis] += 1
                    if basis not in ("inferred", "none"):
                        assert (answer == "seen") == truth, (seed, word, first, answer, basis)
            one = await world.get(f"/v1/calls/{part('call', conversation, TURNS)}/ask", phrase=word)
            assert (one["answer"], one["basis"]) == ranges(page, "answer", "basis")[-1][2:]
    assert tally["seen", "derived"] > 20
    assert tally["not_in_readable_text", "derived"] > 20
    assert tally["seen", "measured"] + tally["not_in_readable_text", "measured"] > 0
