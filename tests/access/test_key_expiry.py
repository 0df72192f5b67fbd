"""A key that expires stops working, and so does all that was issued in its name."""

import asyncio
import json
from datetime import datetime, timedelta

from store.db.statements import changed, update
from store.db.tables.access import ApiKey
from store.evidence import verification
from tests.console.visiting import Visitor
from tests.support.api import Api, eventually
from tests.support.commands import onrecord
from tests.support.travel import travel
from tests.support.world import sqlite_only


async def test_a_key_its_tokens_and_its_sessions_end_when_it_expires(world, monkeypatch):
    created = await world.post("/v1/keys", {"role": "admin", "expires_in": 600})
    admin = Api(world.http, created["key"])
    minted = await admin.post(
        "/v1/tokens", {"user": "ann", "settings": {"model": "m", "max_tokens": 9}}
    )
    assert minted["expires_at"] == created["expires_at"]
    visitor = await Visitor.signed_in(world, admin.key)

    travel(monkeypatch, seconds=600)
    assert "expired" in (await admin.get("/v1/keys", status=401))["error"]["message"]
    await Api(world.http, minted["token"]).get("/v1/conversations", status=401)
    await visitor.get("/console", 303)
    assert [key["expires_at"] for key in await world.all("/v1/keys")] == [
        None,
        created["expires_at"],
    ]
    await world.post("/v1/keys", {"role": "app", "expires_in": 0}, status=400)

    assert (await verification.verify_tenant(world.store, world.tenant, None)).ok
    row = await world.store.database.get(ApiKey, id=created["id"])
    await world.store.database.commit([update(row, changed(row, expires_at=None))])
    assert not (await verification.verify_tenant(world.store, world.tenant, None)).ok


@sqlite_only
async def test_a_wait_for_a_run_ends_when_its_key_expires(new_world, monkeypatch):
    world = await new_world(with_worker=False)
    app = Api(world.http, (await world.post("/v1/keys", {"role": "app", "expires_in": 600}))["key"])
    conversation = await app.create()
    waiting = asyncio.create_task(app.run(conversation, "Hi", status=401))
    await eventually(lambda: world.all(f"/v1/conversations/{conversation}/runs"))
    travel(monkeypatch, seconds=600)
    assert "The API key" in (await waiting)["error"]["message"]


@sqlite_only
async def test_the_command_makes_a_key_that_expires(world):
    await onrecord(world.variables, "keys", "create", "--role", "app", "--expires-in-days", "30")
    key = json.loads(await onrecord(world.variables, "keys", "list", "--json"))["data"][-1]
    created_at, expires_at = (
        datetime.fromisoformat(key[name]) for name in ("created_at", "expires_at")
    )
    assert expires_at - created_at == timedelta(days=30)
