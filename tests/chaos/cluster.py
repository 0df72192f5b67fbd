"""Two API processes (one with a worker), three workers, PostgreSQL and Redis, and their harms."""

import asyncio
import signal

import redis.asyncio

from tests.support.commands import Process
from tests.support.servers import free_port

LEASE_SECONDS = 2


class Cluster:
    def __init__(self, postgres, redis_server, variables, log):
        self.postgres = postgres
        self.redis = redis_server
        ports = [str(free_port()) for _ in range(2)]
        self.urls = [f"http://127.0.0.1:{port}" for port in ports]
        self.apis = [
            Process(variables, "serve", "--port", ports[0], "--no-worker", log=log),
            Process(variables, "serve", "--port", ports[1], log=log),
        ]
        self.workers = [Process(variables, "worker", log=log) for _ in range(3)]
        self._broken = set()

    async def __aenter__(self):
        await asyncio.gather(*map(self._start, self.apis + self.workers))
        return self

    async def __aexit__(self, *_):
        for process in self.apis + self.workers:
            await process.stop(signal.SIGKILL)

    async def wreak(self, rng, done, counts):
        """Every kind of harm in turn, in a random order and overlapping, until `done` is set."""
        harms = [
            ("worker killed", self.workers, self._kill),
            ("worker suspended", self.workers, self._suspend),
            ("worker terminated", self.workers, self._terminate),
            ("API killed", self.apis, self._kill),
            ("API suspended", self.apis, self._suspend),
            ("Redis restarted", [self.redis], self._crash),
            ("Redis flushed", [self.redis], self._flush),
            ("PostgreSQL restarted", [self.postgres], self._restart),
            ("PostgreSQL killed", [self.postgres], self._crash),
        ]
        async with asyncio.TaskGroup() as group:
            while True:
                for name, victims, harm in rng.sample(harms, len(harms)):
                    await asyncio.sleep(rng.uniform(0.4, 1.6))
                    if done.is_set():
                        return
                    victim = rng.choice(victims)
                    while victim in self._broken:
                        await asyncio.sleep(0.1)
                    self._broken.add(victim)
                    counts[name] += 1
                    task = group.create_task(harm(victim))
                    task.add_done_callback(lambda _, victim=victim: self._broken.remove(victim))
                counts["rounds of harm"] += 1

    async def _start(self, process):
        while not await process.start():  # It exits if the database is away just then.
            await asyncio.sleep(0.2)

    async def _kill(self, process):
        await process.stop(signal.SIGKILL)
        await self._start(process)

    async def _terminate(self, process):
        await process.stop()
        await self._start(process)

    async def _suspend(self, process):
        process.send(signal.SIGSTOP)
        await asyncio.sleep(LEASE_SECONDS * 1.5)
        process.send(signal.SIGCONT)

    async def _crash(self, server):
        await asyncio.to_thread(server.kill)
        await asyncio.sleep(0.5)
        await asyncio.to_thread(server.start)

    async def _restart(self, server):
        await asyncio.to_thread(server.restart)

    async def _flush(self, server):
        async with redis.asyncio.from_url(server.url) as client:
            await client.flushall()
