"""A load balancer on loopback, which gives each connection to the first service that takes it."""

import asyncio
from contextlib import suppress

from yarl import URL


class Balancer:
    def __init__(self, *urls):
        self.urls = list(urls)
        self.writers = set()

    async def __aenter__(self):
        self.server = await asyncio.start_server(self.relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.use()
        self.server.close()
        await self.server.wait_closed()

    def use(self, *urls):
        """Drop every connection, and give new ones to these services."""
        self.urls = list(urls)
        for writer in self.writers:
            writer.transport.abort()

    async def relay(self, reader, writer):
        for url in map(URL, self.urls):
            with suppress(OSError):
                answers, service = await asyncio.open_connection(url.host, url.port)
                await asyncio.gather(self.copy(reader, service), self.copy(answers, writer))
                break
        writer.close()

    async def copy(self, reader, writer):
        self.writers.add(writer)
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
        self.writers.discard(writer)
        writer.close()
