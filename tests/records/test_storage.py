"""Space follows the transcript, however much of it each request repeats."""

import json
import random
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest
from sqlmodel import SQLModel

from store.search import packing
from store.simulator import Replay, Simulator
from tests.support.messages import SETTINGS, assistant, text, user, with_moving_marker
from tests.support.verified import findings
from tests.support.world import sqlite_only

TURNS = 90
SHAPES = {
    "moving marker": with_moving_marker,
    "sliding window and marker": lambda history: with_moving_marker(history[-21:]),
}


def prose(generator):
    """About 2 KB of varied words."""
    return " ".join(f"{generator.randrange(500):x}word" for _ in range(256))


async def stored_bytes(world):
    """The size of all rows. The file itself grows in leaps, which would hide the trend."""
    await packing.pack_all(world.store)
    with closing(sqlite3.connect(world.config.data_dir / "onrecord.db")) as database:
        rows = [
            row
            for table in SQLModel.metadata.tables
            for row in database.execute(f'SELECT * FROM "{table}"')
        ]
    return sum(len(value) if isinstance(value, str | bytes) else 8 for row in rows for value in row)


def script_reply(world, generator):
    words = prose(generator)
    message = {"content": [text(words)], "stop_reason": "end_turn", "usage": {"input_tokens": 1}}
    answer = json.dumps(message, separators=(",", ":"))
    world.sim.script(Replay(200, {"content-type": "application/json"}, answer))
    return words


async def assert_grows_with_the_transcript(world, turn):
    """`turn` makes one call, and gives the number of bytes that were said in it."""
    sizes = []
    for _ in range(3):
        said = sum([await turn() for _ in range(TURNS // 3)])
        sizes.append(await stored_bytes(world))
    earlier, later = sizes[1] - sizes[0], sizes[2] - sizes[1]
    assert later < 1.3 * earlier  # Were it quadratic, this would be 1.67.
    assert later < said
    (conversation,) = await world.all("/v1/conversations")
    calls = await world.calls(conversation["id"])
    rebuilt = [sha256(await world.rebuilt(call["id"])).hexdigest() for call in calls[::-11]]
    assert (len(calls), rebuilt) == (TURNS, [each.sha256 for each in world.sent[::-11]])
    assert await findings(world.store) == []
    return conversation["id"]


@sqlite_only
async def test_through_the_worker_space_grows_with_the_transcript(new_world):
    world, generator = await new_world(Simulator(digest_only=True)), random.Random(1)
    conversation = await world.create()

    async def turn():
        question, answer = prose(generator), script_reply(world, generator)
        assert (await world.run(conversation, question))["status"] == "completed"
        return len(question + answer)

    await assert_grows_with_the_transcript(world, turn)


@sqlite_only
@pytest.mark.parametrize("shape", SHAPES)
async def test_through_the_gateway_space_grows_with_the_transcript(new_world, shape):
    world = await new_world(Simulator(digest_only=True), with_worker=False)
    history, generator = [], random.Random(1)

    async def turn():
        question, answer = prose(generator), script_reply(world, generator)
        history.append(user(question))
        body = json.dumps(SETTINGS | {"messages": SHAPES[shape](history)}).encode()
        await world.post("/v1/messages", body, headers={"onrecord-user": "ann"})
        assert world.sent[-1].sha256 == sha256(body).hexdigest()
        history.append(assistant([text(answer)]))
        return len(question + answer)

    conversation = await assert_grows_with_the_transcript(world, turn)
    context = await world.get(f"/v1/conversations/{conversation}/context")
    assert json.dumps(context["request"]).count("cache_control") <= 4
