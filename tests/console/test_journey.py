"""The console as an auditor meets it: in a browser."""

from playwright.async_api import expect

from store.access.keys import ApiKeys
from store.cli.demo import story
from store.console import sign_in_link
from store.evidence.bundles import verify_bundle
from store.ledger.checkpoints import VerifierKey
from tests.console.visiting import call_id, message_id
from tests.support.messages import TOOLS, text, tool_result, tool_use
from tests.support.world import sqlite_only

expect.set_options(timeout=30_000)


@sqlite_only
async def test_from_a_user_id_to_the_call_that_lost_a_fact_and_a_bundle_that_verifies(
    world, page, tmp_path
):
    api = await world.connect(world.url)
    api.headers["x-api-key"] = world.key
    conversation = await story.tell(api, world.sim)
    read = {each.request_id: story.FACT in each.passes[-1].text for each in world.sent}
    had_it = [read[call["request_id"]] for call in await world.calls(conversation)]
    lost_in = had_it.index(False, had_it.index(True)) + 1

    await page.goto(f"{world.url}/console")
    await expect(page.get_by_label("Auditor or admin key")).to_be_focused()
    await page.keyboard.type((await world.caller("auditor")).key)
    await page.keyboard.press("Enter")
    await page.get_by_label("User", exact=True).fill(story.CUSTOMER)
    await page.get_by_label("Was cleared").press("Space")
    await page.get_by_label("User", exact=True).press("Enter")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.locator("tbody th a").press("Enter")
    map_address = f"{world.url}/console/conversations/{conversation}"
    await expect(page).to_have_url(map_address)

    tabs = page.get_by_role("navigation", name="Conversation")
    await tabs.get_by_role("link", name="Ask").press("Enter")
    await page.get_by_label("Phrase").fill(story.FACT)
    await page.keyboard.press("Enter")
    await page.get_by_role("heading", name="left the view").get_by_role("link").press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_contain_text(f"Call {lost_in} of")
    await expect(page.get_by_role("region", name="Answer")).to_contain_text("no readable text")

    await page.goto(map_address)
    await page.locator(".cells rect.cleared").first.click()
    block = page.locator(":target")
    assert f"/{call_id(conversation, lost_in)}?" in page.url
    await expect(block.locator(".left")).to_contain_text(story.FACT)
    await expect(block.locator(".right").get_by_text(story.FACT)).to_be_hidden()
    await block.get_by_text("Reveal").press("Enter")
    await expect(block.locator(".right").get_by_text(story.FACT)).to_be_visible()

    await page.get_by_role("link", name="Map").click()
    await tabs.get_by_role("link", name="Evidence").click()
    await expect(page.get_by_role("status")).to_contain_text("matches its ledger")
    async with page.expect_download() as started:
        await page.get_by_role("button", name="Download bundle").click()
    await (await started.value).save_as(tmp_path / "bundle.zip")
    pinned = VerifierKey.parse(await page.inner_text("#key"))
    verified = await verify_bundle(tmp_path / "bundle.zip", pinned)
    assert verified.findings == []
    assert (verified.ok, verified.conversations) == (True, 1)


@sqlite_only
async def test_markup_stays_text_nothing_is_fetched_and_every_page_fits_a_phone(world, page):
    bait = f"{world.url}/fetched"
    markup = f"\"'></title></textarea><img src={bait}><script>document.title='ran'</script>"
    tools = [TOOLS[0] | {"description": markup}]
    conversation = await world.create({"system": markup, "tools": tools}, user=markup, title=markup)
    image = {"type": "image", "source": {"type": "url", "url": f"{bait}?<script>"}}
    world.sim.script([text(markup), tool_use("t1", q=markup)], markup)
    await world.run(conversation, [text(markup), image])
    await world.run(conversation, [tool_result("t1", markup)])
    await world.post("/v1/holds", {"name": markup, "reason": markup, "user": markup})

    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    await page.set_viewport_size({"width": 375, "height": 700})
    admin = await world.store.shared(ApiKeys).authenticate(world.key)
    await page.goto(world.url + sign_in_link(world.store, admin.actor))
    call, phrase = f"/calls/{call_id(conversation, 2)}", "phrase=%3Cscript%3E"
    for path in (
        "?text=script",
        f"/ask?{phrase}&since=2020-01-01",
        f"/conversations/{conversation}",
        f"/conversations/{conversation}/transcript",
        f"/conversations/{conversation}/ask?{phrase}",
        f"/messages/{message_id(conversation, 1)}?index=1",
        f"{call}?{phrase}",
        f"{call}?tab=prompt",
        f"{call}?tab=request",
        "/cost?group_by=user",
        "/evidence",
        "/access",
    ):
        response = await page.goto(f"{world.url}/console{path}")
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "<script>" in await page.inner_text("main"), path
        assert await page.locator("script, main img").count() == 0, path
        assert await page.evaluate("document.documentElement.scrollWidth") == 375, path
    assert [url for url in asked if not url.startswith(f"{world.url}/console")] == []
    assert complaints == []
