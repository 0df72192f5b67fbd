"""A form that is sent twice acts once, whichever process gets each copy."""

import asyncio
import re

from store.access import submissions
from store.db.tables.access import FormSubmission
from store.errors import Unavailable
from store.retention import holds
from tests.console.visiting import Visitor, words
from tests.support.world import sqlite_only

HOLD = {"name": "Matter", "user": "ann", "form_id": "a1"}


async def names(world):
    return [hold["name"] for hold in await world.all("/v1/holds")]


async def test_copies_that_reach_two_processes_together_act_once_and_get_one_answer(world):
    here = await Visitor.signed_in(world)
    there = Visitor((await world.another(with_worker=False)).http)
    there.http.cookies, there.token = here.http.cookies, here.token
    copies = [each.post("/console/holds", 303, **HOLD) for each in (here, there) * 3]
    answers = [*await asyncio.gather(*copies), await there.post("/console/holds", 303, **HOLD)]
    assert len({each.headers["location"] for each in answers}) == 1
    assert await names(world) == ["Matter"]
    (row,) = await world.store.database.find(FormSubmission)
    assert b"console" not in row.answer

    await here.post("/console/holds", 303, **HOLD | {"name": "Typed again after Back"})
    await here.post("/console/holds", 303, **HOLD | {"form_id": "a2"})
    assert await names(world) == ["Matter", "Typed again after Back", "Matter"]


@sqlite_only
async def test_every_form_that_is_drawn_has_an_id_of_its_own(world):
    visitor = await Visitor.signed_in(world)
    pages = await visitor.get("/console/evidence") + await visitor.get("/console/evidence")
    found = re.findall(r'name="form_id" value="(\w+)"', pages)
    assert len(set(found)) == pages.count('method="post"') > 2


@sqlite_only
async def test_a_refused_form_may_be_sent_again_but_not_one_that_may_have_acted(world, monkeypatch):
    visitor, place = await Visitor.signed_in(world), holds.place
    for _ in range(2):
        await visitor.post("/console/holds", 400, **HOLD | {"user": ""})
    started, go_on = asyncio.Event(), asyncio.Event()

    async def commits_but_reports_failure(*arguments):
        await place(*arguments)
        started.set()
        await go_on.wait()
        raise Unavailable("The connection was lost.")

    monkeypatch.setattr(holds, "place", commits_but_reports_failure)
    monkeypatch.setattr(submissions, "WAIT_SECONDS", 0)
    first = asyncio.create_task(visitor.post("/console/holds", 503, **HOLD))
    await started.wait()
    assert "still being" in words((await visitor.post("/console/holds", 409, **HOLD)).text)
    go_on.set()
    await first
    assert "failed midway" in words((await visitor.post("/console/holds", 409, **HOLD)).text)
    assert await names(world) == ["Matter"]
