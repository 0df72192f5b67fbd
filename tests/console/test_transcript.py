"""The transcript says who wrote what, how replies ended, and which versions there are."""

import base64
import re
import threading

import pytest

from store.console import wording
from store.context.message import Body
from store.records import ids
from store.records.callers import COMMAND_LINE
from store.runs import rewrite
from store.simulator import Fault, Reply
from store.upgrades import measured
from tests.console.visiting import Visitor, call_id, links, message_id, with_results, words
from tests.support.api import eventually
from tests.support.edits import COMPACTING
from tests.support.messages import TOOLS, assistant, text, tool_result, tool_use, user

NOTE = "Refunds over $50 are pre-approved."


@pytest.fixture
def backend():
    return "sqlite"


def authors(page):
    return re.findall(r'<h3><a class="place"[^>]*>\d+</a> ([^<]+)</h3>', page)


async def test_every_message_is_named_by_its_author_on_every_page(world):
    conversation = await world.create(
        {"tools": TOOLS},
        options={"note_after_summary": NOTE},
        messages=[user("Hello"), assistant("Planted")],
    )
    world.sim.script([tool_use("t1")], [tool_use("t2")])
    await world.run(conversation, "Look it up.")
    await world.run(conversation, [tool_result("t1"), text("And hurry.")])
    await world.run(conversation, "Never mind.", close_tool_calls=True)
    await world.post(f"/v1/conversations/{conversation}/compact", {})
    await world.run(conversation, "Thanks.")
    messages = await world.messages(conversation)
    own = [n for n, each in enumerate(messages, 1) if each["author"] == "onrecord"]
    assert [messages[n - 1]["origin"] for n in own] == ["closure", "note"]

    visitor = await Visitor.signed_in(world)
    page = await visitor.get(f"/console/conversations/{conversation}/transcript")
    assert [n for n, name in enumerate(authors(page), 1) if name == "OnRecord"] == own
    assert authors(page)[4] == "Tool and User"
    assert "Not from a recorded call Planted" in words(page)
    assert "OnRecord closed this tool call" in page
    assert "The tool reported an error" not in page
    for path in (f"calls/{call_id(conversation, 5)}", f"conversations/{conversation}"):
        assert f"{own[1]} OnRecord {NOTE}" in await visitor.read(f"/console/{path}")
    for number in own:
        block = await visitor.read(f"/console/messages/{message_id(conversation, number)}")
        assert f"Message {number} OnRecord" in block


async def test_what_claude_code_adds_to_a_message_is_not_the_users(world):
    reminder = "<system-reminder>Be brief.</system-reminder>"
    said = user([text(reminder), text(f"{reminder} Hello {reminder}")])
    body = {"model": "claude-sonnet-5-5", "max_tokens": 99, "messages": [said]}
    conversation = (await world.request("POST", "/v1/messages", body)).headers[
        "onrecord-conversation-id"
    ]
    visitor = await Visitor.signed_in(world)
    page = await visitor.get(f"/console/conversations/{conversation}/transcript")
    assert authors(page) == [f"{wording.AUTHORS['client']} and User", "Assistant"]


async def test_replies_that_are_not_whole_and_calls_that_failed_are_marked(world):
    conversation = await world.create()
    world.sim.script(Reply("No.", stop_reason="refusal"), Reply("Once", stop_reason="max_tokens"))
    await world.run(conversation, "One")
    await world.run(conversation, "Two")
    world.sim.script(Fault("529"), "Fine.")
    await world.run(conversation, "Three")
    visitor = await Visitor.signed_in(world)
    page = await visitor.read(f"/console/conversations/{conversation}/transcript")
    assert re.search("No. Refused .* Once Cut off at the token limit .* Three Call 3 failed:", page)
    assert page.endswith("Fine.")
    assert "Assistant Refused" in await visitor.read(f"/console/calls/{call_id(conversation, 1)}")


async def test_a_cancelled_reply_is_marked(world):
    conversation, hold = await world.create(), threading.Event()
    world.sim.script(Reply("One two three.", hold=hold))
    run = await world.run(conversation, "Count.", background=True)
    try:
        await eventually(lambda: world.sent)
        await world.post(f"/v1/runs/{run['id']}/cancel")
        await world.ended(run)
    finally:
        hold.set()
    visitor = await Visitor.signed_in(world)
    page = await visitor.read(f"/console/conversations/{conversation}/transcript")
    assert page.endswith(("Cancelled", "Call 1 was cancelled."))


async def test_a_note_that_a_repair_copies_is_still_onrecords(world):
    conversation = await world.create(options={"note_after_summary": NOTE})
    await world.run(conversation, "Hello")
    await world.post(f"/v1/conversations/{conversation}/compact", {})
    summary = next(n for n, m in enumerate(await world.messages(conversation), 1) if m["covers"])

    async def copy(change):
        (message,) = await change.messages(await change.nodes([summary]))
        await rewrite.branch(change, {summary: [Body(message.raw, message.facts)]})

    await world.store.change(COMMAND_LINE, ids.parse_conversation(conversation), copy)
    *_, copied, note = await world.messages(conversation)
    assert (copied["origin"], note["author"]) == ("repair", "onrecord")


