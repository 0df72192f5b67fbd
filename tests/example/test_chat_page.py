import threading

import pytest
from playwright.async_api import expect

from store import example
from store.simulator import Fault, Reply
from tests.support.api import eventually
from tests.support.messages import text, text_of

ANSWER = "<img src=x onerror=alert(1)> & 한글\n\n" + " ".join(f"word{n}" for n in range(80))


@pytest.fixture
async def world(new_world):
    return await new_world(with_worker=False)


@pytest.fixture
async def chat(world, page):
    """The page, opened with a user token, on a service that has it mounted."""
    served = await world.serve()
    example.mount(served.app)
    token = (await world.mint("ada")).key
    expect.set_options(timeout=20_000)
    await page.goto(f"{served.url}/chat#token={token}")
    return page


def click(page, name):
    return page.get_by_role("button", name=name, exact=True).last.click()


async def say(page, words):
    await page.get_by_label("Message", exact=True).fill(words)
    await page.keyboard.press("Enter")


async def ends_with(world, page, texts):
    """Wait until the page is at rest with exactly these texts, and check that the store agrees."""

    async def is_shown():
        shown = await page.locator("article .text").all_text_contents()
        return shown == texts and await page.locator("#send").is_visible()

    await eventually(is_shown)
    stored = await world.messages(page.url.partition("&chat=")[2])
    assert list(filter(None, map(text_of, stored))) == texts


async def test_a_reload_in_mid_answer_and_a_second_tab_end_with_the_stored_text(world, chat):
    hosts, hold = set(), threading.Event()
    chat.context.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    world.sim.script(Reply(ANSWER, hold=hold, delay=0.002))
    await say(chat, "<b>Hello</b>")
    await expect(chat.locator(".assistant .text")).to_contain_text("<img")

    await chat.reload()
    second = await chat.context.new_page()
    await second.goto(chat.url)
    for tab in (chat, second):
        await expect(tab.locator(".assistant .text")).to_contain_text("<img")
        await expect(tab.locator("#stop")).to_be_visible()
    hold.set()

    for tab in (chat, second):
        await ends_with(world, tab, ["<b>Hello</b>", ANSWER])
        await expect(tab.locator("nav a")).to_have_text(["<b>Hello</b>"])
    world.sim.script("In both tabs.")
    await say(second, "More")
    await ends_with(world, chat, ["<b>Hello</b>", ANSWER, "More", "In both tabs."])
    assert len(hosts) == 1
    assert len(world.sent) == 2


async def test_stop_regenerate_edit_and_switching_all_go_through_the_store(world, chat):
    hold = threading.Event()
    world.sim.script(Reply(ANSWER, hold=hold))
    await say(chat, "First")
    await expect(chat.locator(".assistant .text")).to_contain_text("<img")
    so_far = await chat.locator(".assistant .text").text_content()
    await click(chat, "Stop")
    await ends_with(world, chat, ["First", so_far])
    await expect(chat.get_by_text("Stopped")).to_be_visible()
    hold.set()

    world.sim.script(Fault("cut", after=6, reply=Reply(ANSWER, delay=0.02)), "Again.", "Edited.")
    await click(chat, "Regenerate")
    await ends_with(world, chat, ["First", "Again."])
    await click(chat, "Edit")
    await chat.get_by_label("Edit message").fill("Second")
    await click(chat, "Save")
    await ends_with(world, chat, ["Second", "Edited."])
    await click(chat, "Previous version")
    await ends_with(world, chat, ["First", "Again."])
    await expect(chat.locator(".switcher")).to_contain_text(["1 / 2", "2 / 2"])
    await click(chat, "Previous version")
    await ends_with(world, chat, ["First", so_far])

    async def answer_once_it_has_failed(route):
        response = await route.fetch()
        await world.ended(await response.json())
        await route.fulfill(response=response)

    await chat.route("**/runs", answer_once_it_has_failed, times=1)
    world.sim.script(Fault("400"), "At last.")
    await chat.get_by_role("link", name="New chat").click()
    await expect(chat.locator("#welcome")).to_be_visible()
    await say(chat, "Other")
    await expect(chat.get_by_role("alert")).to_contain_text("cannot answer")
    await click(chat, "Try again")
    await ends_with(world, chat, ["Other", "At last."])
    await chat.get_by_role("link", name="First").click()
    await ends_with(world, chat, ["First", so_far])


async def test_compacting_is_shown_and_its_summary_is_not(world, chat):
    summary = {"type": "compaction", "content": "Private summary."}
    hold = threading.Event()
    world.sim.script(Reply([summary], "compaction", hold=hold), [summary, text("After it.")])
    await say(chat, "Long")
    await chat.wait_for_selector("#status:has-text('Compacting')", timeout=20_000)
    hold.set()
    await ends_with(world, chat, ["Long", "After it."])
    assert "Private" not in await chat.content()

    await chat.goto(chat.url.partition("#")[0] + "#token=wrong")
    await expect(chat.get_by_role("alert")).to_contain_text("no longer valid")
