"""Finding and reading in a browser, from an empty store to the answer."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect

from store.access.keys import ApiKeys
from store.console import sign_in_link
from store.console.pages import measure
from store.upstream.client import Upstream
from tests.console.visiting import call_id, with_results
from tests.support.messages import assistant, user

expect.set_options(timeout=30_000)


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
async def page(world, page):
    admin = await world.store.shared(ApiKeys).authenticate(world.key)
    await page.goto(world.url + sign_in_link(world.store, admin.actor))
    return page


async def find(page, words):
    await page.get_by_role("link", name="Find", exact=True).click()
    await page.get_by_label("Text").fill(words)
    await page.keyboard.press("Enter")


async def test_a_hit_and_asks_links_open_at_the_words_and_a_long_transcript_can_be_jumped(
    world, page
):
    said = [f"Line {n}\n" + "filler\n" * 8 for n in range(1, 241)]
    said[150] += "filler\n" * 200 + "The zeppelin is late."
    messages = [(assistant if n % 2 else user)(each) for n, each in enumerate(said)]
    conversation = await world.create(title="Airship trip", messages=messages)
    await world.run(conversation, "And now?")

    await find(page, "airship")
    await expect(page.locator("tbody mark")).to_have_text("Airship")
    await find(page, "zeppelin")
    await expect(page.locator("tbody")).to_contain_text("Airship trip")
    await expect(page.locator(".hit")).to_contain_text("The zeppelin is late.")
    await page.get_by_role("link", name="Message 151").click()
    await expect(page.locator("mark")).to_be_in_viewport()

    await page.get_by_label("Go to message").fill("999")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Go to message")).to_have_value("999")
    await expect(page.get_by_label("Go to message")).to_have_accessible_description(
        "There is no message 999."
    )
    await page.get_by_label("Go to message").fill("77")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Line 77")).to_be_in_viewport()

    await page.get_by_label("Conversation").get_by_role("link", name="Ask").click()
    await page.get_by_label("Phrase").fill("zeppelin is late")
    await page.keyboard.press("Enter")
    for name in ("Call 1", "Message 151"):
        await page.get_by_role("link", name=name, exact=True).click()
        await expect(page.locator(".words mark").first).to_be_in_viewport()
        await page.go_back()


async def test_words_in_a_tool_result_are_found_without_a_user_or_a_date(world, page):
    await with_results(world, ["A severe peanut allergy."], title="Family booking")
    await find(page, "allergy")
    await expect(page.locator("tbody")).to_contain_text("Family booking")
    await page.get_by_role("link", name="Message 3").click()
    await expect(page.locator("mark")).to_have_text("allergy")

    await world.create(messages=[user("Any allergy?")])
    await find(page, "allergy")
    await page.get_by_role("link", name="Look in tool results too").click()
    await expect(page.locator("tbody mark")).to_have_count(2)


async def test_a_reader_switches_between_the_versions_of_a_message(world, page):
    conversation = await world.create()
    world.sim.script("Paris.", "Lyon.", "Rome.")
    await world.run(conversation, "Capital of France?")
    question = (await world.messages(conversation))[0]["id"]
    await world.run(conversation, parent_id=question)
    await world.run(conversation, "Capital of Italy?", parent_id="root")
    await find(page, "paris")
    await page.get_by_role("link", name="Message 2").click()
    main = page.get_by_role("main")
    await expect(main).to_contain_text("This is another version")
    await expect(main).to_contain_text("Regenerated: version 1 of 2")
    await page.get_by_label("Versions of message 2").get_by_text("Later version").click()
    await expect(main).to_contain_text("Lyon.")
    await page.reload()
    await page.get_by_label("Versions of message 1").get_by_text("Later version").click()
    await expect(main).to_contain_text("Edited: version 2 of 2")
    await expect(main).to_contain_text("Rome.")
    await expect(main).not_to_contain_text("This is another version")


async def test_measuring_shows_that_it_is_at_work_and_happens_once(world, page, monkeypatch):
    conversation = await with_results(world, ["short", *["a long result " * 20] * 3])
    may_count, count = asyncio.Event(), Upstream.count_tokens

    async def slowly(*arguments, **options):
        await may_count.wait()
        return await count(*arguments, **options)

    monkeypatch.setattr(Upstream, "count_tokens", slowly)
    monkeypatch.setattr(measure, "SILENT_SECONDS", 0.3)
    monkeypatch.setattr(measure, "_HOLD_SECONDS", 0.2)
    call = call_id(conversation, 5)
    await page.goto(f"{world.url}/console/calls/{call}")
    try:
        await page.get_by_role("button", name="Measure").dblclick()
        await expect(page.get_by_role("progressbar")).to_be_visible()
        await page.reload()
        await expect(page.get_by_role("status")).to_contain_text("Measuring call 5")
    finally:
        may_count.set()
    await expect(page.get_by_role("status")).to_contain_text("Measured.")
    await page.reload()
    await page.go_back()
    assert (await world.get(f"/v1/calls/{call}/view"))["versions"] == 2
    assert len(await world.all("/v1/access-log", kind="measure")) == 1


async def test_a_wrong_period_is_mended_in_place_and_last_months_cost_is_exported(world, page):
    await world.run(await world.create(user="ann"), "Hello")
    await page.get_by_role("link", name="Cost").click()
    await page.get_by_label("User", exact=True).fill("ann")
    await page.get_by_label("From").fill("2026-03-02")
    await page.get_by_label("To", exact=True).fill("2026-03-01")
    await page.get_by_role("button", name="Show").click()
    wrong = page.get_by_label("To", exact=True)
    await expect(wrong).to_have_accessible_description("The period ends before it begins.")
    await expect(wrong).to_have_value("2026-03-01")
    await expect(page.get_by_label("User", exact=True)).to_have_value("ann")

    await page.get_by_role("link", name="This month").click()
    await expect(page.get_by_role("main")).to_contain_text("1 call")
    await page.get_by_role("link", name="Last month").click()
    await expect(page.get_by_role("main")).to_contain_text("No calls to count")
    async with page.expect_download() as started:
        await page.get_by_role("link", name="Export CSV").click()
    last = datetime.now(UTC).date().replace(day=1) - timedelta(1)
    name = f"cost-by-day-{last.replace(day=1)}-to-{last}.csv"
    assert (await started.value).suggested_filename == name