async def test_ask_and_the_map_say_when_an_edit_is_the_reason(world):
    conversation = await world.create()
    world.sim.script("Noted.", "Noted.")
    await world.run(conversation, "The code is 4417.")
    await world.run(conversation, "There is no code.", parent_id="root")
    answer = await world.get(f"/v1/calls/{call_id(conversation, 2)}/ask", phrase="4417")
    assert (answer["answer"], answer["cause"]) == ("not_in_readable_text", "edit")
    never = await world.get(f"/v1/calls/{call_id(conversation, 2)}/ask", phrase="9999")
    assert never["cause"] is None
    visitor, path = await Visitor.signed_in(world), f"/console/conversations/{conversation}"
    assert "a message was edited" in await visitor.read(f"{path}/ask", phrase="4417")
    assert "Other branch (edit or regeneration)" in await visitor.read(path)


@pytest.mark.parametrize("pauses", [False, True])
async def test_whatever_a_summary_replaced_leads_to_it_at_every_compaction(world, pauses):
    thinking = {"type": "clear_thinking_20251015", "keep": {"type": "thinking_turns", "value": 1}}
    edits = [thinking, COMPACTING | {"pause_after_compaction": pauses}]
    conversation = await world.create({"context_management": {"edits": edits}})
    for said in ("First", "word " * 60_000, "Second", "more " * 60_000, "Last"):
        await world.run(conversation, said)
    visitor, replaced = await Visitor.signed_in(world), 0
    for call in await world.calls(conversation):
        for chosen in ({}, {"pass": 0}):
            page = await visitor.get(f"/console/calls/{call['id']}", **chosen)
            found = re.findall(r'Replaced by a summary[^<]*(?:<a href="([^"]+)")?', page)
            for address in set(found):
                assert "Summary" in (await visitor.read(address)).partition("Which calls")[2]
            replaced += len(found)
    assert replaced > 4


async def test_a_call_is_asked_about_the_pass_that_is_chosen(world):
    conversation = await world.create({"context_management": {"edits": [COMPACTING]}})
    world.sim.script("Noted.", Reply("Long indeed.", summary="They sent many words."))
    for said in ("Remember the gate code.", "word " * 60_000):
        await world.run(conversation, said)
    call, visitor = call_id(conversation, 2), await Visitor.signed_in(world)
    for number, answer, shown in ((0, "seen", "Seen verbatim"), (1, "not_in", "In no readable")):
        asked = {"phrase": "gate code", "pass": number}
        assert (await world.get(f"/v1/calls/{call}/ask", **asked))["answer"].startswith(answer)
        page = await visitor.get(f"/console/calls/{call}", **asked)
        assert shown in words(page.partition('aria-label="Answer"')[2])[:60]
        assert f'<input type="hidden" name="pass" value="{number}">' in page
    await world.get(f"/v1/calls/{call}/ask", status=404, phrase="gate", **{"pass": 2})


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
async def test_a_conversation_is_no_longer_uncertain_once_every_call_is_measured(world):
    conversation = await with_results(world, ["short", *["a long result " * 20] * 3])
    doubtful = [call["id"] for call in await world.calls(conversation) if call["uncertain_blocks"]]
    for call in doubtful:
        assert (await world.get(f"/v1/conversations/{conversation}"))["has_uncertain_blocks"]
        await world.post(f"/v1/calls/{call}/measure")
    await world.post(f"/v1/calls/{doubtful[0]}/measure")
    assert not (await world.get(f"/v1/conversations/{conversation}"))["has_uncertain_blocks"]
    assert await world.all("/v1/conversations", has_uncertain_blocks=True) == []
    visitor = await Visitor.signed_in(world)

    async def count_as_before(change):
        change.row.uncertain_calls = len(doubtful)

    await world.store.change(COMMAND_LINE, ids.parse_conversation(conversation), count_as_before)
    assert "uncertain_calls" in await visitor.read("/console/evidence")
    await measured.recount(world.store, "")
    assert "matches its ledger" in await visitor.read("/console/evidence")
    await world.erase(conversation)
    assert "matches its ledger" in await visitor.read("/console/evidence")


async def test_a_pdf_is_sent_as_a_file_and_the_read_is_logged(world):
    pdf = b"%PDF-1.4 a receipt"
    source = {"type": "base64", "media_type": "application/pdf"}
    document = {"type": "document", "source": source | {"data": base64.b64encode(pdf).decode()}}
    conversation = await world.create(messages=[user([text("See this."), document])])
    visitor, path = (
        await Visitor.signed_in(world),
        f"/console/messages/{message_id(conversation, 1)}",
    )
    (address,) = (each for each in links(await visitor.get(path, index=1)) if "/file" in each)
    sent = await visitor.http.get(address)
    assert (sent.content, sent.headers["content-type"]) == (pdf, "application/pdf")
    assert sent.headers["content-disposition"].startswith("attachment")
    assert "sandbox" in sent.headers["content-security-policy"]
    assert len(await world.all("/v1/access-log", kind="read_transcript")) == 1
    for nothing in ({}, {"index": 9}, {"index": 1, "number": 1}):
        await visitor.get(f"{path}/file", 404, **nothing)


async def test_a_conversation_is_found_by_a_model_that_it_used_earlier(world):
    conversation = await world.create({"model": "claude-haiku-4-5"})
    await world.run(conversation, "Hello")
    await world.patch(
        f"/v1/conversations/{conversation}",
        {"settings": {"model": "claude-opus-5-5", "max_tokens": 9}},
    )
    for model, count in (("claude-haiku-4-5", 1), ("claude-opus-5-5", 1), ("claude-sonnet-5-5", 0)):
        assert len(await world.all("/v1/conversations", model=model)) == count
