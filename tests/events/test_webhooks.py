"""Webhooks, against a receiver that checks them with the Standard Webhooks library."""

import asyncio
import json
import signal

import pytest
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from store.config import Config
from store.db.tables.events import Webhook as WebhookRow
from store.errors import Misconfigured
from store.events import delivery, feed
from store.records import clock
from tests.console.visiting import Visitor
from tests.events.test_feed import everything
from tests.project.test_docs import ROOT, blocks
from tests.support.api import code_of, eventually
from tests.support.commands import Process, onrecord
from tests.support.replica import Replica
from tests.support.webhooks import receiving
from tests.support.world import sqlite_only


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setattr(delivery, "POLL_SECONDS", 0.02)
    async with receiving() as started:
        yield started


def received(receiver, path="/hook"):
    return [json.loads(body) for at, _, body in receiver.requests if at == path]


def answering(status, **headers):
    async def answer(request):
        return web.Response(status=status, headers=headers, text="SECRET")

    return answer


async def state(world, hook, **expected):
    async def look():
        found = await world.get(f"/v1/webhooks/{hook['id']}")
        return expected.items() <= found.items() and found

    return await eventually(look)


async def test_two_workers_deliver_the_feed_once_in_order_and_signed(receiver, new_world, capsys):
    world = await new_world(webhook_origins=receiver.url)
    await world.another()
    hook = await world.post("/v1/webhooks", {"url": f"{receiver.url}/hook"})
    of_runs = await world.post("/v1/webhooks", {"url": f"{receiver.url}/runs", "types": ["run.*"]})
    stranger = await world.caller("admin", "other")
    await stranger.run(await stranger.create(), "Hi")
    chat = await world.create()
    runs = [(await world.run(chat, "Hi"))["id"] for _ in range(3)]

    events = await everything(world, after=hook["after"])
    await state(world, hook, after=events[-1]["id"], status="active", waiting_since=None)
    assert received(receiver) == [each | {"timestamp": each["created_at"]} for each in events]
    await eventually(lambda: len(received(receiver, "/runs")) == 3)
    assert [each["data"]["run_id"] for each in received(receiver, "/runs")] == runs
    guide = {}
    exec(blocks(ROOT / "docs/guides/send-events-out.md", "python")[-1][1], guide)
    for path, headers, body in receiver.requests:
        if path == "/hook":
            assert Webhook(hook["secret"]).verify(body, headers)["id"] == headers["webhook-id"]
        else:
            guide["handle"](of_runs["secret"], body, headers)
            with pytest.raises(WebhookVerificationError):
                Webhook(hook["secret"]).verify(body, headers)
    assert capsys.readouterr().out.splitlines() == [f"run.completed {run}" for run in runs]
    stored = repr(await world.store.database.find(WebhookRow, tenant=world.tenant))
    shown = json.dumps([await world.get("/v1/webhooks"), await world.all("/v1/access-log")])
    assert hook["secret"] not in stored + shown
    assert "/hook" not in stored

    await world.delete(f"/v1/webhooks/{hook['id']}")
    await world.run(chat, "Hi")
    await eventually(lambda: len(received(receiver, "/runs")) == 4)
    assert len(received(receiver)) == len(events)


@sqlite_only
async def test_failures_back_off_show_their_state_and_lose_nothing(receiver, new_world):
    world = await new_world(webhook_origins=receiver.url, retry_seconds=1000)
    receiver.answer = answering(307, location=f"{receiver.url}/elsewhere")
    hook = await world.post("/v1/webhooks", {"url": f"{receiver.url}/hook", "types": ["run.*"]})
    chat = await world.create()
    runs = [(await world.run(chat, "Hi"))["id"] for _ in range(2)]
    admin, retry = await Visitor.signed_in(world), f"/webhooks/{hook['id']}/retry"
    for failures, seconds in ((1, 1000), (2, 2000), (3, 3600)):
        if failures > 1:
            await admin.post(f"/console{retry}", 303)
        found = await state(world, hook, status="retrying", failures=failures)
        (row,) = await world.store.database.find(WebhookRow, tenant=world.tenant)
        assert seconds - 1 <= (row.due_at - row.leased_until) / clock.SECOND <= seconds * 1.25
    assert found["waiting_since"] == received(receiver)[0]["created_at"]
    assert "307. Redirects are not followed" in await admin.read("/console/webhooks")
    assert "3 failures in a row" in await onrecord(world.variables, "webhooks", "list")
    auditor = await world.caller("auditor")
    assert (await auditor.get(f"/v1/webhooks/{hook['id']}"))["url"] == receiver.url

    receiver.answer = answering(410)
    await world.post(f"/v1{retry}")
    assert "SECRET" not in str(await state(world, hook, status="stopped", next_attempt_at=None))
    receiver.answer = answering(204)
    await world.post(f"/v1{retry}")
    await state(world, hook, status="active", waiting_since=None, last_error=None)
    assert [each["data"]["run_id"] for each in received(receiver)] == [runs[0]] * 5 + runs[1:]
    assert received(receiver, "/elsewhere") == []


