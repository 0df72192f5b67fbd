"""A chaos run from start to end, and what must be true of the whole store when it is over."""

import asyncio
import random
from collections import Counter

import httpx2

from store.access.keys import ApiKeys
from store.config import Config
from store.records.callers import COMMAND_LINE
from store.simulator import Reply, Simulator
from store.startup import open_store
from tests.chaos import failover
from tests.chaos.caller import Caller
from tests.chaos.cluster import LEASE_SECONDS, Cluster
from tests.chaos.features import Agent, OnBedrock, Pinner, Rewriter, ToolUser, Uploader
from tests.chaos.feed import Subscriber
from tests.support.api import Api, eventually
from tests.support.commands import variables_for
from tests.support.servers import Postgres, Redis
from tests.support.verified import findings
from tests.support.webhooks import receiving

USERS = [Caller] * 10 + [OnBedrock] * 2 + [Pinner, ToolUser, Rewriter, Rewriter, Uploader, Agent]
# What the server logs when the gateway passes on a break in a stream.
BROKEN = "returned without completing response"


def model(rng):
    def respond(seen):
        roll = rng.random()
        if "refund" in seen.tools and roll < 0.5:
            return [{"type": "tool_use", "name": "refund", "input": {}} for _ in range(2)]
        if "lookup" in seen.tools and roll < 0.2:
            return [{"type": "tool_use", "name": "lookup", "input": {}}]
        if "lookup" in seen.tools and roll < 0.25:
            return Reply("One moment.", "pause_turn")
        return f"Here is short answer {rng.randrange(3)} for you."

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
            "webhook_timeout_seconds": 1,
            "upstream_origins": upstream,
        }
        variables = variables_for(settings | {"upstream_api_key": "dummy"})
        with (folder / "log").open("w+") as log:
            async with (
                open_store(Config.load(**settings)) as store,
                receiving() as receiver,
                Cluster(
                    postgres, redis, variables | {"ONRECORD_WEBHOOK_ORIGINS": receiver.url}, log
                ) as cluster,
                httpx2.AsyncClient(base_url=cluster.urls[0], timeout=10, trust_env=False) as one,
                httpx2.AsyncClient(base_url=cluster.urls[1], timeout=10, trust_env=False) as two,
            ):
                apis, bedrock = [await admins(store, name, one, two) for name in ("main", "aws")]
                place = {"platform": "bedrock", "region": "us-east-1", "url": upstream}
                body = {"policy": {"upstream": place}, "upstream_key": "dummy"}
                await bedrock[0].patch("/v1/tenant", body)
                users = [
                    kind(
                        f"{kind.__name__}{number}",
                        bedrock if kind is OnBedrock else apis,
                        rng.random(),
                        counts,
                    )
                    for number, kind in enumerate(USERS)
                ]
                subscriber = Subscriber("Subscriber", apis, rng.random(), counts)
                await subscriber.subscribe(receiver)

                def is_wanted():
                    return counts["inputs acknowledged"] < runs or not counts["rounds of harm"]

                is_reading = True
                reading = asyncio.create_task(subscriber.work(lambda: is_reading))
                done = asyncio.Event()
                async with asyncio.TaskGroup() as group:
                    group.create_task(cluster.wreak(rng, done, counts))
                    await asyncio.gather(*(user.work(is_wanted) for user in users))
                    done.set()
                faults = await audit(users, [apis[0], bedrock[0]], sim, counts)
                callers = [user for user in users if isinstance(user, Caller)]
                faults += await failover.trial(postgres, callers, sim, rng, counts)
                is_reading = False
                await reading
                await subscriber.audit(*await records(apis[0]))
                faults += [fault for user in (*users, subscriber) for fault in user.faults]
                faults += map(str, await findings(store))
            log.seek(0)
            faults += [
                line
                for line in log
                if ('"error"' in line.lower()[:80] or "Traceback" in line) and BROKEN not in line
            ]
    return counts, faults


async def admins(store, name, *connections):
    """A new tenant's admin, once for each API process."""
    tenant, _ = await store.tenants.ensure(COMMAND_LINE, name)
    _, key = await store.shared(ApiKeys).create(COMMAND_LINE, tenant.id, "admin")
    return [Api(http, key) for http in connections]


async def records(api):
    """A tenant's runs and calls, once every call has ended."""
    runs, calls = [], []
    for conversation in await api.all("/v1/conversations"):

        async def ended(here=conversation["id"]):
            found = await api.calls(here)
            return all(call["status"] != "running" for call in found) and [found]

        calls += (await eventually(ended))[0]
        runs += await api.all(f"/v1/conversations/{conversation['id']}/runs")
    return runs, calls


async def audit(users, tenants, sim, counts):
    sim.fault_rate = 0
    received = Counter(each.sha256 for each in sim.requests if "count_tokens" not in each.path)
    counts["requests received"] = received.total()
    counts["upstream faults"] = sum(bool(each.fault) for each in sim.requests)
    for runs, calls in await asyncio.gather(*map(records, tenants)):
        counts.update(f"runs {run['status']}" for run in runs)
        counts.update(f"calls {call['status']}" for call in calls)
        counts["calls on Bedrock"] += sum(call["platform"] == "bedrock" for call in calls)
        received -= Counter(call["request_sha256"] for call in calls)
    await asyncio.gather(*(user.audit() for user in users))
    return [f"No call records the request {digest}" for digest in received]
