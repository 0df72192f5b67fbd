"""Who changed the prompt, when, and how."""

from tests.retention.actions import command
from tests.support.messages import SETTINGS, TOOLS, text, user
from tests.support.world import sqlite_only


def changes(version):
    return {each["field"]: (each["kind"], each["diff"][1:]) for each in version["changes"]}


async def test_each_version_has_its_maker_its_time_and_its_difference(world):
    app = await world.caller("app")
    chat = await world.create({"system": "Be kind.\nRefunds need approval."})
    path = f"/v1/conversations/{chat}"
    await world.run(chat, "Hello")
    second = SETTINGS | {"system": "Be kind.\nRefunds are free.", "tools": TOOLS}
    await app.patch(path, {"settings": second})
    await world.patch(path, {"settings": SETTINGS, "options": {"recall": True}})
    admin_id, app_id = (each["id"] for each in await world.all("/v1/keys"))

    versions = await world.all(f"{path}/settings")
    assert [each["actor"] for each in versions] == [admin_id, app_id, admin_id]
    assert sorted(versions, key=lambda each: each["created_at"]) == versions
    assert versions[1]["settings"] == second
    assert changes(versions[0]).keys() == {"model", "max_tokens", "system"}
    assert changes(versions[1])["system"] == (
        "changed",
        [" Be kind.", "-Refunds need approval.", "+Refunds are free."],
    )
    assert {name: kind for name, (kind, _) in changes(versions[2]).items()} == {
        "system": "removed",
        "tools": "removed",
        "options.recall": "changed",
    }
    newest = await world.get(f"{path}/settings", order="desc", limit=2)
    rest = await world.get(f"{path}/settings", order="desc", page=newest["next_page"])
    assert (newest["data"] + rest["data"], rest["next_page"]) == (versions[::-1], None)
    await world.erase(chat)
    await world.get(f"{path}/settings", status=410)


@sqlite_only
async def test_a_gateways_prompt_in_blocks_reads_as_text_and_no_token_is_shown(world):
    server = {"type": "url", "name": "crm", "url": "https://crm.example"}
    tools = [{"type": "mcp_toolset", "mcp_server_name": "crm"}]
    mcp = {"mcp_servers": [server | {"authorization_token": "TOKEN-1"}], "tools": tools}
    headers = {"onrecord-conversation": "one", "anthropic-beta": "mcp-client-2025-11-20"}
    for system, more in (("Old rule.", {}), ([text("New \x1b[2Jrule.")], mcp)):
        body = SETTINGS | {"system": system, "messages": [user("Hi")], **more}
        await world.post("/v1/messages", body, headers=headers)
    (chat,) = await world.all("/v1/conversations")
    versions = await world.all(f"/v1/conversations/{chat['id']}/settings")
    assert changes(versions[1])["system"][1] == ["-Old rule.", "+New \x1b[2Jrule."]
    assert "TOKEN-1" not in str(versions)

    printed = await command(world, "settings", chat["id"])
    assert "-Old rule.\n" in printed
    assert ("\x1b" in printed, versions[1]["actor"] in printed) == (False, True)
    assert (await world.all("/v1/access-log", actor="cli"))[0]["conversation_id"] == chat["id"]
