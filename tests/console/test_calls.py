"""One call's pages."""

import base64
import json
import threading

import pytest

from store.console import alignment
from store.simulator import Fault, Replay, Reply
from tests.console.visiting import Visitor, call_id, cells, links, message_id, with_results, words
from tests.support.api import eventually
from tests.support.edits import COMPACTING
from tests.support.messages import text, user

TABS = ("view", "prompt", "reports", "request", "response")


@pytest.fixture
def backend():
    return "sqlite"


async def test_a_summary_stands_beside_what_it_replaced_and_passes_can_be_switched(
    world, monkeypatch
):
    settings = {"system": "Be brief.", "context_management": {"edits": [COMPACTING]}}
    conversation = await world.create(settings)
    world.sim.script("Noted.", Reply("Long indeed.", summary="They sent many words."), "Yes.")
    for said in ("Remember the gate code.", "word " * 60_000, "Still there?"):
        await world.run(conversation, said)
    visitor = await Visitor.signed_in(world)
    compacting, later = (f"/console/calls/{call_id(conversation, n)}" for n in (2, 3))
    for path in (compacting, later):
        page = await visitor.get(path)
        left, _, right = page.partition("beside first replaced")[2].partition('class="right')
        assert "gate code" in left
        assert "They sent many words." in right.partition("beside first")[0]
        assert "3 compacted" in words(page)
        assert len(page) < 50_000
    summariser = await visitor.read(compacting, **{"pass": 0})
    assert "3 seen" in summariser
    assert "Compacted" not in summariser
    await visitor.get(compacting, 404, **{"pass": 2})

    assert "Be brief." in await visitor.read(later, tab="prompt")
    assert "Started the request at the last summary." in await visitor.read(later, tab="reports")
    exact = await visitor.http.get(later, params={"tab": "request", "download": 1})
    assert exact.content == world.sent[-1].body
    history = await visitor.read(f"/console/messages/{message_id(conversation, 1)}")
    assert "Call 2 Compacted It left the view here." in history

    monkeypatch.setattr(alignment, "PAGE_MESSAGES", 2)
    assert "gate code" not in await visitor.read(later)
    first_page = await visitor.read(later, at=1)
    for phrase in ("Messages 1–2 of 6", "gate code", "They sent many words."):
        assert phrase in first_page


async def test_measuring_turns_a_guess_into_a_measurement(world):
    conversation = await with_results(world, ["short", *["a long result " * 20] * 3])
    visitor = await Visitor.signed_in(world, (await world.caller("auditor")).key)
    path = f"/console/calls/{call_id(conversation, 5)}"
    assert "Probably cleared" in await visitor.read(path)
    await visitor.post(f"{path}/measure", 303)
    measured = await visitor.read(path)
    assert "Cleared (measured)" in measured
    assert "Probably" not in measured
    await visitor.get(path, tab="reports")
    assert "cleared measured" in await visitor.get(f"/console/conversations/{conversation}")
    needless = await visitor.post(f"/console/calls/{call_id(conversation, 1)}/measure")
    assert "Nothing was measured" in needless.text


async def test_a_call_that_was_refused_lost_or_is_running_claims_nothing(world):
    conversation, hold = await world.create(), threading.Event()
    world.sim.script(Fault("529"), Fault("disconnect"), Reply("One two three.", hold=hold))
    run = await world.run(conversation, "Hi", background=True)
    try:
        await eventually(lambda: len(world.sent) == 3)
        visitor = await Visitor.signed_in(world)
        for number, claim in ((1, "Not read"), (2, "No response came back"), (3, "has not ended")):
            path = f"/console/calls/{call_id(conversation, number)}"
            view, *_ = [await visitor.read(path, tab=tab) for tab in TABS]
            assert claim in view
            assert "Seen" not in view
        assert (
            "seen certain"
            not in (await visitor.get(f"/console/conversations/{conversation}"))
            .partition('class="cells"')[2]
            .partition('class="axis"')[0]
        )
    finally:
        hold.set()
    await world.ended(run)


async def test_a_block_is_shown_whole_with_its_images_and_its_unseen_characters(world):
    conversation = await world.create()
    data = base64.b64encode(b"\x89PNG").decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    await world.append(
        conversation, user([text("a\u202eb\U000e0041\x00" + "x" * 200_000 + "end"), image])
    )
    visitor = await Visitor.signed_in(world)
    path = f"/console/messages/{message_id(conversation, 1)}"
    page = await visitor.get(path)
    assert "a[U+202E]b[U+E0041][U+0000]" in page
    assert "xend" in await visitor.get(next(each for each in links(page) if "start=" in each))
    assert f'src="data:image/png;base64,{data}"' in await visitor.get(path, index=1)
    await visitor.get(path, 404, index=2)


async def test_a_reply_outside_the_transcript_is_shown_as_such(world):
    conversation = await with_results(world, [])
    world.sim.script(Fault("cut", reply="Half a thought, and more."))
    await world.run(conversation, "Go on.")
    cut = await (await Visitor.signed_in(world)).read(f"/console/calls/{call_id(conversation, 2)}")
    assert "Not in the transcript. Only the response has it." in cut


async def test_recorded_traffic_of_many_kinds_can_be_read(world, recordings):
    visitor, answers = await Visitor.signed_in(world), {}
    for path in sorted(recordings.glob("*.json"))[::8]:
        exchanges = json.loads(path.read_bytes())["exchanges"]
        for exchange, replay in zip(exchanges, Replay.load(path), strict=True):
            request = exchange["request"]
            if request["body"] and "count_tokens" not in request["path"]:
                world.sim.script(replay)
                answers[path] = await world.request(
                    "POST", request["path"], request["body"], headers=request["headers"]
                )
    assert len(answers) > 10
    for answer in answers.values():
        call, conversation = (answer.headers[f"onrecord-{n}-id"] for n in ("call", "conversation"))
        for tab in TABS[:3]:
            assert call in await visitor.get(f"/console/calls/{call}", tab=tab)
        assert cells(await visitor.get(f"/console/conversations/{conversation}"))


async def test_unseen_characters_show_in_tools_settings_and_json_too(world):
    smuggled = "Safe\U000e0041\u202e."
    schema = {"type": "object", "description": smuggled}
    tool = {"name": "lookup", "description": smuggled, "input_schema": schema}
    conversation = await world.create({"tools": [tool], "stop_sequences": [smuggled]})
    await world.run(conversation, smuggled)
    visitor, call = await Visitor.signed_in(world), f"/console/calls/{call_id(conversation, 1)}"
    pages = [await visitor.get(call, tab=tab) for tab in ("prompt", "request")]
    for page in (*pages, await visitor.get(f"/console/messages/{message_id(conversation, 1)}")):
        assert "Safe[U+E0041][U+202E]." in page
        assert not {"\U000e0041", "\u202e"} & set(page)
