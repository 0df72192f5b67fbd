"""Containers and custom skills, on an upstream key that tenants share."""

from store.simulator import Reply
from tests.files.support import request
from tests.support.api import code_of
from tests.support.world import sqlite_only

CODE = {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}
SKILLS = {"anthropic-beta": "skills-2025-10-02"}


async def send(api, container, status=200):
    body = request() | CODE | {"container": container}
    return await api.post("/v1/messages", body, headers=SKILLS, status=status)


def skill(skill_id, kind="custom"):
    return {"skills": [{"type": kind, "skill_id": skill_id, "version": "latest"}]}


async def test_a_container_serves_only_the_tenant_that_got_it(world):
    other = await world.caller("admin", "other")
    world.sim.script(Reply("Done.", container={"id": "container_1"}))
    conversation = await world.create(CODE)
    await world.run(conversation, "Save it.")
    await send(world, "container_1")
    await world.erase(conversation)
    sent = len(world.sent)
    for named in ("container_1", {"id": "container_1"} | skill("pdf", "anthropic")):
        assert code_of(await send(other, named, 404)) == "container_not_found"
    run = await other.run(await other.create(CODE | {"container": "container_1"}), "Read it.")
    assert run["error"]["type"] == "container_not_found"
    assert len(world.sent) == sent


@sqlite_only
async def test_a_custom_skill_serves_the_tenant_that_used_it_first_unless_it_is_shared(new_world):
    world = await new_world(shared_skills="skill_house")
    other = await world.caller("admin", "other")
    for api in (world, other):
        await send(api, skill("skill_house"))
        await send(api, skill("pdf", "anthropic"))
    for _ in range(2):
        await send(world, skill("skill_own"))
    assert code_of(await send(other, skill("skill_own"), 404)) == "skill_not_found"
