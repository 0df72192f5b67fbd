"""A layout is searched by ranges. It must agree with the request spelt out message by message."""

import random
from itertools import accumulate

import pytest

from store.audit.layout import BlockCounts, Layout
from store.context import ranges, wire
from store.context.blocks import read_facts
from store.context.history.resend import Cut
from store.context.history.window import FILLER
from store.context.requests.recipe import Recipe
from tests.support.messages import text, user

COUNT = 30


def mostly_rising(rng, size):
    numbers = sorted(rng.sample(range(1, COUNT), size))
    turn = rng.randrange(size)
    return numbers[turn:] + numbers[:turn]


@pytest.mark.parametrize("seed", range(40))
def test_a_layout_agrees_with_the_request_spelt_out(seed):
    rng, shapes = random.Random(seed), BlockCounts()
    for body in range(1, COUNT):
        shapes.add(body, read_facts(wire.encode(user([text("a")] * rng.randint(2, 4)))))
    messages, bodies = mostly_rising(rng, 20), mostly_rising(rng, 20)
    bodies[rng.randrange(20)] = bodies[0]
    literals = dict.fromkeys(rng.sample(range(20), 3), FILLER.raw.decode())
    for position in literals:
        messages[position] = bodies[position] = 0
    cuts = {n: Cut((1,), reasons=("empty_block",)) for n in rng.sample(range(20), 4) if bodies[n]}
    numbers = ranges.extend((), messages), ranges.extend((), bodies)
    layout = Layout(Recipe("", "", *numbers, cuts=cuts, literals=literals), shapes)

    sizes = [shapes.by_body.get(body, 1) - (n in cuts) for n, body in enumerate(bodies)]
    assert [layout.start(n) for n in range(21)] == list(accumulate(sizes, initial=0))
    assert [layout.message_at(n) for n in range(20)] == messages
    assert [layout.body_at(n) for n in range(20)] == bodies
    places = {message: n for n, message in enumerate(messages) if message}
    assert all(layout.position_of(number) == places.get(number) for number in range(COUNT + 1))
    wanted = sorted(rng.sample(range(1, COUNT), 8))
    carried = [(n, body) for n, body in enumerate(bodies) if body in wanted]
    assert list(layout.carrying(wanted)) == carried[::-1]
    jumps = [(n, bodies[n - 1], bodies[n]) for n in range(1, 20) if bodies[n] != bodies[n - 1] + 1]
    assert list(layout.jumps()) == jumps
