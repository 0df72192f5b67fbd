"""A repair shows an end user nothing that the display form did not show before it."""

import json

import pytest

from store.search import packing
from store.simulator import Fault
from tests.retention.test_subject_export import attached, exported
from tests.runs.test_repair import IMAGE, repair
from tests.runs.test_repair_causes import mended, refused
from tests.search.test_search import found
from tests.support.messages import assistant, text, tool_result, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

pytestmark = sqlite_only

PDF = attached("document", "application/pdf", b"%PDF-1.4 heron", title="heron")
SOURCE = {"type": "text", "media_type": "text/plain", "data": "heron"}
DOCUMENT = {"type": "document", "source": SOURCE, "title": "heron", "context": "heron"}
RESULT = {"type": "search_result", "source": "kb", "title": "heron", "content": [text("heron")]}
EXPIRED = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}


async def with_a_result_of_no_call(world, block):
    history = [user("Hi"), assistant("Noted"), user([tool_result("gone", [block]), text("And?")])]
    return await refused(world, history, metadata={"user_id": "ann"})


async def with_refused(world, block):
    history = [user("Hi"), assistant("Noted"), user([block, text("And?")])]
    conversation = await world.create(user="ann", messages=[*history, assistant("Well")])
    await refuse(world, conversation, "messages.2.content.0")
    return conversation


async def refuse(world, conversation, place):
    world.sim.script(Fault("400", message=f"{place}: It cannot be read"))
    assert (await world.run(conversation, "Next"))["status"] == "failed"


async def shown(api, conversation):
    return [each["content"] for each in await api.messages(conversation)]


@pytest.mark.parametrize("reader", ["messages", "search", "title", "export"])
@pytest.mark.parametrize(
    ("make", "block"),
    [
        (with_a_result_of_no_call, IMAGE),
        (with_a_result_of_no_call, PDF),
        (with_a_result_of_no_call, EXPIRED),
        (with_refused, DOCUMENT),
        (with_refused, RESULT),
        (with_refused, EXPIRED),
    ],
)
async def test_what_was_not_shown_stays_so_in_the_conversation_and_its_fork(
    world, make, block, reader
):
    conversation, ann = await make(world, block), await world.mint("ann")
    before, files = await shown(ann, conversation), await exported(world, "ann")
    await repair(world, conversation)
    fork = (await ann.post(f"/v1/conversations/{conversation}/fork"))["id"]
    for each in (conversation, fork):
        if reader == "messages":
            assert await shown(ann, each) == before
        elif reader == "search":
            assert await found(ann, "heron", conversation_id=each) == []
            assert (await ann.messages(each))[2]["id"] in await found(ann, "and")
            await packing.pack_all(world.store)
        elif reader == "title":
            await ann.post(f"/v1/conversations/{each}/title")
            assert b"<user>And?</user>" in world.sent[-1].body
        else:
            assert parts(await exported(world, "ann"), each) <= parts(files, conversation)
    if reader == "export":
        with_original = parts(await exported(world, "ann"), fork)
        assert ("text", "And?", None, None) in with_original
        await world.post(f"/v1/conversations/{conversation}/erase", {"reason": "asked"})
        assert parts(await exported(world, "ann"), fork) == with_original
    assert await findings(world.store) == []


def parts(files, conversation):
    messages = json.loads(files[f"conversations/{conversation}.json"])["messages"]
    return {
        (part["type"], part.get("text"), part.get("name"), files.get(part.get("file")))
        for each in messages
        for part in each["content"]
    }


async def test_a_second_repair_shows_nothing_that_the_first_kept_back(world):
    history = [user([IMAGE, text("Hi")]), assistant("Noted")]
    history += [user([tool_result("gone", [text("heron"), PDF]), text("And?")])]
    conversation = await refused(world, history, metadata={"user_id": "ann"})
    ann = await world.mint("ann")
    await mended(world, conversation)
    for place in ("messages.0.content.0", "messages.2.content.2"):
        await refuse(world, conversation, place)
        await mended(world, conversation)
        assert b"heron" in world.sent[-1].body
        said = await shown(ann, conversation)
        assert said[:3] == [[text("Hi")], [text("Noted")], [text("And?")]]


async def test_the_users_own_attachments_and_the_words_of_their_file_are_still_shown(world):
    ann = await world.mint("ann")
    file = {"type": "document", "source": SOURCE | {"data": "egret"}}
    words = text("(The result of a tool call:) is what it said")
    conversation = (await ann.post("/v1/conversations", {}))["id"]
    await ann.run(conversation, [file, IMAGE, words])
    await refuse(world, conversation, "messages.0.content.0")
    await repair(world, conversation)
    assert (await shown(ann, conversation))[0] == [text("egret"), IMAGE, words]
