"""After an erasure, a marker planted in each kind of content is nowhere."""

import hashlib
import threading

import pytest

from store.db.encryption import DESTROYED
from store.db.tables.conversations import Call
from store.db.tables.encryption import DataKey
from store.search import packing
from store.simulator import Reply
from tests.retention.actions import stray_keys
from tests.support.api import Api, eventually
from tests.support.edits import clearing, edits
from tests.support.messages import SETTINGS, TOOLS, text, tool_result, tool_use, user
from tests.support.traces import everywhere, in_files, in_memory, in_redis, in_tables
from tests.support.verified import findings
from tests.support.world import sqlite_only


class Markers(dict):
    """One word for each kind of content, in the lower case that an index would keep."""

    def __missing__(self, kind):
        self[kind] = "m" + hashlib.sha256(kind.encode()).hexdigest()[:23]
        return self[kind]

    def within(self, data):
        # An index stores a word without the start that it shares with the word before.
        return {kind for kind, word in self.items() if word[6:].encode() in data}


async def plant_in_a_conversation(world, m):
    settings = {"system": m["system"], "tools": TOOLS, **edits(clearing(after=1, keep=1))}
    body = {
        "settings": SETTINGS | settings,
        "user": m["user"],
        "title": m["title"],
        "metadata": {m["label"]: m["metadata"]},
        "options": {"memory": "user", "note_after_summary": m["note"]},
        "messages": [user(m["message"])],
    }
    once = {"idempotency-key": "create"}
    conversation = (await world.post("/v1/conversations", body, headers=once))["id"]
    path = f"/v1/conversations/{conversation}"
    memory = {"command": "create", "path": f"/memories/{m['path']}", "file_text": m["memory"]}
    world.sim.script([tool_use("t0", "memory", **memory)], [tool_use("t1", q=m["tool input"])])
    await world.run(conversation)
    world.sim.script([tool_use("t2")], m["reply"])
    await world.run(conversation, [tool_result("t1", f"{m['tool result']} " * 20)])
    run = await world.run(conversation, [tool_result("t2", "later " * 20)])
    call = run["call_ids"][-1]
    await world.post(f"/v1/calls/{call}/measure")
    await world.get(f"/v1/calls/{call}/view")
    await world.get(f"/v1/calls/{call}/ask", phrase=m["question"])
    world.sim.script(m["summary"])
    await world.post(f"{path}/compact", {"instructions": m["instructions"]})
    await world.append(conversation, user(m["branch"]), parent_id=run["messages"][-1]["id"])
    await world.patch(path, {"settings": SETTINGS | {"system": m["second system"]}})
    await world.patch(path, {"title": m["second title"], "metadata": {}})
    await packing.pack_all(world.store)
    assert (await world.get("/v1/search", q=m["message"]))["data"]

    gate = threading.Event()
    world.stack.callback(gate.set)
    # Text would be split between deltas, but an id is streamed whole.
    world.sim.script(Reply([tool_use(m["live"], "memory"), text("Wait.")], hold=gate))
    await world.run(conversation, "Go on.", background=True)
    await world.run(conversation, m["queued"], background=True)

    async def is_live():
        found = await in_redis(world) if world.config.redis_url else in_memory(world.store)
        return m["live"].encode() in found

    await eventually(is_live)
    return conversation


async def plant_through_the_gateway(world, m):
    headers = {"onrecord-user": m["user"], "onrecord-conversation": m["gateway name"]}
    world.sim.script(m["gateway reply"], "Unnamed.")
    request = SETTINGS | {"messages": [user(m["gateway message"])]}
    await world.post("/v1/messages", request, headers=headers)
    await world.post("/v1/messages", request, headers={"onrecord-user": m["user"]})


async def plant_around_the_user(world, m):
    browser = await world.mint(m["user"], {"system": m["token system"]})
    await browser.get("/v1/search", q=m["own search"])
    await browser.get("/v1/access-log", status=403)
    await world.get("/v1/search", q=m["search for the user"], user=m["user"])
    await world.get("/v1/memory", user=m["user"])
    placed = {"name": m["hold"], "reason": m["hold reason"], "user": m["user"]}
    hold = await world.post("/v1/holds", placed, headers={"idempotency-key": "hold"})
    await world.post(f"/v1/holds/{hold['id']}/release", {"reason": m["release reason"]})


async def stored_keys(world):
    return {row.key for row in await world.store.database.find(DataKey)} - {DESTROYED}


@pytest.mark.parametrize("scope", ["conversation", "user"])
async def test_no_marker_outlives_erasure_and_the_proofs_stand(world, backend, scope):
    m = Markers()
    bystander = await world.create(user="bystander", messages=[user("untouched words")])
    if scope == "user":
        await plant_through_the_gateway(world, m)
        await plant_around_the_user(world, m)
    conversation = await plant_in_a_conversation(world, m)
    other = await world.serve(with_worker=False)
    elsewhere = Api(await world.connect(other.url), world.key)
    await elsewhere.get(f"/v1/conversations/{conversation}/context")
    keys = await stored_keys(world)

    assert m.within(await in_tables(world)) == m.keys() - {"live"}
    assert {"second title", "branch"} <= m.within(in_memory(other.service.store))
    if backend == "sqlite":
        files = in_files(world)
        assert all(key in files for key in keys)

    if scope == "user":
        receipt = await world.erase_user(m["user"])
        assert len(receipt["erased"]) == 3
    else:
        receipt = await world.erase(conversation)
        # The user's folder and counters outlive one conversation, and so does the id in them.
        del m["user"]
    assert (receipt["complete"], receipt["pending"]) == (True, [])
    assert m.within(await in_tables(world) + in_files(world) + await in_redis(world)) == set()

    async def call_has_ended():
        calls = await world.store.database.find(Call)
        return all(call.ended_at for call in calls)

    await eventually(call_has_ended)
    # Without Redis, two services share no signals: this is the other one's next look at it.
    if backend == "sqlite":
        await elsewhere.get(f"/v1/conversations/{conversation}/context", status=410)
    found = await everywhere(world, other.service.store)
    assert m.within(found) == set()
    destroyed = keys - await stored_keys(world)
    assert len(destroyed) > 3
    assert [key for key in destroyed if key[-32:] in found] == []
    assert await stray_keys(world) == set()
    assert (await world.messages(bystander))[0]["content"] == "untouched words"
    assert await findings(world.store) == []


@sqlite_only
@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/v1/search", {"q": "penicillin"}),
        ("/v1/scan", {"phrase": "penicillin", "since": "2020-01-01T00:00:00Z"}),
    ],
)
async def test_the_terms_of_a_search_go_with_any_conversation_that_it_found(world, path, query):
    conversation = await world.create(messages=[user("No penicillin, please.")])
    assert (await world.get(path, **query))["data"]
    assert "penicillin" in str(await world.all("/v1/access-log"))
    await world.erase(conversation)
    assert (await everywhere(world)).count(b"penicillin") == 0
    assert await findings(world.store) == []
