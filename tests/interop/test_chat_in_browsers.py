"""The chat page and the React example, on PostgreSQL and Redis, behind two API processes."""

import asyncio
import secrets
import signal
import threading
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import expect

from store.simulator import Fault, Reply
from tests.interop.typescript import project, run, tool  # noqa: F401
from tests.support.api import eventually
from tests.support.balancer import Balancer
from tests.support.commands import Process
from tests.support.messages import text, tool_use
from tests.support.world import World

# ruff: noqa: F811

LONG = " ".join(f"word{n}" for n in range(60))
SIX = ["Q1", "A1", "Q2", "A2", "Q3", "A3"]
TOO_LONG = Fault("400", message="prompt is too long: 300000 tokens > 200000 maximum")
HTML = '<!doctype html><meta charset="utf-8"><div id="root"></div><script src="/app.js"></script>'


@pytest.fixture(scope="module")
async def world(postgres, redis_server, tmp_path_factory):
    """`processes` serve the browser through `balancer`. The world's own service only sets up."""
    environment = {
        "data_dir": tmp_path_factory.mktemp("data"),
        "database_url": await asyncio.to_thread(postgres.create_database),
        "redis_url": redis_server.url,
        "upstream_api_key": "dummy",
        "retry_seconds": 0.005,
        "drain_seconds": 0,
        "lease_seconds": 3,
    }
    expect.set_options(timeout=20_000)
    async with AsyncExitStack() as stack:
        world = await World(stack, environment).start(with_worker=False)
        both = [Process(world.variables, "serve", "--chat", "--port", "0") for _ in range(2)]
        world.processes = await asyncio.gather(*map(stack.enter_async_context, both))
        world.balancer = await stack.enter_async_context(Balancer(*(each.url for each in both)))
        yield world


@pytest.fixture(scope="module")
def react_app(project):
    return run(tool(project, "esbuild"), "App.tsx", "--bundle", "--jsx=automatic", cwd=project)


class Screen:
    """Either front end, in one tab, for a user of its own."""

    def __init__(self, world, page, kind):
        self.world, self.page, self.is_react = world, page, kind == "react"
        self.user = secrets.token_hex(4)
        self.draft = page.get_by_label("Message", exact=True)
        self.editor = page.get_by_label("Edit message")
        self.alert, self.status = page.get_by_role("alert"), page.get_by_role("status")

    async def sign_in(self, user=None, **fields):
        self.api = await self.world.mint(user or self.user, **fields)

    async def open(self, chat=""):
        start = "/app#" if self.is_react else f"/chat/#token={self.api.key}&"
        if self.page.url.partition("#")[0].endswith(
            "/chat"
        ):  # Stay in the same document, as a link would.
            start = start.replace("/#", "#")
        await self.page.goto(f"{self.world.balancer.url}{start}chat={chat}")

    async def open_six(self):
        chat = (await self.api.post("/v1/conversations", {"title": "Six"}))["id"]
        roles = ["user", "assistant"] * 3
        await self.world.append(
            chat, *({"role": r, "content": c} for r, c in zip(roles, SIX, strict=True))
        )
        await self.open(chat)
        await self.shows(SIX)
        return chat

    @property
    def chat(self):
        return self.page.url.partition("chat=")[2]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def say(self, words):
        await self.draft.fill(words)
        await self.button("Send").click()

    async def edit_first(self, words):
        await self.button("Edit").first.click()
        await self.editor.fill(words)

    async def sees(self, words):
        await expect(self.page.locator("body")).to_contain_text(words)

    async def shows(self, texts):
        """Wait until the screen is at rest with exactly these texts, which the store has too."""
        await expect(self.page.locator("article .text")).to_have_text(texts)
        await expect(self.button("Edit").first).to_be_visible()
        await expect(self.page.locator("article .text")).to_have_text(texts)
        assert list(filter(None, await self.world.said(self.chat))) == texts


@pytest.fixture(params=["page", "react"])
async def screen(request, world, page, react_app):
    world.sim._steps.clear()  # A test that failed may have left steps.
    made = Screen(world, page, request.param)
    await made.sign_in()
    served = {"app": lambda: HTML, "app.js": lambda: react_app, "token": lambda: made.api.key}

    async def serve(route):
        name = route.request.url.rpartition("/")[2]
        await route.fulfill(body=served[name](), content_type="text/html" if name == "app" else "")

    for name in served if made.is_react else ():
        await page.route(f"{world.balancer.url}/{name}", serve)
    return made


