"""Space follows the transcript, however much of it each request repeats."""

import json
import random
import sqlite3
from contextlib import closing

import pytest
from sqlmodel import SQLModel

from store.records.storage import packing
from store.simulator import Replay, Simulator
from tests.gateway.clients import Chat, rebuilt, with_moving_marker
from tests.support.verified import findings
from tests.support.world import assistant, sqlite_only, text, user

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


async def converse(world, chat, generator, turns):
    for _ in range(turns):
        content = [text(prose(generator))]
        message = {"content": content, "stop_reason": "end_turn", "usage": {"input_tokens": 1}}
        answer = json.dumps(message, separators=(",", ":"))
        world.sim.script(Replay(200, {"content-type": "application/json"}, answer))
        chat.history.append(user(prose(generator)))
        body = json.dumps(chat.settings | {"messages": chat.shape(chat.history)}).encode()
        response = await world.request("POST", "/v1/messages", body)
        chat.history.append(assistant(content))
    assert await rebuilt(world, response.headers["onrecord-call-id"]) == body
    return await stored_bytes(world)


@sqlite_only
@pytest.mark.parametrize("shape", SHAPES)
async def test_space_grows_with_the_transcript(new_world, shape):
    world = await new_world(Simulator(digest_only=True), with_worker=False)
    chat, generator = Chat(world, shape=SHAPES[shape]), random.Random(1)
    sizes = [await converse(world, chat, generator, TURNS // 3) for _ in range(3)]
    earlier, later = sizes[1] - sizes[0], sizes[2] - sizes[1]
    assert later < 1.3 * earlier  # Were it quadratic, this would be 1.67.
    assert later < len(json.dumps(chat.history)) / 3
    (conversation,) = await world.all("/v1/conversations")
    assert conversation["call_count"] == TURNS
    context = await world.get(f"/v1/conversations/{conversation['id']}/context")
    assert json.dumps(context["request"]).count("cache_control") <= 4
    assert await findings(world.store) == []
