"""An admin's jobs in a browser, each with a double click, a reload and Back."""

from contextlib import suppress

import pytest
from playwright.async_api import Error, expect

from store.config import Config
from store.errors import Misconfigured
from tests.console.test_office import click_twice, logged, open_page
from tests.console.visiting import Visitor, words
from tests.support.api import Api
from tests.support.world import sqlite_only

pytestmark = pytest.mark.usefixtures("quick_changes")


async def change(page, button, then):
    """Double-click, reload, and go back and forward again."""
    await click_twice(page, button, then)
    await page.go_back()
    await expect(page.get_by_role("heading", level=1)).to_be_visible()
    await page.go_forward()
    await expect(page.locator("main")).to_contain_text(then)


async def back_to_a_post(page):
    """Go back to the answer to a form. The browser offers to send it again; do so."""
    with suppress(Error):
        await page.go_back()
    await expect(page.locator("body")).to_contain_text("ERR_CACHE_MISS")
    await page.reload()


@sqlite_only
async def test_a_key_is_created_once_and_revoked(world, page):
    await open_page(world, page, "People and keys")
    await page.get_by_label("What it is for").fill("Support chat")
    await page.get_by_label("Days until expiry").fill("0")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("at least 1")
    await page.get_by_label("Days until expiry").fill("30")
    await click_twice(page, "Create key", "expires on")
    app = Api(world.http, await page.get_by_label("Secret").input_value())
    await app.create()
    stored = b"".join(path.read_bytes() for path in world.config.data_dir.iterdir())
    assert app.key.encode() not in stored
    await page.get_by_role("link", name="Done").click()
    await back_to_a_post(page)
    await expect(page.get_by_role("alert")).to_contain_text("at least 1")
    await page.goto(f"{world.url}/console/keys")
    assert app.key not in await page.content()
    assert [key["name"] for key in await world.all("/v1/keys")] == ["", "Support chat"]

    await page.get_by_role("row", name="Support chat").get_by_text("Revoke…").click()
    await change(page, "Revoke for good", "Revoked")
    await app.get("/v1/conversations", status=401)
    assert await logged(world, "key_revoked") == 1


@sqlite_only
async def test_limits_rules_and_the_upstream_key_are_set(world, page):
    await open_page(world, page, "Policy")

    async def fill(card, label, value):
        await page.get_by_role("region", name=card).get_by_label(label, exact=True).fill(value)

    await fill("Limits for the tenant", "Budget in dollars", "lots")
    await page.keyboard.press("Enter")
    await expect(page.locator("#limits .error")).to_have_text("Give an amount such as 25.50.")
    await fill("Limits for the tenant", "Budget in dollars", "25.50")
    await click_twice(page, "Save tenant limits", "for the tenant Saved")
    await back_to_a_post(page)
    await expect(page.locator("#limits .error")).to_be_visible()
    await page.go_forward()
    await fill("Limits for each user", "Runs and calls at once", "2")
    await change(page, "Save user limits", "for each user Saved")
    await fill("Limits for one user", "User", "u 1")
    await page.keyboard.press("Enter")
    await fill("Limits for one user", "Budget in tokens", "0")
    await change(page, "Save their limits", "u 1 has limits of their own")
    conversation = await world.create(user="u 1")
    await world.run(conversation, "Hi", status=429)
    await change(page, "Go back to the usual limits", "u 1 has the usual limits")
    await page.get_by_label("Require a user").check()
    await change(page, "Save rules", "Rules Saved")
    await page.get_by_label("New key").fill("sk-ant-their-own")
    await change(page, "Save upstream", "has a key of its own")
    assert "their-own" not in await page.content()
    await world.run(conversation, "Hi")
    assert world.sent[-1].headers["authorization"] == "Bearer sk-ant-their-own"
    await page.get_by_text("Remove its key…").click()
    await change(page, "Remove the key", "has no key of its own")

    changes = await world.all("/v1/access-log", kind="policy_changed")
    assert [each["detail"]["changes"] for each in changes] == [
        ["require user: off → on"],
        ["user limits, concurrency: none → 2"],
        ["limits, budget usd: none → 25.50"],
    ]
    kinds = ("user_limits_changed", "upstream_key_set", "upstream_key_removed")
    assert [await logged(world, kind) for kind in kinds] == [2, 1, 1]


