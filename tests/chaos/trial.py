"""The callers of a chaos run, and what must be true when it is over."""

import asyncio
import itertools
import random
from collections import Counter

import httpx2

from store.access.keys import ApiKeys
from store.config import Config
from store.records.callers import COMMAND_LINE
from store.simulator import Reply, Simulator
from store.startup import open_store
from tests.chaos import failover
from tests.chaos.cluster import LEASE_SECONDS, Cluster
from tests.support.api import Api
from tests.support.commands import variables_for
from tests.support.messages import SETTINGS, TOOLS, tool_result, user
from tests.support.servers import Postgres, Redis
from tests.support.verified import findings

CALLERS = 20
PATIENCE_SECONDS = 120


class Caller:
    """One conversation. It repeats each request, through either API, until it is acknowledged."""

    def __init__(self, name, apis, rng):
        self.name, self.apis, self.rng = name, apis, rng
        self.keys = itertools.count()
        self.acknowledged = []

    async def ask(self, method, path, body=None, may_be_lost=False):
        headers = {"idempotency-key": f"{self.name}-{next(self.keys)}"}
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                try:
                    answer = await self.rng.choice(self.apis).request(
                        method, path, body, headers=headers
                    )
                    if answer.status_code != 503:
                        is_lost = may_be_lost and "run_lost" in answer.text
                        assert answer.status_code == 200 or is_lost, answer.text
                        return answer.json()
                except httpx2.TransportError:
                    pass
                await asyncio.sleep(0.1)

    async def converse(self, is_wanted):
        created = await self.ask(
            "POST", "/v1/conversations", {"settings": SETTINGS | {"tools": TOOLS}}
        )
        self.conversation, pending = created["id"], []
        while is_wanted():
            run = await self.say(pending, background=self.rng.random() < 0.3)
            pending = run["pending_tool_use_ids"]

    async def say(self, pending, background=False):
        marker = f"<{self.name}:{len(self.acknowledged)}>"
        content = [tool_result(call, marker) for call in pending] or marker
        body = {"messages": [user(content)], "background": background, "close_tool_calls": True}
        run = await self.ask("POST", f"/v1/conversations/{self.conversation}/runs", body)
        self.acknowledged.append(marker)
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not run["ended_at"]:
                await asyncio.sleep(0.1)
                run = await self.ask("GET", f"/v1/runs/{run['id']}")
        return run

    async def audit(self, counts):
        """What is wrong with the conversation, and the digests of its calls."""
        api = self.apis[0]
        runs = await api.all(f"/v1/conversations/{self.conversation}/runs")
        messages, calls = await api.messages(self.conversation), await api.calls(self.conversation)
        counts.update(f"runs {run['status']}" for run in runs)
        counts.update(f"calls {call['status']}" for call in calls)
        inputs = [str(message["content"]) for message in messages if message["origin"] == "caller"]
        faults = []
        if len(inputs) != len(self.acknowledged) or not all(
            map(str.count, inputs, self.acknowledged)
        ):
            faults.append(f"{self.conversation}: acknowledged messages were lost or repeated")
        for run in runs:
            replies = [m for m in messages if m["run_id"] == run["id"] and m["origin"] == "model"]
            answers = sum(reply["stop_reason"] != "pause_turn" for reply in replies)
            if not run["ended_at"] or answers != (run["status"] != "failed"):
                faults.append(f"{run['id']}: {run['status']} with {answers} replies")
        by_id = {call["id"]: call for call in calls}
        faults += [
            f"{message['id']}: follows a message that its model was not sent"
            for message in messages
            if message["call_id"] and by_id[message["call_id"]]["parent_id"] != message["parent_id"]
        ]
        faults += [f"{call['id']}: never ended" for call in calls if call["status"] == "running"]
        if (await self.say([]))["status"] == "failed":
            faults.append(f"{self.conversation}: takes no more input")
        return faults, [call["request_sha256"] for call in calls]


def model(rng):
    def respond(seen):
        roll = rng.random()
        if roll < 0.2:
            return [{"type": "tool_use", "name": "lookup", "input": {}}]
        return (
            Reply("One moment.", "pause_turn") if roll < 0.25 else "Here is a short answer for you."
        )

    return respond


async def trial(folder, runs, seed):
    """Counts of what happened, and each promise that was broken."""
    rng, counts = random.Random(seed), Counter()
    sim = Simulator(
        seed=seed,
        responder=model(random.Random(seed)),
        fault_rate=0.1,
        delay=0.02,
        digest_only=True,
    )
    with Postgres(durable=True) as postgres, Redis() as redis, sim.serve() as upstream:
        settings = {
            "data_dir": folder,
            "database_url": postgres.create_database(),
            "redis_url": redis.url,
            "upstream_url": upstream,
            "lease_seconds": LEASE_SECONDS,
            "retry_seconds": 0.05,
            "stall_seconds": 2,
            "drain_seconds": 0.1,
            "pack_after_seconds": 1,
        }
        variables = variables_for(settings | {"upstream_api_key": "dummy"})
        with (folder / "log").open("w+") as log:
            async with (
                open_store(Config.load(**settings)) as store,
                Cluster(postgres, redis, variables, log) as cluster,
                httpx2.AsyncClient(base_url=cluster.urls[0], timeout=10, trust_env=False) as one,
                httpx2.AsyncClient(base_url=cluster.urls[1], timeout=10, trust_env=False) as two,
            ):
                tenant, _ = await store.tenants.ensure(COMMAND_LINE, "chaos")
                _, key = await store.shared(ApiKeys).create(COMMAND_LINE, tenant.id, "admin")
                apis = [Api(one, key), Api(two, key)]
                callers = [Caller(n, apis, random.Random(rng.random())) for n in range(CALLERS)]

                def is_wanted():
                    made = sum(len(caller.acknowledged) for caller in callers)
                    return made < runs or not counts["rounds of harm"]

                done = asyncio.Event()
                async with asyncio.TaskGroup() as group:
                    group.create_task(cluster.wreak(rng, done, counts))
                    await asyncio.gather(*(caller.converse(is_wanted) for caller in callers))
                    done.set()
                faults = await audit(callers, sim, counts)
                faults += await failover.trial(postgres, callers, sim, rng, counts)
                faults += map(str, await findings(store))
            log.seek(0)
            faults += [
                line for line in log if '"error"' in line.lower()[:80] or "Traceback" in line
            ]
    return counts, faults


async def audit(callers, sim, counts):
    sim.fault_rate = 0
    received = Counter(each.sha256 for each in sim.requests)
    counts["requests received"] = received.total()
    counts["upstream faults"] = sum(bool(each.fault) for each in sim.requests)
    faults = []
    for found, digests in await asyncio.gather(*(caller.audit(counts) for caller in callers)):
        faults += found
        received -= Counter(digests)
    return faults + [f"No call records the request {digest}" for digest in received]
