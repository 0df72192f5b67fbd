"""The least that a proxy in Python can do: pass each chunk on, and read nothing of it."""

import sys

import aiohttp
import uvloop
from aiohttp import web


async def application(upstream):
    session = aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0))

    async def relay(request):
        async with session.post(request.path, data=await request.read()) as answer:
            response = web.StreamResponse(headers={"content-type": answer.content_type})
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    app = web.Application()
    app.router.add_post("/v1/messages", relay)
    return app


if __name__ == "__main__":
    port, upstream = sys.argv[1:]
    web.run_app(
        application(upstream), host="127.0.0.1", port=int(port), loop=uvloop.new_event_loop()
    )
