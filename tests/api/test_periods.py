"""Every `since` and `until` takes a date or a time."""

from datetime import UTC, datetime, timedelta

import pytest

from store.api.routing import ROUTES
from store.records import clock
from tests.console.visiting import Visitor
from tests.support.world import sqlite_only

PATHS = {"/v1/conversations", "/v1/scan", "/v1/usage", "/v1/access-log", "/v1/export"}


@sqlite_only
async def test_each_route_takes_both_forms_and_refuses_anything_else(world):
    await world.run(await world.create(user="u1"), "Hello")
    now = datetime.now(UTC)
    hour = timedelta(hours=1)
    routes = [r for r in ROUTES if "until" in getattr(r.query, "__struct_fields__", ())]
    assert {route.path for route in routes} >= PATHS

    async def ask(path, since, until):
        params = {"since": str(since), "until": str(until)}
        params |= {"phrase": "Hello"} if path == "/v1/scan" else {}
        return await world.http.get(path, params=params, headers={"x-api-key": world.key})

    for path in PATHS:
        for bounds in (((now - hour).date(), now.date()), (now - hour, (now + hour).isoformat())):
            found = await ask(path, *bounds)
            assert found.status_code == 200, path
            assert path == "/v1/export" or found.json()["data"], path
        later = await ask(path, now + hour, now + 2 * hour)
        assert later.status_code == 404 if path == "/v1/export" else later.json()["data"] == []
        assert "since: give a date" in (await ask(path, "yesterday", now)).text
        backwards = await ask(path, now.date() + timedelta(1), now.date())
        assert backwards.status_code == (200 if path == "/v1/conversations" else 400), path


@pytest.mark.parametrize("group_by", ["day", "user", "model", "conversation"])
async def test_usage_between_two_times_counts_the_calls_between_them(world, monkeypatch, group_by):
    first = (clock.now() // clock.DAY + 1) * clock.DAY
    times = [first + hours * 3600 * clock.SECOND for hours in (1, 13, 30, 50, 62)]
    chats = [await world.create(user=f"u{number}") for number in range(2)]
    real = clock.now
    for number, at in enumerate(times):
        shift = at - real()
        monkeypatch.setattr(clock, "now", lambda ahead=shift: real() + ahead)
        await world.run(chats[number % 2], "Hello " * (number + 1))
    calls = [call for chat in chats for call in await world.calls(chat)]
    calls.sort(key=lambda call: call["started_at"])
    for low, high in ((1, 4), (0, 1), (3, 4), (2, 2), (1, None)):
        period = {"since": calls[low]["started_at"]}
        period |= {"until": calls[high]["started_at"]} if high else {}
        report = await world.get("/v1/usage", group_by=group_by, **period)
        expected = sum(call["usage"]["input_tokens"] for call in calls[low:high])
        assert report["total"]["calls"] == len(calls[low:high])
        assert report["total"]["usage"]["input_tokens"] == expected
        assert sum(row["usage"]["input_tokens"] for row in report["data"]) == expected
        theirs = await world.get("/v1/usage", group_by=group_by, user="u1", **period)
        assert theirs["total"]["calls"] == len(range(5)[low:high][1 - low % 2 :: 2])


@sqlite_only
async def test_from_after_to_is_an_error_beside_the_field_on_every_page(world):
    visitor = await Visitor.signed_in(world)
    for path, more in (("", {}), ("/cost", {}), ("/cost/clearings", {}), ("/ask", {"phrase": "a"})):
        page = await visitor.get(
            f"/console{path}", 400, since="2026-03-02", until="2026-03-01", **more
        )
        assert 'id="error-until" role="alert">The period ends before it begins.' in page
        assert 'value="2026-03-02"' in page
        assert 'value="2026-03-01"' in page
