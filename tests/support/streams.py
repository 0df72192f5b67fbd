"""Holding a reply in mid-stream, and reading a run's events."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager

from store.simulator import Reply
from tests.support.api import eventually, parse_events

STORY = "One two three four five six seven eight nine ten."


@contextmanager
def held(world, content=STORY, count=1):
    """Script replies that stop after their first text delta, until the block ends or says so."""
    release = threading.Event()
    world.sim.script(*[Reply(content, hold=release)] * count)
    try:
        yield release
    finally:
        release.set()


async def events_of(api, run, after=None, **params):
    headers = {"last-event-id": after} if after else {}
    path = f"/v1/runs/{run['id']}/events"
    response = await api.request("GET", path, headers=headers, params=params)
    assert response.status_code == 200, response.text
    return parse_events(response.text)


class Follower:
    def __init__(self):
        self.received = ""

    @property
    def events(self):
        return parse_events(self.received.rpartition("\n\n")[0])

    async def until(self, name):
        await eventually(lambda: name in names(self.events))
        return self.events

    async def until_text(self):
        await eventually(lambda: streamed_text(self.events))
        return self.events


@asynccontextmanager
async def following(api, run, after=None):
    """Read a run's events in the background. The connection is dropped when the block ends."""
    follower = Follower()
    headers = {"x-api-key": api.key} | ({"last-event-id": after} if after else {})

    async def read(response):
        async for chunk in response.aiter_text():
            follower.received += chunk

    async with api.http.stream("GET", f"/v1/runs/{run['id']}/events", headers=headers) as response:
        assert response.status_code == 200
        task = asyncio.create_task(read(response))
        try:
            yield follower
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


def names(events):
    return [name for _, name, _ in events]


def streamed_text(events):
    """What a page shows that adds each delta to its reply, and empties the reply on `reset`."""
    replies, current = {}, None
    for _, name, data in events:
        if name == "reply_start":
            current = data["message_id"]
            assert current not in replies, "a reply began again without a reset"
            replies[current] = ""
        elif name == "reset":
            del replies[data["message_id"]]
        elif name == "content_block_delta":
            replies[current] += data["delta"].get("text", "")
    return "".join(replies.values())
