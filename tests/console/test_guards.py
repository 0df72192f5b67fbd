"""Every page of the table is guarded, so a new one is tested without being listed here."""

import pytest

from store.access import people, sessions
from store.access.keys import ApiKeys
from store.api.routing import ADMINS
from store.config import RoleRule
from store.console import cookies, sign_in_link
from store.console.routing import PAGES
from store.records import clock
from store.records.callers import COMMAND_LINE
from tests.console.visiting import Visitor, call_id, message_id, with_results
from tests.support.webhooks import idle_webhook
from tests.support.world import sqlite_only

FORMS = {
    "/console/holds": {"name": "Matter"},
    "/console/erase": {"reason": "Asked", "confirmed": "1", "preview": "stale"},
    "/console/personal-data": {"user": "u1"},
    "/console/conversations/{conversation_id}/user": {"user": "u9"},
    "/console/keys": {"name": "Chat", "role": "app"},
    "/console/policy/user": {"user": "u1"},
    "/console/policy/user/remove": {"user": "u1"},
}


@pytest.fixture
async def names(world):
    conversation = await with_results(world, ["a secret"], user="u1", title="A secret")
    hold = await world.post("/v1/holds", {"name": "Kept", "user": "u2"})
    ann = people.Identity("ann", "A secret name", [])
    return {
        "conversation_id": conversation,
        "call_id": call_id(conversation, 1),
        "message_id": message_id(conversation, 3),
        "hold_id": hold["id"],
        "webhook_id": await idle_webhook(world, world),
        "receipt_id": (await world.erase_user("u3"))["id"],
        "key_id": await key_id(world, world.key),
        "person_id": (
            await people.sign_in(world.store, ann, RoleRule("", "default", "admin"))
        ).actor,
        "request": "sealed",
        "rest": "nowhere",
    }


def guarded(method=None):
    return [page for page in PAGES if page.roles and method in (None, page.method)]


def address(page, names):
    return page.path.replace(":path", "").format(**names)


def naming(shape, conversation):
    """The field of a query or form that names a conversation, filled in."""
    fields = getattr(shape, "__struct_fields__", ())
    return {name: conversation for name in fields if name.startswith("conversation")}


def form_for(page, names):
    return FORMS.get(page.path, {}) | naming(page.form, names["conversation_id"])


async def assert_nothing_changed(world, names):
    assert [hold["name"] for hold in await world.all("/v1/holds")] == ["Kept"]
    assert len(await world.messages(names["conversation_id"])) == 4


async def key_id(world, key):
    return (await world.store.shared(ApiKeys).authenticate(key)).actor


@sqlite_only
async def test_without_a_session_every_page_leads_to_the_sign_in(world, names):
    assert {(page.method, page.path) for page in PAGES if not page.roles} == {
        ("GET", "/console/sign-in"),
        ("POST", "/console/sign-in"),
        ("GET", "/console/sign-in/provider"),
        ("GET", "/console/sign-in/callback"),
        ("GET", "/console/static/{name}"),
    }
    app = await world.caller("app")
    refused = await world.http.post("/console/sign-in", data={"key": app.key})
    assert (refused.status_code, refused.cookies) == (403, {})
    assert (await world.http.get(sign_in_link(world.store, await key_id(world, app.key)))).is_error
    assert len(await world.all("/v1/access-log", kind="refusal")) == 2
    wrong = await world.http.post("/console/sign-in", data={"key": "onr_wrong"})
    assert (wrong.status_code, "onr_wrong" in wrong.text) == (401, False)

    ticket = sign_in_link(world.store, await key_id(world, world.key)).partition("=")[2]
    cookie = (await Visitor.signed_in(world)).http.cookies[cookies.COOKIE]
    altered = cookie[::-1]
    attempts = [{}, {"x-api-key": app.key}, {"authorization": f"Bearer {world.key}"}]
    attempts += [{"cookie": f"{cookies.COOKIE}={c}"} for c in (app.key, ticket, altered, "..")]
    for page in guarded():
        for headers in attempts:
            path, form = address(page, names), form_for(page, names)
            response = await world.http.request(page.method, path, headers=headers, data=form)
            assert response.status_code == 303, page.path
            assert response.headers["location"].startswith("/console/sign-in")
    await assert_nothing_changed(world, names)