@sqlite_only
async def test_a_silent_receiver_holds_up_only_itself(receiver, new_world):
    async def answer(request):
        await asyncio.sleep(600 if request.path == "/silent" else 0)
        return web.Response()

    receiver.answer = answer
    world = await new_world(webhook_origins=receiver.url, webhook_timeout_seconds=600)
    for path in ("/silent", "/hook"):
        await world.post("/v1/webhooks", {"url": receiver.url + path, "types": ["run.*"]})
    chat = await world.create()
    for count in (1, 2, 3):
        await world.run(chat, "Hi")
        await eventually(lambda count=count: len(received(receiver)) == count)
    assert len(received(receiver, "/silent")) == 1


@sqlite_only
async def test_a_worker_killed_in_a_delivery_leaves_it_to_the_next(receiver, new_world):
    async def hang(request):
        await asyncio.sleep(600)

    receiver.answer = hang
    world = await new_world(with_worker=False, webhook_origins=receiver.url)
    hook = await world.post("/v1/webhooks", {"url": f"{receiver.url}/hook", "types": ["hold.*"]})
    await world.post("/v1/holds", {"name": "Matter", "tenant": True})
    settings = world.variables | {"ONRECORD_WEBHOOK_TIMEOUT_SECONDS": "0.5"}
    async with Process(settings, "worker") as worker:
        await eventually(lambda: receiver.requests)
        worker.send(signal.SIGKILL)
    receiver.answer = answering(200)
    await world.another()
    await state(world, hook, status="active", waiting_since=None)
    first, *_, last = received(receiver)
    assert first == last


@sqlite_only
async def test_only_origins_that_are_listed_now_are_sent_to(receiver, new_world):
    world = await new_world(with_worker=False, webhook_origins=receiver.url)
    for url in (world.url, receiver.url.replace("http:", "https:")):
        assert code_of(await world.post("/v1/webhooks", {"url": url}, status=400)) == (
            "origin_not_allowed"
        )
    for url in ("", "hook", "http://[", receiver.url.replace("//", "//ann:pw@")):
        await world.post("/v1/webhooks", {"url": url}, status=400)
    for wrong in ({"types": ["run.done"]}, {"after": "evt_1"}):
        await world.post("/v1/webhooks", {"url": receiver.url} | wrong, status=400)
    with pytest.raises(Misconfigured, match="ONRECORD_WEBHOOK_ORIGINS"):
        Config.load(webhook_origins=f"{receiver.url}/only-here")

    hook = await world.post("/v1/webhooks", {"url": receiver.url})
    await world.another(webhook_origins=world.url)
    assert "has not listed" in (await state(world, hook, status="retrying"))["last_error"]
    assert receiver.requests == []


@sqlite_only
async def test_a_failover_in_a_delivery_leaves_no_cursor_into_the_lost_history(
    receiver, new_world, monkeypatch
):
    monkeypatch.setattr(delivery, "_MARGIN_SECONDS", 0)
    world = await new_world(
        with_worker=False, webhook_origins=receiver.url, webhook_timeout_seconds=1
    )
    hook = await world.post("/v1/webhooks", {"url": f"{receiver.url}/hook", "types": ["hold.*"]})
    replica, read = Replica(world), feed.read

    async def lag_and_read(*arguments):
        monkeypatch.setattr(feed, "read", read)
        await replica.take()
        await world.post("/v1/holds", {"name": "Lost", "tenant": True})
        return await read(*arguments)

    async def fail_over(request):
        receiver.answer = answering(200)
        await replica.promote()
        promoted.set()
        return web.Response()

    promoted, receiver.answer = asyncio.Event(), fail_over
    monkeypatch.setattr(feed, "read", lag_and_read)
    await world.another()
    await promoted.wait()
    await world.post("/v1/holds", {"name": "Kept", "tenant": True})
    await eventually(lambda: len(received(receiver)) == 2)
    await state(world, hook, status="active", waiting_since=None)
