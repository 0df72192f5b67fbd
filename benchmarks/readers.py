"""Readers of the paced upstream's replies, cheap enough to leave the cores to what is measured."""

import asyncio
import json
import re
import sys
import time
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from tests.support.servers import free_port

QUESTION = {"role": "user", "content": "Go on."}
_STAMP = re.compile(rb'"@(\d+) "')


class Reader(asyncio.Protocol):
    """Sends a request, and notes how late each piece of its reply arrives, in milliseconds."""

    def __init__(self, request, delays):
        self.request, self.delays = request, delays
        self.is_live = asyncio.Event()

    def connection_made(self, transport):
        transport.write(self.request)

    def data_received(self, data):
        now = time.monotonic_ns()
        if stamps := _STAMP.findall(data):
            self.delays += [(now - int(sent)) / 1e6 for sent in stamps]
            self.is_live.set()


@asynccontextmanager
async def paced_upstream(arena, rate):
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.paced", str(port), str(rate)]
    async with arena.server(command, port) as server:
        yield server.url


async def post(url, headers, body, delays):
    """Start a stream, and give its connection once the first piece has come."""
    address, data = urlsplit(url), json.dumps(body)
    headers = headers | {"host": address.netloc, "content-type": "application/json"}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    request = f"POST {address.path} HTTP/1.1\r\n{head}content-length: {len(data)}\r\n\r\n{data}"
    transport, reader = await asyncio.get_running_loop().create_connection(
        lambda: Reader(request.encode(), delays), address.hostname, address.port
    )
    await asyncio.wait_for(reader.is_live.wait(), 60)
    return transport


async def run(url, key, conversation, delays):
    body = {"messages": [QUESTION], "stream": True}
    address = f"{url}/v1/conversations/{conversation}/runs"
    return await post(address, {"x-api-key": key}, body, delays)
