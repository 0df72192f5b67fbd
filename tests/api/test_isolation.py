"""Every route in the table, tried with other people's ids and with each lesser role."""

import io
import re
import typing
import zipfile

import pytest

from store.records.callers import KeyRole
from tests.api.requests import NAMING, REFUSED, Holdings, every_route, naming_fields, send, uses_up
from tests.support.api import Api
from tests.support.messages import user
from tests.support.world import sqlite_only

PUBLIC = {"/healthz", "/readyz"}
NEVER_FOR_USERS = re.compile(r"calls|context|usage|memory|preview|repair|^/v1/messages")
NEVER_SHOWN = ("SECRET", "signature", "call_", "cost", "tokens", "claude-", "tool_use")


pytestmark = pytest.mark.usefixtures("quick_changes")


async def state_of(world, victim):
    ids = victim.ids
    path = f"/v1/conversations/{ids['conversation']}"
    return [
        *[await world.get(path + each) for each in ("", "/messages", "/runs", "/branches")],
        await world.get("/v1/conversations", user=ids["user"]),
        await world.get("/v1/memory/versions", user=ids["user"]),
        await world.get("/v1/user_limits", user=ids["user"]),
        await world.get("/v1/holds", conversation_id=ids["conversation"]),
        await world.get(f"/v1/holds/{ids['hold']}"),
        await world.get("/v1/tenant"),
        [key for key in await world.all("/v1/keys") if key["id"] == ids["key"]],
        await victim.api.get(path),
    ]


def never_issued(public_id):
    """An id of the same form that nobody has."""
    return re.sub(r"(?<=_)[0-9a-f]{12,16}", lambda found: "0" * len(found[0]), public_id)


def readable(response):
    if response.headers["content-type"] != "application/zip":
        return response.text
    with zipfile.ZipFile(io.BytesIO(response.content)) as bundle:
        return b"".join(map(bundle.read, bundle.namelist())).decode()


async def attack(route, attacker, victim):
    """Each of the victim's ids in turn among the attacker's own, and then all of them together."""
    slots = naming_fields(route)
    in_path = [slot for slot in slots if slot[0] == "path"]
    for chosen in (*([slot] for slot in slots), in_path, slots):
        stolen = {slot: victim.ids[NAMING[slot[1]]] for slot in chosen}
        if not stolen:
            continue
        where = f"{route.method} {route.path} with {stolen}"
        response = await send(route, attacker, stolen)
        assert response.status_code < 500, where
        for private in ("VICTIM", victim.ids["never named"]):
            assert private not in readable(response), where
        named = {slot: value for slot, value in stolen.items() if never_issued(value) != value}
        if set(named) & set(in_path) and chosen != slots:
            assert response.status_code == 404, where
        if named and response.status_code != 200:
            absent = await send(
                route, attacker, stolen | {s: never_issued(named[s]) for s in named}
            )
            assert never_issued(response.text) == never_issued(absent.text), where


async def test_no_route_reaches_another_tenant_or_another_user(world):
    victim = await Holdings.of(world, world, "user", "ann", "hello VICTIM", "VICTIM SECRET")
    victim.ids["never named"] = await world.create(user="ann", messages=[user("hello")])
    before = await state_of(world, victim)
    stranger = await world.caller("admin", "other")
    holdings = {}
    for route in every_route():
        attackers = [(stranger, "admin", None)] if route.roles else []
        if "user" in route.roles:
            attackers += [(stranger, "user", "ann"), (world, "user", "bob")]
        for who in attackers:
            if who not in holdings:
                holdings[who] = await Holdings.of(world, *who)
            await attack(route, holdings[who], victim)
        if route.method != "GET":
            assert await state_of(world, victim) == before, f"{route.method} {route.path}"
        if uses_up(route):
            holdings.clear()
    assert not any(b"VICTIM" in request.body for request in world.sent[2:])


@sqlite_only
async def test_each_route_works_for_its_roles_and_refuses_the_others(world):
    roles = (*typing.get_args(KeyRole), "user")
    shared = {role: await Holdings.of(world, world, role) for role in roles}
    for route in every_route():
        name, where = route.handler.__name__, f"{route.method} {route.path}"
        naming_fields(route)
        for key in ("onr_unknown", "onr_user.unknown"):
            response = await send(route, shared["admin"], api=Api(world.http, key))
            assert response.status_code == (200 if route.path in PUBLIC else 401), where
        assert not ("user" in route.roles and NEVER_FOR_USERS.search(route.path)), where

        for role in roles if route.roles else ():
            is_allowed, owner = role in route.roles, shared[role]
            is_allowed &= (name, role) != ("replay_call", "auditor")  # That takes a policy.
            if is_allowed and uses_up(route):
                owner = await Holdings.of(world, world, role)
            path = f"/v1/conversations/{owner.ids['conversation']}"
            must_not_change = route.method != "GET" and (role == "auditor" or not is_allowed)
            before = must_not_change and await world.get(path)
            response = await send(route, owner)
            expected = REFUSED.get(name, 200) if is_allowed else 403
            assert response.status_code == expected, f"{where} as {role}: {response.text}"
            if must_not_change:
                assert await world.get(path) == before, f"{where} as {role}"
            if role == "user" and is_allowed:
                assert not [word for word in NEVER_SHOWN if word in response.text], where


@sqlite_only
async def test_nothing_is_served_outside_the_table_but_the_console_and_the_schema(world):
    served, table = (await world.serve(with_worker=False)).app.routes, every_route()
    guarded = [route.respond for route in table]  # Under whatever path, it checks key and role.
    outside = {each.path for each in served if getattr(each, "endpoint", None) not in guarded}
    assert {path for path in outside if not path.startswith("/console")} <= {"/openapi.json", "/"}