async def test_another_tenants_ids_are_not_found_and_its_lists_are_its_own(world, names):
    stranger = await Visitor.signed_in(world, (await world.caller("admin", "other")).key)
    conversation = names["conversation_id"]
    for page in guarded("GET"):
        named = naming(page.query, conversation)
        response = await stranger.http.get(address(page, names), params=named)
        assert response.status_code == (404 if named or "{" in page.path else 200), page.path
        unnamed = await stranger.http.get(address(page, names))
        assert "secret" not in response.text + unnamed.text
    for page in guarded("POST"):
        if "{" in page.path or naming(page.form, conversation):
            await stranger.post(address(page, names), 404, **form_for(page, names))
    assert "No conversation matches" in await stranger.read("/console", user="u1", text="look")
    assert "Not found" in await stranger.read("/console/ask", user="u1", phrase="secret")
    _, confirmed = await stranger.preview(user="u1", reason="Asked")
    await stranger.post("/console/erase", 303, **confirmed)
    await assert_nothing_changed(world, names)


@sqlite_only
async def test_an_auditor_is_neither_offered_nor_allowed_the_admin_forms(world, names):
    auditor = await Visitor.signed_in(world, (await world.caller("auditor")).key)
    for_admins = [page for page in PAGES if page.roles == ADMINS and page.method == "POST"]
    assert len(for_admins) >= 5
    await world.post("/v1/retention", {"expire_after_days": 1})
    shown = ("evidence", "retention", "keys", "policy?user=u1")
    offered = "".join([await auditor.get(f"/console/{path}") for path in shown])
    for page in for_admins:
        assert f'action="{address(page, names)}"' not in offered
        await auditor.post(address(page, names), 403, **form_for(page, names))
    await assert_nothing_changed(world, names)
    assert len(await world.all("/v1/access-log", kind="refusal")) == len(for_admins)


@sqlite_only
async def test_no_form_is_taken_from_another_site_or_without_its_token(world, names):
    admin, other_session = await Visitor.signed_in(world), await Visitor.signed_in(world)
    elsewhere = [
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"origin": "https://elsewhere.example"},
        {"origin": "null"},
    ]
    for page in guarded("POST"):
        path, form = address(page, names), form_for(page, names)
        for token in ("", "é", other_session.token):
            await admin.post(path, 403, **form, form_token=token)
        for headers in elsewhere:
            data = form | {"form_token": admin.token}
            assert (await admin.http.post(path, data=data, headers=headers)).status_code == 403
    for headers in elsewhere:
        forged = await world.http.post("/console/sign-in", data={"key": world.key}, headers=headers)
        assert (forged.status_code, forged.cookies) == (403, {})
    await assert_nothing_changed(world, names)


@sqlite_only
async def test_a_session_never_holds_the_key_and_ends_with_it(world, monkeypatch):
    auditor = await world.caller("auditor")
    link = sign_in_link(world.store, await key_id(world, auditor.key))
    http = await world.connect(world.url)
    response = await http.get(f"{link}&next=/console/cost", headers={"x-forwarded-proto": "https"})
    cookie = response.headers["set-cookie"]
    assert response.headers["location"] == "/console/cost"
    assert {"HttpOnly", "Secure", "SameSite=lax", "Path=/console"} <= set(cookie.split("; "))
    assert auditor.key not in link + cookie
    for onward in ("//elsewhere.example", "https://elsewhere.example/console", "/console\n"):
        data = {"key": auditor.key, "next": onward}
        assert (await http.post("/console/sign-in", data=data)).headers["location"] == "/console"

    visitor, leaver = [await Visitor.signed_in(world, auditor.key) for _ in range(2)]
    await leaver.post("/console/sign-out", 303)
    await leaver.get("/console", 303)
    now = clock.now()
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: clock.after(cookies.TICKET_SECONDS, now))
        assert (await http.get(link)).status_code == 401
        await visitor.get("/console")
        patch.setattr(clock, "now", lambda: clock.after(sessions.SESSION_SECONDS, now))
        await visitor.get("/console", 303)

    await world.store.shared(ApiKeys).revoke(COMMAND_LINE, await key_id(world, auditor.key))
    await visitor.get("/console", 303)
    assert (await http.get(link)).status_code == 401


async def test_signing_out_or_in_again_voids_every_copy_of_the_cookie_in_every_process(world):
    elsewhere = (await world.another(with_worker=False)).http
    visitor, bystander = await Visitor.signed_in(world), await Visitor.signed_in(world)

    async def status_with(cookie):
        headers = {"cookie": f"{cookies.COOKIE}={cookie}"}
        return (await elsewhere.get("/console", headers=headers)).status_code

    copied, replaced = (each.http.cookies[cookies.COOKIE] for each in (visitor, bystander))
    assert await status_with(copied) == 200
    await visitor.post("/console/sign-out", 303)
    assert [await status_with(each) for each in (copied, replaced)] == [303, 200]
    await bystander.post("/console/sign-in", 303, key=world.key, form_token="")
    assert await status_with(replaced) == 303
    await bystander.get("/console")
