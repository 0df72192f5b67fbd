"""Readiness, metrics and logs."""

import asyncio
import json
import logging
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from store.cli import logs
from store.errors import Misconfigured
from store.simulator import Fault
from tests.support.api import eventually
from tests.support.commands import execute
from tests.support.edits import COMPACTING, clearing, edits
from tests.support.messages import TOOLS, tool_result, tool_use
from tests.support.servers import Postgres, Redis, free_port
from tests.support.world import sqlite_only

FAILURES = """
import asyncio, logging, threading, warnings
from store.cli import logs
from store.errors import Unavailable

logs.configure("debug")
secret, own = "SEC" + "RET", logging.getLogger("onrecord.worker")

def fail(text):
    try:
        int(text)
    except ValueError as error:
        raise ExceptionGroup(text, [KeyError(text)]) from error

async def main():
    asyncio.get_running_loop().call_soon(fail, secret)
    await asyncio.sleep(0)

own.warning("Waiting: %s, %s", Unavailable("It is away."), KeyError(secret))
logging.getLogger("library").error(f"{secret} was refused")
logging.getLogger("library").info("Routine")
warnings.warn(secret)
asyncio.run(main())
thread = threading.Thread(target=fail, args=[secret])
thread.start()
thread.join()
fail(secret)
"""


async def scrape(world, port):
    text = (await world.http.get(f"http://127.0.0.1:{port}/metrics")).text
    return {
        (sample.name.removeprefix("onrecord_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@sqlite_only
@pytest.mark.usefixtures("postgres", "redis_server")
async def test_readiness_needs_the_database_but_not_redis(new_world):
    with Postgres() as database, Redis() as redis:
        port = free_port()
        world = await new_world(
            with_worker=False, database_url=database.url, redis_url=redis.url, metrics_port=port
        )
        assert (await world.http.get("/readyz")).json() == {"status": "ok"}
        world.service.is_closing = True
        await world.get("/readyz", status=503)
        world.service.is_closing = False

        await asyncio.to_thread(redis.kill)
        assert await world.get("/readyz") == {"status": "degraded"}
        await asyncio.to_thread(database.kill)
        refusal = await world.get("/readyz", status=503)
        assert refusal["error"]["message"] == "The database does not answer."
        assert await world.get("/healthz") == {"status": "ok"}
        figures = await scrape(world, port)
        assert (figures["database_up",], figures["bus_up",]) == (0, 0)
        assert ("queue_depth",) not in figures


async def test_metrics_count_the_queue_calls_and_tokens_on_their_own_port(new_world):
    port = free_port()
    world = await new_world(with_worker=False, metrics_port=port)
    settings = {"tools": TOOLS, **edits(clearing(after=1, keep=1), COMPACTING)}
    conversation = await world.create(settings, user="SECRET")
    world.sim.script([tool_use("t0")], [tool_use("t1")], "Done.")
    run = await world.run(conversation, "Look.", background=True)
    await world.request("SECRET", "/SECRET")
    await world.get("/metrics", status=404)
    before = await scrape(world, port)
    assert (before["queue_depth",], before["runs_queued",], before["runs_running",]) == (1, 1, 0)
    assert before["queue_age_seconds",] > 0

    with pytest.raises(Misconfigured, match="ONRECORD_METRICS_PORT"):
        await world.serve()
    worker = await world.another(metrics_port=None)
    await world.ended(run)
    for call in ("t0", "t1"):
        await worker.run(conversation, [tool_result(call, "fact " * 50)])
    await worker.run(conversation, "word " * 60_000)

    after, calls = await scrape(world, port), await world.calls(conversation)

    def grew(*series):
        return after[series] - before.get(series, 0)

    assert (after["queue_depth",], after["queue_age_seconds",]) == (0, 0)
    assert grew("call_seconds_count", "run", "completed") == len(calls) == 4
    for kind in ("input", "output", "cache_creation_input", "cache_read_input"):
        assert grew("tokens_total", kind) == sum(c["usage"][f"{kind}_tokens"] for c in calls)
    assert grew("cost_usd_total") == pytest.approx(sum(float(c["cost_usd"]) for c in calls))
    assert (grew("clearings_total"), grew("compactions_total")) == (1, 1)
    route = "/v1/conversations/{conversation_id}/runs"
    assert grew("request_seconds_count", "POST", route, "200") == 3
    assert "SECRET" not in str(after)
    assert conversation not in str(after)


async def test_no_way_of_failing_puts_content_in_the_log():
    _, log = await execute(sys.executable, "-c", FAILURES, code=1)
    assert "SECRET" not in log
    waiting, library, warned, callback, thread, last = map(json.loads, log.splitlines())
    assert (waiting["level"], waiting["message"]) == ("warning", "Waiting: It is away., KeyError")
    assert (library["logger"], warned["logger"]) == ("library", "py.warnings")
    assert callback["message"] == "Exception in callback fail"
    for line in (callback, thread, last):
        kinds = [error["type"].removeprefix("builtins.") for error in line["errors"]]
        assert kinds == ["ExceptionGroup", "KeyError", "ValueError"]
        assert line["errors"][0]["stack"][-1].endswith(" in fail")


@sqlite_only
async def test_the_services_fullest_log_holds_no_content_or_keys(new_world, caplog, monkeypatch):
    world = await new_world(upstream_api_key="SECRET-upstream")
    caplog.set_level(logging.DEBUG, "onrecord")
    conversation = await world.create({"system": "SECRET"}, user="SECRET", title="SECRET")
    world.sim.script(Fault("400", message="SECRET"))
    run = await world.run(conversation, "SECRET")
    await world.get("/v1/search", q="SECRET")

    async def broken(*_):
        raise ValueError(world.key)

    monkeypatch.setattr(world.store, "read", broken)
    await world.get(f"/v1/conversations/{conversation}", status=500)
    await eventually(lambda: any(record.exc_info for record in caplog.records))
    lines = [logs.JsonLines().format(record) for record in caplog.records]
    assert not [line for line in lines if "SECRET" in line or world.key in line]
    fields = list(map(json.loads, lines))
    assert run["call_ids"] == [each["call_id"] for each in fields if "call_id" in each]
    failed = next(each for each in fields if each.get("status") == 500)
    assert (failed["level"], failed["route"]) == ("warning", "/v1/conversations/{conversation_id}")