async def test_an_answer_outlasts_a_reload_a_lost_connection_and_a_killed_process(world, screen):
    first, second = world.processes
    hold = threading.Event()
    world.sim.script(Reply("Approved: " + LONG, hold=hold), "Sorry, that is declined.")
    await screen.open()
    await screen.say("Refund?")
    await screen.sees("Approved")
    await screen.page.reload()
    await screen.sees("Approved")

    world.balancer.use()
    await expect(screen.status).to_contain_text("Reconnecting")
    world.balancer.use(first.url, second.url)
    await expect(screen.status).not_to_contain_text("Reconnecting")

    await first.stop(signal.SIGKILL)  # It serves the stream, and makes the call.
    await screen.shows(["Refund?", "Sorry, that is declined."])
    hold.set()
    assert await first.start()
    world.balancer.use(first.url, second.url)


async def test_a_regeneration_that_adds_nothing_leaves_the_chat_and_says_why(world, screen):
    await screen.open_six()
    sent = len(world.sent)
    world.sim.script(Fault("stall", after=1), Fault("400"), "Again.", "Edited.")
    await screen.button("Regenerate").first.click()
    await eventually(lambda: len(world.sent) > sent)
    await screen.button("Stop").click()
    await screen.shows(SIX)

    await screen.button("Regenerate").first.click()
    for _ in range(2):
        await expect(screen.alert).to_contain_text("cannot answer")
        await screen.shows(SIX)
        await screen.page.reload()

    await screen.button("Regenerate").first.click()
    await screen.shows(["Q1", "Again."])
    await screen.edit_first("Q0")
    await screen.button("Save").click()
    await screen.shows(["Q0", "Edited."])
    await screen.button("Previous version").click()
    await screen.shows(["Q1", "Again."])
    await screen.button("Previous version").last.click()
    await screen.shows(SIX)


async def test_a_draft_outlasts_a_reload_a_refusal_and_stop_and_stays_in_its_chat(world, screen):
    chat = await screen.open_six()
    await screen.draft.fill("Half a thought")
    await screen.page.reload()
    await expect(screen.draft).to_have_value("Half a thought")
    await screen.open()
    await expect(screen.page.locator("article")).to_have_count(0)
    await expect(screen.draft).to_have_value("")
    await screen.open(chat)
    await expect(screen.draft).to_have_value("Half a thought")

    world.sim.script(TOO_LONG)
    await screen.say(LONG)
    await expect(screen.alert).to_have_text(
        "The message is too long. Shorten it, and send it again."
    )
    await expect(screen.draft).to_have_value(LONG)
    await screen.shows(SIX)

    world.balancer.use(world.url)  # It has no worker, so the run stays queued.
    for each in world.processes:
        each.send(signal.SIGSTOP)
    try:
        await screen.say("Queued")
        await expect(screen.status).to_contain_text("Waiting for its turn")
        await expect(screen.draft).to_have_value("")
        await screen.button("Stop").click()
        await expect(screen.draft).to_have_value("Queued")
        await screen.shows(SIX)
    finally:
        for each in world.processes:
            each.send(signal.SIGCONT)
        world.balancer.use(*(each.url for each in world.processes))


async def test_an_edit_outlasts_its_token_and_a_budget_and_no_empty_chat_is_left(world, screen):
    chat = await screen.open_six()
    world.sim.script("Edited.")
    await screen.edit_first("Careful words")
    await world.delete(f"/v1/tokens?user={screen.user}")
    await screen.sign_in()
    if not screen.is_react:  # The example fetches a new token by itself.
        await screen.button("Save").click()
        await expect(screen.alert).to_contain_text("Sign in again")
        await expect(screen.editor).to_have_value("Careful words")
        await screen.open(chat)
        await expect(screen.editor).to_have_value("Careful words")
    await screen.button("Save").click()
    await screen.shows(["Careful words", "Edited."])

    limits = {"user": screen.user, "limits": {"budget_tokens": 1}}
    await world.post("/v1/user_limits", limits)
    await screen.edit_first("More words")
    await screen.button("Save").click()
    await expect(screen.alert).to_contain_text("usage limit")
    await screen.page.reload()
    await expect(screen.editor).to_have_value("More words")

    await screen.open()
    await expect(screen.editor).to_have_count(0)
    await screen.say("A new chat")
    await expect(screen.alert).to_contain_text("usage limit")
    await expect(screen.draft).to_have_value("A new chat")
    assert [each["id"] for each in await screen.api.all("/v1/conversations")] == [chat]


