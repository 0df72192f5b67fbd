"""Editing, regenerating and switching share history. Forking copies it."""

import random

from store.db.tables.conversations import Conversation
from store.records import ids
from store.simulator import Fault, Reply
from tests.support.edits import COMPACTING
from tests.support.messages import SETTINGS, TOOLS, assistant, text_of, tool_use, user
from tests.support.verified import findings
from tests.support.world import sqlite_only


async def stored(world, conversation):
    return await world.store.database.get(Conversation, id=ids.parse_conversation(conversation))


async def said(api, conversation):
    return [text_of(message) for message in await api.messages(conversation)]


async def next_request(api, conversation):
    context = await api.get(f"/v1/conversations/{conversation}/context")
    return context["request"], context["betas"], context["pending_tool_uses"]


async def test_edit_regenerate_and_switch_copy_no_history(world):
    ann = await world.mint("ann")
    path = "/v1/conversations/" + (conversation := await world.create(user="ann"))
    world.sim.script("A1", "A2", "A2 again", "B2", Fault("400"), "C1")
    await ann.run(conversation, "Q1")
    await ann.run(conversation, "Q2")
    q1, a1, q2, a2 = (each["id"] for each in await ann.messages(conversation))
    assert await ann.all(f"{path}/branches") == []

    again = (await ann.run(conversation, parent_id=q2))["messages"][0]["id"]
    assert await said(ann, conversation) == ["Q1", "A1", "Q2", "A2 again"]
    await ann.run(conversation, "Q2 edited", parent_id=a1)
    *_, edited, b2 = (each["id"] for each in await ann.messages(conversation))
    assert [text_of(each) for each in world.sent[-1].json["messages"]] == ["Q1", "A1", "Q2 edited"]
    assert (await ann.run(conversation, "Q1 edited", parent_id="root"))["status"] == "failed"
    await ann.run(conversation)
    restart, c1 = (each["id"] for each in await ann.messages(conversation))

    def branching(parent, current, *children):
        children = [{"id": child, "leaf_id": leaf} for child, leaf in children]
        return {"parent_id": parent, "children": children, "current": current}

    assert await ann.all(f"{path}/branches") == [
        branching(None, restart, (q1, b2), (restart, c1)),
        branching(a1, None, (q2, again), (edited, b2)),
        branching(q2, None, (a2, a2), (again, again)),
    ]
    await ann.patch(path, {"head": a2})
    assert await said(ann, conversation) == ["Q1", "A1", "Q2", "A2"]
    assert [each["current"] for each in await ann.all(f"{path}/branches")] == [q1, q2, a2]
    assert (await stored(world, conversation)).bodies == 9


@sqlite_only
async def test_branches_agree_with_a_walk_of_a_random_tree(world):
    chance, conversation = random.Random(4), await world.create()
    parents = {}
    for number in range(40):
        parent = chance.choice(["root", *parents])
        said = [user(f"{number}.{each}") for each in range(chance.randint(1, 3))]
        added = await world.append(conversation, *said, parent_id=parent)
        parents |= {each["id"]: each["parent_id"] for each in added["data"]}

    def ancestry(message):
        return [message, *ancestry(parents[message])] if message else []

    head = chance.choice(list(parents))
    expected = []
    for parent in (None, *parents):
        children = [each for each in parents if parents[each] == parent]
        leaves = [[each for each in parents if child in ancestry(each)][-1] for child in children]
        if len(children) > 1:
            current = next((each for each in children if each in ancestry(head)), None)
            children = [
                {"id": c, "leaf_id": leaf} for c, leaf in zip(children, leaves, strict=True)
            ]
            expected.append({"parent_id": parent, "children": children, "current": current})
    path = f"/v1/conversations/{conversation}/branches"
    page = await world.get(path, head=head, limit=3)
    assert page["data"] + await world.all(path, head=head, page=page["next_page"]) == expected


