"""Receiving what the service sends out: webhooks and spans."""

import copy
from contextlib import asynccontextmanager

from aiohttp import web

from store.access.keys import ApiKeys
from store.events import webhooks


class Receiver:
    """Keeps each request as (path, headers, body). `answer` may be replaced."""

    def __init__(self):
        self.requests = []

    async def answer(self, request):
        return web.Response()

    async def handle(self, request):
        self.requests.append((request.path, dict(request.headers), await request.read()))
        return await self.answer(request)


@asynccontextmanager
async def receiving():
    receiver = Receiver()
    runner = web.ServerRunner(web.Server(receiver.handle, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield receiver
    finally:
        await runner.cleanup()


async def idle_webhook(world, admin):
    """The id of a new webhook in a world that lists no origin, and so sends nothing."""
    store = copy.copy(world.store)
    store.config = store.config.model_copy(update={"webhook_origins": [world.url]})
    caller = await store.shared(ApiKeys).authenticate(admin.key)
    for old in (await webhooks.of_tenant(store, caller)).data[webhooks.MAX_WEBHOOKS - 1 :]:
        await webhooks.remove(store, caller, old.id)
    return (await webhooks.create(store, caller, webhooks.NewWebhook(world.url))).id
