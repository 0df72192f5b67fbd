"""A compliance office's jobs in a browser, each with a double click, a reload and Back."""

import json

import pytest
from playwright.async_api import expect

from store.access.keys import ApiKeys
from store.console import sign_in_link
from store.evidence.bundles import verify_bundle
from store.retention import expiry
from tests.retention.actions import is_erased
from tests.support.bundles import files_of
from tests.support.messages import SETTINGS, user
from tests.support.travel import travel
from tests.support.world import sqlite_only

pytestmark = [sqlite_only, pytest.mark.usefixtures("quick_changes")]

# Two clicks in one task would be merged into one request.
DOUBLE_CLICK = "button => { button.click(); setTimeout(() => button.click(), 150) }"

expect.set_options(timeout=30_000)


async def open_page(world, page, name):
    admin = await world.store.shared(ApiKeys).authenticate(world.key)
    await page.goto(world.url + sign_in_link(world.store, admin.actor))
    await page.get_by_role("link", name=name, exact=True).click()


async def click_twice(page, name, then):
    """Double-click a button so that both clicks reach the service, then reload the result."""
    sent = []

    async def hold_the_first_answer(route):
        sent.append(route.request.post_data)
        if len(sent) == 1:
            await route.fetch(max_redirects=0)  # It is carried out, and the browser never hears.
        else:
            await route.continue_()

    button = page.get_by_role("button", name=name, exact=True)
    address = await button.evaluate("button => button.form.action")
    await page.route(address, hold_the_first_answer, times=2)
    async with page.expect_event("load"):
        await button.evaluate(DOUBLE_CLICK)
    await expect(page.locator("main")).to_contain_text(then)
    assert sent == [sent[0]] * 2
    await page.reload()
    await expect(page.locator("main")).to_contain_text(then)


async def download(page, control, path):
    async with page.expect_download() as started:
        await control.click()
    await (await started.value).save_as(path)
    return path


async def logged(world, kind):
    return len(await world.all("/v1/access-log", kind=kind))


async def test_a_period_is_previewed_set_taken_back_and_set_again(world, page, monkeypatch):
    old = await world.create(messages=[user("Hi")])
    travel(monkeypatch, 20)
    young, main = await world.create(), page.locator("main")
    await open_page(world, page, "Retention")
    await page.get_by_label("Days until expiry").fill("-3")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("at least 0")
    await page.get_by_label("Days until expiry").fill("10")
    await page.keyboard.press("Enter")
    for phrase in ("none → 10 days", "1 conversation with 1 message would be erased", old):
        await expect(page.get_by_role("region", name="Preview")).to_contain_text(phrase)
    assert await logged(world, "policy_changed") == 0

    await click_twice(page, "Confirm the change", "Waiting: expire after 10 days")
    await page.go_back()
    await expect(page.get_by_role("status")).to_contain_text("already set")
    await page.go_forward()
    assert await expiry.expire(world.store) == 0
    await click_twice(page, "Take it back", "Never")
    await expect(main).not_to_contain_text("Waiting")
    await page.go_back()
    await expect(page.get_by_role("button", name="Take it back")).to_have_count(0)
    await page.get_by_role("link", name="who changed the policy").click()
    await expect(page.locator("tbody .excerpt")).to_have_text(
        ["expire after: 10 days → none", "expire after: none → 10 days"]
    )

    await page.goto(f"{world.url}/console/retention?preview=1&expire_after_days=10")
    await page.get_by_role("button", name="Confirm the change").click()
    await expect(main).to_contain_text("Waiting")
    travel(monkeypatch, 1)
    await expiry.expire(world.store)
    assert [await is_erased(world, each) for each in (old, young)] == [True, False]