async def test_a_double_click_sends_once_and_a_second_device_first_sees_what_is_new(world, screen):
    chat = await screen.open_six()
    world.sim.script(Reply(LONG, delay=0.01), "A5", "A6")
    await screen.draft.fill("Q4")
    await screen.button("Send").dblclick(delay=60)
    await screen.shows([*SIX, "Q4", LONG])

    await screen.api.run(chat, "Q5")
    await screen.say("Q6")
    await expect(screen.alert).to_contain_text("changed elsewhere")
    await screen.shows([*SIX, "Q4", LONG, "Q5", "A5"])
    await expect(screen.draft).to_have_value("Q6")
    await screen.button("Send").click()
    await screen.shows([*SIX, "Q4", LONG, "Q5", "A5", "Q6", "A6"])

    await screen.api.delete(f"/v1/conversations/{chat}")
    await screen.say("Q7")
    await expect(screen.alert).to_have_text("This conversation has been removed. Start a new one.")


async def test_whatever_holds_an_answer_up_or_cuts_it_short_is_said(world, screen):
    summary = {"type": "compaction", "content": "Private summary."}
    compacting, writing = threading.Event(), threading.Event()
    world.sim.script(
        Reply([summary], "compaction", hold=compacting),
        Reply([summary, text("Half of")], "max_tokens"),
        Reply([], "refusal"),
        Reply(LONG, hold=writing),
        Fault("429", retry_after=600),
    )
    await screen.open()
    await screen.say("Q1")
    await expect(screen.status).to_contain_text("Compacting")
    compacting.set()
    await screen.sees("Cut off at the length limit")
    await screen.say("Q2")
    await screen.sees("declined to answer")
    await screen.say("Q3")
    await screen.sees("word0")
    await screen.button("Stop").click()
    await screen.sees("Stopped")
    writing.set()
    await screen.say("Q4")
    await expect(screen.status).to_contain_text("Trying again in 10 min")
    await screen.page.reload()
    for words in ("Trying again in 10 min", "Cut off at", "declined to answer", "Stopped"):
        await screen.sees(words)
    await screen.button("Stop").click()
    await expect(screen.status).to_have_text("")
    assert "Private" not in await screen.page.content()


async def test_a_tool_is_shown_and_waits_for_approval(world, screen):
    tools = [{"name": "refund", "input_schema": {"type": "object"}}]
    await screen.sign_in(settings={"tools": tools}, options={"approve_tools": ["refund"]})
    calls = [[tool_use(f"toolu_{n}") | {"name": "refund"}] for n in range(2)]
    world.sim.script(calls[0], "Not refunded.", calls[1], "Refunded.")
    await screen.open()
    await screen.say("Q1")
    await screen.button("Deny").click()
    await screen.sees("Not refunded.")
    await expect(screen.page.locator(".tool")).to_contain_text("denied")
    await screen.say("Q2")
    await screen.button("Approve").click()
    await expect(screen.status).to_have_text("Using a tool…")

    path = f"/v1/conversations/{screen.chat}"
    claim = await world.post(f"{path}/claim", {})
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Done"}
    await world.post(f"{path}/tool_results", {"claim_id": claim["id"], "results": [result]})
    await expect(screen.page.locator("article .text")).to_have_text(
        ["Q1", "Not refunded.", "Q2", "Refunded."]
    )
    await expect(screen.page.locator(".tool").last).to_contain_text(
        "output-available" if screen.is_react else "done"
    )


async def test_another_user_in_the_same_tab_gets_nothing_of_the_first(world, screen):
    chat = await screen.open_six()
    await screen.draft.fill("Secret one")
    await screen.open()
    await expect(screen.page.locator("article")).to_have_count(0)
    await screen.draft.fill("Secret two")
    await expect(screen.status).to_have_text("")
    for is_expired in (True, False):
        await screen.sign_in("other")
        screen.api.key += "x" * is_expired
        for opened in ("", chat):
            await screen.open(opened)
            if screen.is_react:  # Signing in to a site loads its page again.
                await screen.page.reload()
            await expect(screen.status).to_have_text("")
            await expect(screen.draft).to_have_value("")
            await expect(screen.page.locator("nav a, article")).to_have_count(0)
        await expect(screen.alert).to_contain_text("Sign in again" if is_expired else "no conv")
