import threading

import pytest
from playwright.async_api import expect

from scripts import bundle_client, generate_typescript
from store import example
from store.simulator import Fault, Reply
from tests.support.api import eventually
from tests.support.messages import TOOLS, text, text_of, tool_result, tool_use
from tests.support.world import sqlite_only

ANSWER = "<img src=x onerror=alert(1)> & 한글\n" + " ".join(f"word{n}" for n in range(80))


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
    stored = await world.messages(page.url.partition("chat=")[2])
    assert list(filter(None, map(text_of, stored))) == texts


async def test_a_reload_in_mid_answer_and_a_second_tab_end_with_the_stored_text(world, chat):
    hosts, hold = set(), threading.Event()
    chat.context.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    world.sim.script(Reply(ANSWER, hold=hold, delay=0.002))
    await say(chat, "<b>Hello</b>")
    await expect(chat.locator(".assistant .text")).to_contain_text("<img")

    await chat.reload()
    second = await chat.context.new_page()
    await second.goto(await chat.locator("nav a").evaluate("link => link.href"))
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
    await expect(chat.get_by_role("alert")).to_contain_text("Sign in again")


@sqlite_only
async def test_back_does_not_reach_the_user_who_had_the_tab_before(world, chat):
    world.sim.script("Private.")
    await say(chat, "Mine")
    await ends_with(world, chat, ["Mine", "Private."])
    await chat.get_by_role("link", name="New chat").click()
    await expect(chat.locator("#welcome")).to_be_visible()
    await chat.goto(f"{chat.url.partition('#')[0]}#token={(await world.mint('bob')).key}")
    await expect(chat.locator("nav a")).to_have_count(0)
    for alert in ("", "no conv", ""):
        await chat.go_back()
        assert "token" not in chat.url
        await expect(chat.get_by_role("alert", include_hidden=True)).to_contain_text(alert)
        await expect(chat.locator("nav a, article")).to_have_count(0)


@sqlite_only
async def test_trying_again_after_a_tool_has_run_goes_on_from_its_result(world, chat):
    token = (await world.mint("ada", {"tools": TOOLS})).key
    await chat.goto(f"{chat.url.partition('#')[0]}#token={token}")
    await chat.reload()
    world.sim.script([tool_use("a")], Fault("400"), "Refunded.")
    await say(chat, "Refund")
    await expect(chat.get_by_role("status")).to_have_text("Using a tool…")
    await expect(chat.get_by_role("button", name="Try again")).to_have_count(0)
    path = f"/v1/conversations/{chat.url.partition('chat=')[2]}"
    claim = await world.post(f"{path}/claim")
    results = {"claim_id": claim["id"], "results": [tool_result("a", "RESULT")]}
    await world.post(f"{path}/tool_results", results)
    await click(chat, "Try again")
    await expect(chat.locator("article .text")).to_have_text(["Refund", "Refunded."])
    assert b"RESULT" in world.sent[-1].body


MARKDOWN = """# Plan
**Bold**, *slanted*, `a<b` and snake_case_name. [Docs](https://example.com/a_(b))

- one
  1. inner
- two

| A | B |
| - | - |
| 1 | 2 |

```html
<script>alert(1)</script>
```
[Run](javascript:alert(1)) ![Pixel](https://example.com/leak.png) <iframe src=x>
"""


@sqlite_only
async def test_markdown_is_rendered_and_can_neither_run_nor_load_anything(world, chat):
    world.sim.script(MARKDOWN + "\n" + "> " * 5000 + "\n\n" + "**[`_ " * 5000)
    await say(chat, "**As typed**")
    await expect(chat.get_by_role("button", name="Regenerate")).to_be_visible()
    reply = chat.locator(".assistant .text")
    expected = {"h2": "Plan", "strong": "Bold", "em": "slanted", "ul ol li": "inner", "td": "1"}
    for selector, words in (expected | {"pre": "<script>alert(1)</script>"}).items():
        await expect(reply.locator(selector).first).to_have_text(words)
    await expect(reply).to_contain_text("snake_case_name")
    await expect(reply.locator("img, script, iframe")).to_have_count(0)
    links = await reply.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert links == ["https://example.com/a_(b)", "https://example.com/leak.png"]
    await expect(chat.locator(".user .text")).to_have_text("**As typed**")


@sqlite_only
async def test_on_a_phone_a_user_attaches_rates_switches_names_and_removes(world, chat):
    await chat.set_viewport_size({"width": 360, "height": 700})
    files = [
        {"name": "한.csv", "mimeType": "application/vnd.ms-excel", "buffer": "a,é\n".encode()},
        {"name": "a.zip", "mimeType": "application/zip", "buffer": b"PK"},
    ]
    await chat.locator("#picker").set_input_files(files)
    await expect(chat.get_by_role("alert")).to_contain_text("a.zip cannot be attached")
    world.sim.script("One.", "Two.", "Sales figures")
    await say(chat, "Read it")
    await click(chat, "Regenerate")
    await expect(chat.locator(".switcher")).to_contain_text("2 / 2")
    await expect(chat.locator(".file")).to_have_text(["한.csv"])
    assert world.sent[0].json["messages"][0]["content"][0]["source"]["data"] == "a,é\n"

    arrow = chat.get_by_role("button", name="Previous version")
    box = await arrow.bounding_box()
    assert min(box["width"], box["height"]) >= 44
    await arrow.press("Enter")
    await expect(chat.locator(".assistant .text")).to_have_text("One.")
    await expect(arrow).to_be_focused()

    await click(chat, "Good answer")
    await expect(chat.get_by_role("button", pressed=True)).to_have_text("Good")
    assert [each["rating"] for each in await world.all("/v1/feedback")] == ["up"]
    await click(chat, "Suggest title")
    await expect(chat.locator("h1")).to_have_text("Sales figures")
    assert await chat.evaluate("document.documentElement.scrollWidth") == 360

    chat.on("dialog", lambda dialog: dialog.accept())
    await click(chat, "Chats")
    await click(chat, "Remove Sales figures")
    await expect(chat.locator("nav a, article")).to_have_count(0)


def test_the_types_and_the_bundle_of_the_client_are_current():
    assert generate_typescript.FILE.read_text() == generate_typescript.source(), (
        "Run `make client`."
    )
    is_current = bundle_client.BUNDLE.read_text().startswith(bundle_client.heading())
    assert is_current, "Run `python -m scripts.bundle_client`."