@sqlite_only
async def test_a_form_does_not_replace_another_admins_change_unawares(world, page):
    async def save_twice(button, meanwhile, said):
        await meanwhile
        await page.get_by_role("button", name=button).click()
        await expect(page.get_by_role("alert")).to_contain_text(said)
        await page.get_by_role("button", name=button).click()
        await expect(page.get_by_role("alert")).to_have_count(0)

    await open_page(world, page, "Policy")
    await page.locator("#limits").get_by_label("Budget in tokens").fill("7")
    budget = world.set_policy(limits={"budget_usd": "5.50"})
    await save_twice("Save tenant limits", budget, "budget usd: none → 5.50")
    await save_twice("Save rules", world.set_policy(require_user=True), "require user: off → on")
    await page.goto(f"{world.url}/console/policy?user=ann")
    usual = world.set_policy(user_limits={"concurrency": 2})
    await save_twice("Save their limits", usual, "concurrency: none → 2")
    await page.goto(f"{world.url}/console/retention?preview=1&expire_after_days=10")
    minimum = world.set_policy(retention={"minimum_days": 365})
    await save_twice("Confirm the change", minimum, "keep at least: none → 365 days")
    policy = (await world.get("/v1/tenant"))["policy"]
    assert (policy["limits"]["budget_tokens"], policy["retention"]["expire_after_days"]) == (7, 10)


@sqlite_only
async def test_a_keys_session_ends_once_keys_no_longer_sign_in(world):
    visitor = await Visitor.signed_in(world)
    provider = {"oidc_issuer": world.url, "oidc_client_id": "console", "with_worker": False}
    for allowed, status in ((True, 200), (False, 303)):
        service = await world.serve(**provider, oidc_allow_keys=allowed)
        await visitor.get(f"{service.url}/console/keys", status)


@sqlite_only
async def test_a_form_changes_only_its_own_part_of_the_policy_and_never_retention(world):
    admin = await Visitor.signed_in(world)

    async def policy():
        return (await world.get("/v1/tenant"))["policy"]

    async def refusal(part, **fields):
        sent = await admin.post(
            f"/console/policy/{part}", 400, form_page="/console/policy", **fields
        )
        return words(sent.text)

    await world.set_policy(retention={"minimum_days": 5}, limits={"concurrency": 3})
    before = await policy()
    for part in ("limits", "user-limits", "rules", "upstream"):
        await refusal(part, retention="1", expire_after_days="1")
    for amount in ("-1", "NaN", "1e99"):
        assert "It must be from 0 to" in await refusal("limits", budget_usd=amount)
    assert "Give ids such as" in await refusal("rules", workspaces="é")
    assert "Choose one" in await refusal("upstream", region="us-east-1")
    assert "needs it" in await refusal("upstream", platform="bedrock")
    assert "Give pairs" in await refusal("upstream", platform="anthropic", models="a")
    assert await policy() == before

    chosen = {"platform": "bedrock", "region": "us-east-1"}
    for typed, models in (("a=x b=y", {"a": "x", "b": "y"}), ("b=z", {"b": "z"})):
        await admin.post("/console/policy/upstream", 303, **chosen, models=typed)
        assert await policy() == before | {"upstream": chosen | {"models": models}}
    assert 'value="b=z"' in await admin.get("/console/policy")
    await admin.post("/console/policy/upstream", 303)
    await admin.post("/console/policy/limits", 303)
    assert await policy() == before | {"limits": before["limits"] | {"concurrency": None}}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("OIDC_CLIENT_ID", {"oidc_issuer": "https://id.example"}),
        ("OIDC_ISSUER", {"oidc_issuer": "http://id.example", "oidc_client_id": "c"}),
        ("OIDC_ROLES", {"oidc_roles": "audit=auditor"}),
        ("OIDC_ROLES", {"oidc_roles": "a=default:app, b=default:admin"}),
        ("OIDC_ROLES", {"oidc_roles": "a=default:admin b=default:admin"}),
        ("PUBLIC_URL", {"public_url": "example.com/onrecord"}),
        ("PUBLIC_URL", {"public_url": "https://example.com/a?b"}),
    ],
)
def test_a_wrong_setting_is_named(name, settings):
    with pytest.raises(Misconfigured, match=f"ONRECORD_{name}: "):
        Config.load(**settings)
