"""Replays in the console and on the command line."""

import asyncio
import re
import threading

from store.simulator import Fault, Reply
from tests.console.visiting import Visitor, call_id, cells, links, message_id, with_results, words
from tests.support.api import eventually
from tests.support.commands import onrecord
from tests.support.world import sqlite_only

RESULTS = [f"{fact}.{' Nothing else.' * 20}" for fact in ("No <nuts>", "Porch", "Tuesdays")]


async def forgetful(world):
    world.sim.responder = lambda seen: (
        "Have the soup." if "nuts" in seen.text else "Have the satay."
    )
    conversation = await with_results(world, RESULTS)
    return conversation, call_id(conversation, 4)


def form_on(page):
    (form,) = re.findall(r'(?s)<form[^>]*method="post" action="[^"]*/replay".*?</form>', page)
    return dict(re.findall(r'name="(\w+)" value="([^"]*)"', form))


@sqlite_only
async def test_the_estimate_comes_first_and_a_double_click_spends_once(world):
    conversation, call = await forgetful(world)
    visitor, path = await Visitor.signed_in(world), f"/console/calls/{call}/replay"
    drawn = cells(await visitor.get(f"/console/conversations/{conversation}"))
    assert path in links(await visitor.get(f"/console/calls/{call}"))
    listed = await visitor.get(path, phrase="nuts", samples=2)
    assert "No &lt;<mark>nuts</mark>&gt;" in listed
    assert "Porch" not in listed
    page = await visitor.get(next(each for each in links(listed) if "restore=3.0" in each))
    assert "To restore 1 block" in words(page)
    assert "Estimated cost $" in words(page)
    assert len(world.sent) == 4

    release = threading.Event()
    world.sim.responder, answer = (
        lambda seen: Reply(answer(seen), hold=release),
        world.sim.responder,
    )
    other = await Visitor.signed_in(world)
    clicks = await asyncio.gather(*(visitor.post(path, 303, **form_on(page)) for _ in range(2)))
    (result,) = {each.headers["location"] for each in clicks}
    assert "refresh" in (await other.http.get(result)).headers
    release.set()

    async def ended():
        response = await other.http.get(result)
        return "refresh" not in response.headers and response.text

    page = await eventually(ended)
    assert len(world.sent) == 8
    assert re.findall(r"Have the (\w+)", page) == ["satay"] * 3 + ["soup"] * 2
    assert "evidence, not proof" in page
    assert result in links(await visitor.get(path))
    sample = await visitor.read(f"/console/calls/{call_id(conversation, 8)}")
    assert "This call is a replay of call 4" in sample
    assert "Blanked or left out by this replay." in sample
    assert "The application" not in sample
    assert cells(await visitor.get(f"/console/conversations/{conversation}")) == drawn


@sqlite_only
async def test_the_page_says_why_a_replay_cannot_be_made(world, quick_changes):
    conversation, call = await forgetful(world)
    auditor = await Visitor.signed_in(world, (await world.caller("auditor")).key)
    path = f"/console/calls/{call}/replay"
    assert "An admin can let auditors make one" in await auditor.read(path)
    await auditor.post(path, 403)
    admin = await Visitor.signed_in(world)
    await admin.post("/console/policy/rules", 303, auditors_may_replay="1")
    world.sim.script(Fault("400"))
    await world.run(conversation, "Again")
    failed = await auditor.read(f"/console/calls/{call_id(conversation, 5)}/replay")
    assert "has no answer on record" in failed
    assert "is not one that was cleared" in await auditor.read(path, 400, restore="1.0")
    await world.set_policy(limits={"budget_tokens": 1})
    refused = await auditor.post(path, 429, **form_on(await auditor.get(path)))
    assert "budget of 1 tokens a month is used up" in words(refused.text)
    assert len(world.sent) == 5


@sqlite_only
async def test_a_sample_that_failed_is_no_failure_of_the_conversation(world):
    conversation, call = await forgetful(world)
    world.sim.script(Fault("400"), Fault("400"))
    report = await world.post(f"/v1/calls/{call}/replay", {"restore": "all", "samples": 1})
    assert report["as_was"][0]["status"] == "failed"
    visitor = await Visitor.signed_in(world)
    page = await visitor.read(f"/console/conversations/{conversation}/transcript")
    assert "failed" not in page.lower()


@sqlite_only
async def test_the_command_shows_the_three_side_by_side(world):
    conversation, call = await forgetful(world)
    variables, block = world.variables | {"COLUMNS": "150"}, f"{message_id(conversation, 3)}:0"
    planned = await onrecord(variables, "replay", call, "--dry-run")
    assert block in planned
    assert "6 calls will read about" in planned
    assert len(world.sent) == 4
    shown = await onrecord(variables, "replay", call, "--restore", block, "--samples", "1")
    assert re.search(r"Have the satay\. +Have the satay\. +Have the soup\.", shown)
    assert re.search(r"1 block cleared .* 1 block cleared .* 1 block seen", shown)
    assert "evidence, not proof" in shown
    assert "Simulated" in shown