async def test_a_hold_stops_an_erasure_which_then_takes_what_it_showed(world, page, tmp_path):
    ann, main = "ann@example.org", page.locator("main")
    chat = await world.create(user=ann, title="Refund", messages=[user("Hi")])

    async def preview():
        await page.get_by_role("link", name="Evidence").first.click()
        await page.get_by_label("User to erase").fill(ann)
        await page.get_by_label("Reason for erasing").fill("Request 12")
        await click_twice(page, "Preview erasure", "What would happen")

    await open_page(world, page, "Evidence")
    await page.get_by_label("Name", exact=True).fill("Matter 7")
    await page.get_by_role("button", name="Place hold").click()
    await expect(page.get_by_role("alert")).to_contain_text("covers one thing")
    await page.get_by_label("User to cover").fill(ann)
    await click_twice(page, "Place hold", "1 conversation, 1 message")
    assert [each["name"] for each in await world.all("/v1/holds")] == ["Matter 7"]
    await page.goto(f"{world.url}/console/conversations/{chat}/transcript")
    await expect(page.locator(".top").first).to_contain_text("On hold: Matter 7")
    await preview()
    await expect(main).to_contain_text("under legal hold")
    await expect(page.get_by_role("button", name="Erase for good")).to_have_count(0)
    assert await logged(world, "refusal")

    await page.go_back()
    await page.get_by_text("Release…").click()
    await click_twice(page, "Release", "None is in force")
    await page.go_back()
    assert [await logged(world, each) for each in ("hold_placed", "hold_released")] == [1, 1]

    await preview()
    assert "example" not in page.url
    later = await world.create(user=ann)
    await page.get_by_role("button", name="Erase for good").click()
    await expect(page.get_by_role("alert")).to_contain_text("changed since the preview")
    await expect(main).to_contain_text(later)
    assert not await is_erased(world, chat)
    await click_twice(page, "Erase for good", "Receipt of erasure")
    await expect(main).to_contain_text(f"{chat} with 1 message")
    await expect(main).to_contain_text(later)
    assert await logged(world, "user_erased") == 1
    link = page.get_by_role("link", name="Download receipt")
    saved = (await download(page, link, tmp_path / "receipt.json")).read_text()
    assert (page.url.endswith(json.loads(saved)["id"]), ann in saved) == (True, False)

    receipt = page.url
    await preview()
    await page.goto(receipt)
    await page.get_by_role("link", name="Back to the evidence").click()
    await page.get_by_role("link", name="Receipts of erased users").click()
    await page.get_by_role("link", name="Receipt ").click()
    await expect(page).to_have_url(receipt)


async def test_back_from_a_receipt_leads_to_that_receipt_and_no_second_erasure(world, page):
    chats = [await world.create(user=name, title=name) for name in ("ann", "bob")]
    await open_page(world, page, "Evidence")
    for address in (f"?conversation={chats[0]}", ""):
        await page.goto(f"{world.url}/console/evidence{address}")
        if not address:
            await page.get_by_label("User to erase").fill("bob")
        await page.get_by_label("Reason for erasing").fill("Request 13")
        await page.keyboard.press("Enter")
        await click_twice(page, "Erase for good", chats[not address] + " with")
        receipt = page.url
        await page.go_back()
        await expect(page.get_by_role("heading", level=1)).to_have_text("Already erased")
        await page.get_by_role("link", name="Open the receipt").click()
        await expect(page).to_have_url(receipt)
    assert await logged(world, "conversation_erased") == 2


async def test_a_real_double_click_then_back_places_one_hold(world, page):
    await open_page(world, page, "Evidence")
    await page.get_by_label("Name", exact=True).fill("Everything")
    await page.get_by_label("Or everything").check()
    await page.get_by_role("button", name="Place hold").dblclick()
    await expect(page.locator("#holds tbody tr")).to_have_count(1)
    await page.go_back()
    await page.reload()
    assert await logged(world, "hold_placed") == 1


async def test_the_prompts_history_a_persons_data_and_a_complete_bundle(world, page, tmp_path):
    chat = await world.create({"system": "Refunds need approval."}, user="ann", title="Refund")
    await world.run(chat, "My kettle broke")
    key = await world.post("/v1/keys", {"role": "app", "name": "Shop"})
    changed = {"settings": SETTINGS | {"system": "Refunds need <b>no</b> approval."}}
    headers = {"authorization": f"Bearer {key['key']}"}
    await world.request("PATCH", f"/v1/conversations/{chat}", changed, headers=headers)

    await open_page(world, page, "Refund")
    await page.get_by_role("link", name="Settings").click()
    latest = page.get_by_role("region", name="Version 2")
    await expect(latest).to_contain_text(f"By Shop {key['id']}")
    await expect(latest.locator("del")).to_have_text("Refunds need approval.")
    await expect(latest.locator("ins mark")).to_have_text("<b>no</b>")

    await page.get_by_role("link", name="Evidence").first.click()
    button = page.get_by_role("button", name="Download their data")
    await page.get_by_label("Whose data").fill("anne")
    await button.click()
    await expect(page.get_by_role("alert")).to_contain_text("Nothing is on record")
    await page.get_by_label("Whose data").fill("ann")
    own = b"".join(files_of(await download(page, button, tmp_path / "own.zip")).values())
    assert (b"My kettle broke" in own, b"approval" in own) == (True, False)

    link = page.get_by_role("link", name="Download checkpoint")
    kept = (await download(page, link, tmp_path / "kept.txt")).read_text()
    await world.run(chat, "Thanks")
    button = page.get_by_role("button", name="Download bundle")
    await page.get_by_label("The whole ledger").check()
    await page.get_by_text("Export against a checkpoint").click()
    await page.get_by_label("The checkpoint to export against").fill("not one")
    await button.click()
    await expect(page.locator("#error-checkpoint")).to_be_visible()
    await page.get_by_label("The checkpoint to export against").fill(kept)
    bundle = await download(page, button, tmp_path / "all.zip")
    assert json.loads(files_of(bundle)["bundle.json"])["consistency"]
    result = await verify_bundle(bundle, checkpoints=[kept])
    assert (result.findings, result.complete_up_to) == ([], int(kept.split("\n")[1]))
