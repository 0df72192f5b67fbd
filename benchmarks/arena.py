"""The servers that every contender shares, and the timing and printing of results."""

import asyncio
import gc
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

import httpx2

from benchmarks.deployments import OnRecord
from tests.support.servers import Postgres, Redis, free_port


class Server(NamedTuple):
    url: str
    process: asyncio.subprocess.Process


class Arena:
    def __init__(self, stack):
        self.stack = stack
        self.postgres = stack.enter_context(Postgres(durable=True))
        self.redis = stack.enter_context(Redis())
        self.http = stack.enter_context(httpx2.Client(timeout=120, trust_env=False))

    @classmethod
    @asynccontextmanager
    async def open(cls):
        async with AsyncExitStack() as stack:
            arena = cls(stack)
            port = free_port()
            command = [sys.executable, "-m", "benchmarks.upstream", str(port)]
            arena.upstream = (await stack.enter_async_context(arena.server(command, port))).url
            yield arena

    @asynccontextmanager
    async def server(self, command, port, variables=None, cwd=None):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = await asyncio.create_subprocess_exec(
            *command, env=os.environ | (variables or {}), cwd=cwd, **quiet
        )
        try:
            while process.returncode is None:
                with suppress(httpx2.TransportError):
                    self.http.get(f"http://127.0.0.1:{port}/")
                    break
                await asyncio.sleep(0.2)
            else:
                raise RuntimeError(f"{command[0]} did not start.")
            yield Server(f"http://127.0.0.1:{port}", process)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    def contender(self, kind, *, split=False):
        """A context in which it runs, on a new database of its own."""
        extra = [self.redis.url, True] * (split and kind is OnRecord)
        return kind(self.postgres.create_database(), self.upstream, *extra).running()

    def next_reply(self, message):
        self.http.put(f"{self.upstream}/next", json=message["content"])

    def report_cleared(self, count):
        self.http.put(f"{self.upstream}/cleared", content=str(max(0, count)))


class Timings:
    """Milliseconds for each contender."""

    def __init__(self):
        self.samples = defaultdict(list)
        # Peers run in this process, and should not pay for sweeping each other's modules.
        gc.collect()
        gc.freeze()

    async def time(self, name, work):
        started = time.perf_counter()
        await work
        self.samples[name].append((time.perf_counter() - started) * 1000)

    def median(self, name):
        return statistics.median(self.samples[name])

    def best_peer(self):
        return min((name for name in self.samples if "OnRecord" not in name), key=self.median)

    def show(self, title):
        print(f"\n{title}")
        peer = self.best_peer()
        for name, samples in sorted(self.samples.items()):
            p99 = sorted(samples)[round(0.99 * (len(samples) - 1))]
            ratio = f"{self.median(peer) / self.median(name):5.2f} times as fast as {peer}"
            figures = (
                f"median {self.median(name):7.2f} ms   p99 {p99:7.2f} ms   n={len(samples):<4}"
            )
            print(f"  {name:26} {figures} {ratio if 'OnRecord' in name else ''}", flush=True)
