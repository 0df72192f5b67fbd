"""Keys, the policy, upstream keys and CORS."""

import json
import logging

from store.db.tables.ledger import JournalEntry
from tests.support.api import Api
from tests.support.world import sqlite_only

UPSTREAM_KEY = "sk-ant-the-tenants-own-key"


async def test_a_key_is_shown_once_and_once_revoked_no_process_takes_it(world):
    created = await world.post("/v1/keys", {"role": "app", "name": "Web"})
    app = Api((await world.another()).http, created["key"])
    await app.create()
    first = await world.get("/v1/keys", limit=1)
    second = await world.get("/v1/keys", limit=1, page=first["next_page"])
    assert [second["data"][0] | {"key": app.key}, second["next_page"]] == [created, None]
    assert app.key not in str(second)
    assert (await world.delete(f"/v1/keys/{created['id']}"))["revoked_at"]
    await app.get("/v1/conversations", status=401)


async def test_the_policy_changes_field_by_field_and_is_journalled(world):
    await world.set_policy(limits={"budget_usd": 12.5, "concurrency": 3})
    changed = await world.set_policy(limits={"concurrency": None}, user_limits={"period": "day"})
    assert changed == await world.get("/v1/tenant")
    limits = {"budget_usd": "12.5", "budget_tokens": None, "period": "month", "concurrency": None}
    assert changed["policy"]["limits"] == limits
    for wrong in (
        {"budget": 1},
        {"budget": None},
        {"budget_usd": "NaN"},
        {"budget_usd": "1e999999"},
    ):
        refused = await world.patch("/v1/tenant", {"policy": {"limits": wrong}}, status=400)
        assert "budget" in refused["error"]["message"]

    own = await world.post("/v1/user_limits", {"user": "ann", "limits": {"concurrency": 9}})
    assert (own["limits"]["concurrency"], own["overridden"]) == (9, True)
    await world.post("/v1/user_limits", {"user": "ann", "limits": None})
    usual = await world.get("/v1/user_limits", user="ann")
    assert (usual["limits"], usual["overridden"]) == (changed["policy"]["user_limits"], False)

    entries = await world.store.database.find(JournalEntry, kind="policy_changed")
    assert len(entries) == 2
    assert json.loads(max(entries, key=lambda e: e.seq).detail)["policy"] == changed["policy"]


@sqlite_only
async def test_the_log_words_what_a_change_of_policy_removed(world, quick_changes):
    await world.set_policy(upstream={"platform": "anthropic", "models": {"a": "x", "b": "y"}})
    await world.set_policy(upstream={"models": {"a": None}})
    await world.set_policy(upstream=None)
    changes = await world.all("/v1/access-log", kind="policy_changed")
    assert [each["detail"]["changes"] for each in changes[:2]] == [
        ["upstream, platform: anthropic → none", "upstream, models, b: y → none"],
        ["upstream, models, a: x → none"],
    ]


@sqlite_only
async def test_secrets_are_never_returned_logged_or_stored_in_the_clear(world, caplog):
    caplog.set_level(logging.INFO)
    answers = [await world.patch("/v1/tenant", {"upstream_key": f" {UPSTREAM_KEY}\n"})]
    assert answers[0]["has_upstream_key"]
    wrong = (world.key, "two\nlines", "")
    answers += [await world.patch("/v1/tenant", {"upstream_key": key}, status=400) for key in wrong]
    stranger = await world.caller("app", "other")
    answers += [await api.run(await api.create(), "Hi") for api in (world, stranger)]
    answers.append(await world.get(f"/v1/calls/{answers[-2]['call_ids'][0]}"))
    token = (await world.mint()).key
    assert not (await world.patch("/v1/tenant", {"upstream_key": None}))["has_upstream_key"]
    await world.run(await world.create(), "Hi")

    used = [each.headers["authorization"].removeprefix("Bearer ") for each in world.sent]
    assert used == [UPSTREAM_KEY, "dummy", "dummy"]
    files = b"".join(path.read_bytes() for path in world.config.data_dir.glob("onrecord.db*"))
    for secret in (UPSTREAM_KEY, world.key, token):
        assert secret not in str(answers) + caplog.text
        assert secret.encode() not in files


@sqlite_only
async def test_only_the_allowed_origins_may_call_from_a_browser(new_world):
    world = await new_world(cors_origins="https://Chat.example/, https://other.example")
    closed = await world.another(cors_origins=[])
    asking = {
        "access-control-request-method": "PATCH",
        "access-control-request-headers": "authorization,idempotency-key,last-event-id",
    }
    for api, origin, is_allowed in (
        (world, "https://chat.example", True),
        (world, "https://chat.example.org", False),
        (closed, "https://chat.example", False),
    ):
        preflight = await api.http.options("/v1/conversations", headers=asking | {"origin": origin})
        refused = await api.http.get("/v1/conversations", headers={"origin": origin})
        assert (preflight.status_code == 200, refused.status_code) == (is_allowed, 401)
        for response in (preflight, refused):
            allowed = response.headers.get("access-control-allow-origin")
            assert allowed == (origin if is_allowed else None)
            assert "access-control-allow-credentials" not in response.headers
        if is_allowed:
            assert "onrecord-run-id" in refused.headers["access-control-expose-headers"]