async def test_a_summary_goes_with_a_fork_after_it_but_not_with_a_branch_before_it(world):
    conversation = await world.create({"system": "Old."})
    settings = {"model": "claude-opus-5-5", "max_tokens": 9000, "thinking": {"type": "adaptive"}}
    settings |= {"tools": TOOLS, "context_management": {"edits": [COMPACTING]}}
    await world.patch(f"/v1/conversations/{conversation}", {"settings": settings})
    early = (await world.run(conversation, "Hello"))["messages"][0]["id"]
    await world.run(conversation, "A branch that is left behind", parent_id=early)
    world.sim.script(Reply("Noted.", summary="THE SUMMARY"))
    await world.run(conversation, "word " * 60_000, parent_id=early)
    await world.run(conversation, "Think about it.")
    world.sim.script(Reply([tool_use("cut")], stop_reason="max_tokens"))
    await world.run(conversation, "Look it up.")

    fork = (await world.post(f"/v1/conversations/{conversation}/fork"))["id"]
    other = await world.another()
    request = await next_request(other, fork)
    assert request == await next_request(world, conversation) == await next_request(world, fork)
    assert "THE SUMMARY" in str(request[0]["messages"][0])
    for each in (conversation, fork):
        assert (await other.run(each, "Go on."))["status"] == "completed"
    assert world.sent[-1].body == world.sent[-2].body

    before = await world.post(f"/v1/conversations/{conversation}/fork", {"message_id": early})
    await world.run(before["id"], "Instead")
    await world.run(conversation, "Instead", parent_id=early)
    assert world.sent[-1].body == world.sent[-2].body
    assert b"THE SUMMARY" not in world.sent[-1].body
    assert text_of(world.sent[-1].json["messages"][0]) == "Hello"

    # Thinking that is bound to the old prompt is dealt with alike.
    changed = {"settings": settings | {"system": "New."}}
    await world.patch(f"/v1/conversations/{conversation}", changed)
    late = (await world.post(f"/v1/conversations/{conversation}/fork"))["id"]
    assert await next_request(world, late) == await next_request(world, conversation)
    assert "drop_block" in str(await next_request(world, late))
    assert await findings(world.store) == []


@sqlite_only
async def test_a_gateway_conversation_can_be_searched_forked_and_run(world):
    world.sim.script("A heron.")
    response = await world.request("POST", "/v1/messages", SETTINGS | {"messages": [user("What?")]})
    (hit,) = await world.all("/v1/search", q="heron")
    assert hit["conversation_id"] == response.headers["onrecord-conversation-id"]
    fork = (await world.post(f"/v1/conversations/{hit['conversation_id']}/fork"))["id"]
    await world.run(fork, "Where?")
    assert list(map(text_of, world.sent[-1].json["messages"])) == ["What?", "A heron.", "Where?"]


async def test_a_fork_is_a_copy_of_its_path_that_names_its_origin_and_outlives_it(world):
    history = [user("Yes"), assistant("One"), user("Yes"), assistant("Two"), user("Left out")]
    origin = await world.create(user="ann", title="T", metadata={"k": 1}, messages=history)
    at = (await world.messages(origin))[3]["id"]
    path, once = f"/v1/conversations/{origin}/fork", {"idempotency-key": "once"}
    fork = await world.post(path, {"message_id": at}, headers=once)
    assert await world.post(path, {"message_id": at}, headers=once) == fork
    assert fork["forked_from"] == {"conversation_id": origin, "message_id": at}
    assert (fork["user"], fork["title"], fork["metadata"]) == ("ann", "T", {"k": 1})
    assert (fork["message_count"], fork["call_count"]) == (4, 0)
    copy = await stored(world, fork["id"])
    assert (copy.bodies, copy.salt != (await stored(world, origin)).salt) == (3, True)

    ann, bob = await world.mint("ann"), await world.mint("bob")
    empty = await ann.post(path, {"message_id": "root", "title": "Mine"})
    assert (empty["title"], empty["head"], "settings" in empty) == ("Mine", None, False)
    await ann.post(path, {"metadata": {"k": 2}}, status=403)
    await bob.post(path, status=404)
    await world.post(path, {"message_id": at + "9"}, status=404)

    await world.post(f"/v1/conversations/{origin}/erase", {"reason": "asked"})
    await world.post(path, status=410)
    assert await said(await world.another(), fork["id"]) == ["Yes", "One", "Yes", "Two"]
    assert await findings(world.store) == []
