"""1,000 slow streams through one API process and one worker, and what a large request does to them.

An event's delay runs from the upstream's write to the reader's read, so it includes whatever the
upstream and the readers wait for a core. Each conversation has 20 messages.
"""

import asyncio
import json
import resource
import statistics
import time

from benchmarks import readers
from benchmarks.corpus import SETTINGS, Writer
from benchmarks.processes import cpu_seconds, deployed, peak_megabytes
from tests.support.commands import onrecord

STREAMS = 1000
_STEADY_SECONDS = 8


async def streams(arena):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    async with (
        readers.paced_upstream(arena, 1) as upstream,
        deployed(arena, "PostgreSQL", upstream) as store,
    ):
        key, writer, delays = await store.key(), Writer("streams"), []

        def post(path, body):
            url, headers = store.api.url + path, {"x-api-key": key}
            return arena.http.post(url, content=body, headers=headers).raise_for_status()

        def creating(messages, seconds):
            settings = SETTINGS | {"max_tokens": seconds}
            return json.dumps({"settings": settings, "messages": messages}).encode()

        ids = [
            post("/v1/conversations", creating(writer.history(20), 1000)).json()["id"]
            for _ in range(STREAMS)
        ]
        await store.settle()
        # The API takes 32 MB at most, so only a history that holds a summary can be larger.
        history = writer.history(14_000)
        asked = [*history[:8000], writer.question()]
        called = json.dumps(SETTINGS | {"max_tokens": 1, "stream": True, "messages": asked})
        summary = {"type": "compaction", "content": writer.prose(4000)}
        history[-201] = {"role": "assistant", "content": [summary, *history[-201]["content"]]}
        large = {"/v1/conversations": creating(history, 1), "/v1/messages": called.encode()}

        transports = []
        for start in range(0, STREAMS, 50):
            transports += await asyncio.gather(
                *(readers.run(store.api.url, key, each, delays) for each in ids[start : start + 50])
            )
        await asyncio.sleep(2)
        processes = {"API": store.api, "worker": store.worker}
        before = {name: cpu_seconds(each) for name, each in processes.items()}
        delays.clear()
        await asyncio.sleep(_STEADY_SECONDS)
        print(f"\n{STREAMS:,} streams of one event a second, PostgreSQL and Redis")
        _show("Delay of an event", delays)
        for name, each in processes.items():
            busy = (cpu_seconds(each) - before[name]) / _STEADY_SECONDS
            print(f"  {name:44} peak {peak_megabytes(each):5.0f} MB   {busy:4.0%} of a core")
        for path, body in large.items():
            delays.clear()
            started = time.perf_counter()
            await asyncio.to_thread(post, path, body)
            took = time.perf_counter() - started
            await asyncio.sleep(0.3)
            _show(f"During {len(body) / 1e6:.0f} MB to {path} ({took:.1f} s)", delays)
        print(f"  {'API, after those':44} peak {peak_megabytes(store.api):5.0f} MB")
        for transport in transports:
            transport.close()
    await _help()


def _show(title, delays):
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    figures = f"median {cuts[49]:6.1f} ms   p99 {cuts[98]:6.1f} ms   worst {max(delays):6.1f} ms"
    print(f"  {title:44} {figures}   n={len(delays)}", flush=True)


async def _help():
    samples = []
    for _ in range(7):
        started = time.perf_counter()
        await onrecord({}, "--help")
        samples.append(time.perf_counter() - started)
    print(f"\n`onrecord --help`: median {statistics.median(samples):.2f} s")
