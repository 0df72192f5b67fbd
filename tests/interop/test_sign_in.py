"""Signing in through an OpenID provider: who gets in, as what, and what the log says of them."""

import re
from io import BytesIO
from zipfile import ZipFile

import httpx2
import pytest
from playwright.async_api import expect
from yarl import URL

from store.console import cookies
from store.evidence import verification
from tests.console.test_administration import change
from tests.console.test_office import logged
from tests.console.visiting import Visitor, words
from tests.interop.provider import PEOPLE, Provider
from tests.support.commands import Process
from tests.support.messages import user
from tests.support.servers import free_port
from tests.support.travel import travel
from tests.support.world import sqlite_only

pytestmark = pytest.mark.usefixtures("quick_changes")

# The provider sends people back here. No test follows that: each takes the path to a service.
PUBLIC_URL = "http://127.0.0.1"


@pytest.fixture(scope="session")
def provider():
    with Provider() as server:
        for subject, claims in PEOPLE.items():
            server.set_claims(subject, claims)
        yield server


@pytest.fixture
async def world(new_world, provider):
    return await new_world(public_url=PUBLIC_URL, **provider.settings_for(PUBLIC_URL))


async def authorise(http, subject, *, change=None, **query):
    """Go to the provider and sign in there. Gives the path that it sends the browser back to."""
    there = URL((await http.get("/console/sign-in/provider", params=query)).headers["location"])
    async with httpx2.AsyncClient(
        base_url=str(there.origin()), trust_env=False, verify=False
    ) as at:
        form = await at.get(str(there.update_query(change or {})), follow_redirects=True)
        answer = await at.post(form.url, data={"sub": subject})
        return URL((await at.get(answer.headers["location"])).headers["location"]).raw_path_qs


async def sign_in(world, subject, url=None, status=303, **query):
    visitor = Visitor(await world.connect(url or world.url))
    visitor.arrival = await visitor.get(await authorise(visitor.http, subject, **query), status)
    if status == 303:
        visitor.token = re.search(r'"form_token" value="(\w+)"', await visitor.get("/console"))[1]
    return visitor


async def test_the_log_names_a_person_and_the_ledger_holds_only_their_id(world):
    conversation = await world.create(messages=[user("Hi")])
    http, second = await world.connect(world.url), await world.serve(with_worker=False)
    onward = f"/console/conversations/{conversation}/transcript"
    back = await http.get(second.url + await authorise(http, "bob", next=onward))
    assert back.headers["location"] == onward
    assert "Bob <b>Ray (bob@example.com)" in await Visitor(http).read(onward)
    bob = await sign_in(world, "bob")
    await bob.post("/console/keys", 403, name="Mine", role="admin")

    (person,) = {entry["actor"] for entry in await world.all("/v1/access-log", kind="signed_in")}
    assert re.fullmatch("person_[0-9a-f]{16}", person)
    his = await world.all("/v1/access-log", actor=person)
    assert {"read_transcript", "refusal", "signed_in"} <= {entry["kind"] for entry in his}
    assert {entry["actor_name"] for entry in his} == {"Bob <b>Ray (bob@example.com)"}
    assert f"(bob@example.com) {person} Read a transcript" in await bob.read("/console/access")

    bundle = (await bob.post("/console/bundle", everything="1")).content
    with ZipFile(BytesIO(bundle)) as archive:
        exported = b"".join(map(archive.read, archive.namelist()))
    exported += (await world.request("GET", "/v1/events")).raise_for_status().content
    stored = b"".join(path.read_bytes() for path in world.config.data_dir.glob("onrecord.db*"))
    assert person.encode() in exported
    assert b"bob@example" not in exported + stored
    assert (await verification.verify_tenant(world.store, world.tenant, None)).ok


@sqlite_only
async def test_nobody_gets_in_without_a_rule_and_a_session_ends_with_its_rule(world):
    eve = await sign_in(world, "eve", status=403)
    assert "Eve (eve@example.com) has no access" in words(eve.arrival)
    await eve.get("/console", 303)
    assert await world.all("/v1/access-log", kind="signed_in") == []

    ann, unruled = await sign_in(world, "ann"), await world.serve(oidc_roles="")
    await sign_in(world, "ann", unruled.url, 403)
    await ann.get(f"{unruled.url}/console", 303)
    assert "Switch to" not in await ann.read("/console")  # Her other rule names no real tenant.


@sqlite_only
async def test_a_person_moves_between_their_tenants_and_no_others(world):
    await world.caller("admin", "eu")
    await world.create(title="At home")
    home, abroad = await sign_in(world, "bob"), await sign_in(world, "bob", tenant="eu")
    assert re.search("Switch to eu.*At home", await home.read("/console"))
    assert "At home" not in await abroad.read("/console")
    ids = [re.search(r"person_\w+", await each.get("/console/keys"))[0] for each in (home, abroad)]
    assert ids[0] != ids[1]
    await sign_in(world, "ann", status=403, tenant="eu")


