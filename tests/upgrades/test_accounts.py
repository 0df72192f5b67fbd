"""Claude Code's sessions, which the first release stored under a user id each."""

import io
import zipfile

from store.db.statements import changed, delete, insert
from store.db.tables.access import UserAlias
from store.evidence.verification import verify_store
from tests.support.api import code_of
from tests.support.claude_code import ACCOUNT, ClaudeCode, user_id
from tests.support.verified import findings


async def exported(world, path, user):
    response = await world.request("GET", path, params={"user": user})
    assert response.status_code == 200, response.text
    archive = zipfile.ZipFile(io.BytesIO(response.content))
    return b"".join(map(archive.read, archive.namelist())).decode(errors="replace")


async def test_holds_export_and_erasure_of_an_account_reach_its_old_ids(released, new_world):
    async with released.serve() as old:
        theirs = [await ClaudeCode(old, name).say(f"Fix {name}.") for name in ("one", "two")]
        strangers = [
            await ClaudeCode(old, "three", account).say("Fix three.") for account in ("", "other")
        ]
        first_id = user_id("one", ACCOUNT)
        await old.mint(first_id)
        on_session = await old.post("/v1/holds", {"name": "Old case", "user": first_id})
    world = await new_world(released.sim)
    theirs.append(await ClaudeCode(world, "one").say("Fix one more."))

    listed = await world.all("/v1/conversations", user=ACCOUNT)
    hits = await world.all("/v1/search", q="Fix", user=ACCOUNT)
    by_cost = await world.get("/v1/usage", user=ACCOUNT, group_by="conversation")
    assert (
        {each["id"] for each in listed} == {each["conversation_id"] for each in hits} == {*theirs}
    )
    assert {each["key"] for each in by_cost["data"]} == {*theirs}
    assert by_cost["total"]["calls"] == 3

    alias, *_ = await world.store.database.find(UserAlias, user=ACCOUNT)
    removal = delete(UserAlias, tenant=alias.tenant, alias=alias.alias)
    await world.store.database.commit([removal])
    assert [each.code for each in (await verify_store(world.store)).findings] == ["missing"]
    await world.store.database.commit([insert(changed(alias, user="eve"))])
    assert [each.code for each in (await verify_store(world.store)).findings] == ["altered"]
    await world.store.database.commit([removal, insert(alias)])

    assert len((await world.erase_user(ACCOUNT))["kept"]) == 4  # With the token.
    await world.post(f"/v1/holds/{on_session['id']}/release", {})
    on_account = await world.post("/v1/holds", {"name": "New case", "user": ACCOUNT})
    for each in theirs:
        assert code_of(await world.erase(each, status=409)) == "legal_hold"
    await world.post(f"/v1/holds/{on_account['id']}/release", {})

    for path in ("/v1/export", "/v1/users/export"):
        everything = await exported(world, path, ACCOUNT)
        assert [each for each in theirs + strangers if each in everything] == theirs

    receipt = await world.erase_user(ACCOUNT)
    assert receipt["complete"]
    assert [each["conversation_id"] for each in receipt["erased"]] == theirs
    assert receipt["user_data"].keys() >= {"tokens", "user_aliases"}
    assert (await world.erase_user(first_id))["nothing_on_record"]
    assert {each["id"] for each in await world.all("/v1/conversations")} == set(strangers)
    assert await findings(world.store) == []
