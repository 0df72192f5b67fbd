"""Measurements of random calls, against what the simulator's model really saw.

`python -m tests.questions.trials 500` prints the outcomes for that many conversations a rule.
"""

import random
import sys
from collections import Counter

from store.audit.measurement import experiment
from store.audit.measurement.experiment import Inconclusive
from store.audit.measurement.group_testing import Sizes
from store.audit.measurement.measuring import MAX_PROBES
from store.context import wire
from store.simulator import CLEARING_RULES
from store.upstream.counting import counting_body
from tests.context.test_view_soundness import claims
from tests.context.view_cases import Viewed
from tests.context.view_conversations import Conversation, with_random_switches

TURNS = 12
# No count can repeat what a summariser or a declining model read.
NOT_ATTEMPTED = ("nothing_to_measure", "other_pass")


def counter(simulator, betas):
    def count(variant):
        body = wire.decode(counting_body(variant.settings, variant.raws), dict)
        received = simulator.count_tokens(body, betas)
        if received.status != 200:
            raise Inconclusive(f"upstream_error: {received.error}")
        after = received.response["input_tokens"]
        return Sizes(received.response["context_management"]["original_input_tokens"], after)

    return count


def measure(viewed, response, count):
    """(reason, number of probes). A conclusive measurement replaces `viewed.view`."""
    steps = experiment.run(viewed.view, viewed.settings, viewed.messages, response)
    probes = 0
    try:
        variant = next(steps)
        while probes < MAX_PROBES:
            probes += 1
            variant = steps.send(count(variant))
    except Inconclusive as outcome:
        return outcome.reason, probes
    except StopIteration as done:
        viewed.view = done.value.view
        return "confirmed", probes
    return "too_many_probes", probes


def trial(rule, seeds, uncountable=()):
    tally = Counter()
    for seed in seeds:
        rng = random.Random(f"measure {rule} {seed}")
        rules = with_random_switches(CLEARING_RULES[rule], rng)
        conversation = Conversation(rules, rng, uncountable)
        for _ in range(TURNS):
            received = conversation.take_turn()
            viewed = Viewed(received.json, received.response, "complete", received.betas)
            guessed = list(claims(received, viewed))
            count = counter(conversation.simulator, received.betas)
            reason, probes = measure(viewed, received.response, count)
            tally[reason] += 1
            tally["attempted"] += reason not in NOT_ATTEMPTED
            tally["probes"] += probes
            if reason == "confirmed":
                pairs = zip(guessed, claims(received, viewed), strict=True)
                measured = [(old[1], new[1], new[3]) for old, new in pairs if new[2] == "measured"]
                tally["blocks measured"] += len(measured)
                tally["wrong"] += any(state != truth for _, state, truth in measured)
                tally["corrected"] += any(guess != state for guess, state, _ in measured)
    return tally


if __name__ == "__main__":
    for name in CLEARING_RULES:
        sys.stdout.write(f"{name}: {dict(sorted(trial(name, range(int(sys.argv[1]))).items()))}\n")