@sqlite_only
@pytest.mark.parametrize(
    ("claim", "rule", "claims", "role"),
    [
        (
            "realm.roles",
            "a=default:auditor,b=default:admin",
            {"realm": {"roles": ["a", "b"]}},
            "Admin",
        ),
        (
            "https://x.example/r",
            "cn=a,dc=x=default:auditor",
            {"https://x.example/r": "cn=a,dc=x"},
            "Auditor",
        ),
        ("groups", "audit=default:admin", {"groups": "auditors"}, None),
        ("email", "z@x.example=default:admin", {"email": "z@x.example"}, None),
        (
            "email",
            "z@x.example=default:admin",
            {"email": "z@x.example", "email_verified": True},
            "Admin",
        ),
    ],
)
async def test_the_claim_decides_the_role(new_world, provider, claim, rule, claims, role):
    settings = provider.settings_for(PUBLIC_URL) | {"oidc_claim": claim, "oidc_roles": rule}
    world = await new_world(public_url=PUBLIC_URL, **settings)
    provider.set_claims("zed", claims)
    zed = await sign_in(world, "zed", status=303 if role else 403)
    if role:
        assert f"{role} · times" in await zed.read("/console")


@sqlite_only
async def test_a_sign_in_counts_only_for_the_browser_and_the_attempt_that_began_it(
    world, monkeypatch
):
    visitor, other = (
        Visitor(await world.connect(world.url)),
        Visitor(await world.connect(world.url)),
    )
    await other.get(await authorise(visitor.http, "ann"), 401)
    await visitor.get(await authorise(visitor.http, "ann", change={"nonce": "another"}), 502)
    await visitor.get((await authorise(visitor.http, "ann")).replace("code=", "code=x"), 502)
    late = await authorise(visitor.http, "ann")
    travel(monkeypatch, seconds=cookies.TICKET_SECONDS)
    await visitor.get(late, 401)
    assert await world.all("/v1/access-log", kind="signed_in") == []

    tabs = [
        await authorise(visitor.http, "ann", next=onward) for onward in ("/console/cost", "//x")
    ]
    arrived = [(await visitor.http.get(path)).headers["location"] for path in (*tabs, tabs[0])]
    assert arrived == ["/console/cost", "/console", "/console"]
    assert len(await world.all("/v1/access-log", kind="signed_in")) == 2


@sqlite_only
async def test_a_provider_that_refuses_or_is_away_is_explained(world, caplog):
    visitor = Visitor(await world.connect(world.url))
    denied = await authorise(visitor.http, "nobody")
    assert "access_denied" in await visitor.read(denied, 403)
    await sign_in(world, "ann", (await world.serve(oidc_client_secret="mistyped")).url, 502)
    assert "invalid_client" in caplog.text
    assert "mistyped" not in caplog.text
    away = await world.serve(oidc_issuer=f"http://127.0.0.1:{free_port()}")
    assert "could not be reached" in await visitor.read(f"{away.url}/console/sign-in/provider", 502)


@sqlite_only
async def test_with_a_provider_a_key_signs_in_only_if_the_operator_allows_it(world):
    visitor = Visitor(await world.connect(world.url))
    assert 'name="key"' not in await visitor.get("/console/sign-in")
    await visitor.post("/console/sign-in", 403, key=world.key, form_token="")
    allowing = await world.serve(oidc_allow_keys=True)
    await visitor.post(f"{allowing.url}/console/sign-in", 303, key=world.key, form_token="")


@sqlite_only
async def test_in_a_browser_behind_nginx_and_across_two_processes(
    new_world, provider, nginx, browser
):
    world = await new_world(public_url=nginx.url, **provider.settings_for(nginx.url))
    second = await world.stack.enter_async_context(Process(world.variables, "serve", "--port", "0"))
    nginx.backends = [world.url, second.url]
    nginx.start()
    await world.caller("admin", "eu")
    conversation = await world.create(messages=[user("Hi")])

    async def arrive(subject, path=""):
        profile = await browser.new_context(ignore_https_errors=True)
        page = await (await world.stack.enter_async_context(profile)).new_page()
        await page.goto(f"{nginx.url}/console{path}")
        await page.get_by_role("link", name="single sign-on").dblclick()
        await page.get_by_role("textbox").fill(subject)
        await page.get_by_role("button", name="Continue").click()
        await page.wait_for_url(f"{nginx.url}/console**")
        await expect(page.locator("h1")).to_be_visible()
        return page

    eve = await arrive("eve")
    await expect(eve.get_by_role("alert")).to_contain_text("has no access")
    await eve.reload()
    await expect(eve.get_by_role("link", name="single sign-on")).to_be_visible()

    bob = await arrive("bob", f"/conversations/{conversation}/transcript")
    await bob.reload()
    await expect(bob.locator("main")).to_contain_text("Hi")
    for tenant in ("eu", "default"):
        await bob.get_by_role("link", name=f"Switch to {tenant}").click()
        await expect(bob.locator(".account strong")).to_have_text(tenant)

    ann = await arrive("ann")
    await ann.go_back()
    await ann.go_forward()
    await ann.get_by_role("link", name="People and keys").click()
    await ann.get_by_role("link", name="Bob <b>Ray").click()
    read = ann.get_by_role("row", name="Read a transcript").first
    await expect(read).to_contain_text("bob@example.com")
    await ann.go_back()
    await change(ann, "End sessions", "Signed out")
    await bob.reload()
    await expect(bob.get_by_role("heading")).to_have_text("Sign in to OnRecord")
    assert await logged(world, "sessions_ended") == 1

    await ann.get_by_role("button", name="Sign out").dblclick()
    await expect(ann.get_by_role("heading")).to_have_text("Sign in to OnRecord")
    await ann.go_back()
    await expect(ann.get_by_role("heading")).to_have_text("Sign in to OnRecord")
