"""A Messages API that answers slowly. Each piece of text is the time at which it was sent.

It takes a port, and the pieces a second of each reply. A reply has `max_tokens` pieces.
"""

import asyncio
import random
import re
import sys
import time

import httptools
import uvloop

from benchmarks.corpus import MODEL
from store.context.responses.sse import frame

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "content": []}
_ENDS = 4096  # `max_tokens` is looked for in this much of each end of a request.


class Connection(asyncio.Protocol):
    def __init__(self, rate):
        self.rate = rate

    def connection_made(self, transport):
        self.transport = transport
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.first = self.last = b""

    def on_body(self, chunk):
        self.first = self.first or chunk[:_ENDS]
        self.last = (self.last + chunk[-_ENDS:])[-_ENDS:]

    def on_message_complete(self):
        if asked := re.search(rb'"max_tokens": ?(\d+)', self.first + self.last):
            self.replying = asyncio.ensure_future(self.reply(int(asked[1])))
        else:
            self.transport.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")

    async def reply(self, pieces):
        self.transport.write(_HEAD)
        usage = {"input_tokens": 10, "output_tokens": pieces}
        self.send("message_start", message=_MESSAGE | {"usage": usage})
        self.send("content_block_start", index=0, content_block={"type": "text", "text": ""})
        for _ in range(pieces):
            await asyncio.sleep(random.uniform(0.5, 1.5) / self.rate)
            if self.transport.is_closing():
                return
            delta = {"type": "text_delta", "text": f"@{time.monotonic_ns()} "}
            self.send("content_block_delta", index=0, delta=delta)
        self.send("content_block_stop", index=0)
        self.send("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
        self.send("message_stop")
        self.transport.write(b"0\r\n\r\n")

    def send(self, name, **data):
        event = frame(name, {"type": name, **data})
        self.transport.write(b"%x\r\n%b\r\n" % (len(event), event))


async def main(port, rate):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(rate), "127.0.0.1", port, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(*map(int, sys.argv[1:])))
