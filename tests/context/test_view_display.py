import json
import re
from pathlib import Path

import msgspec
import pytest

from store.context import wire
from store.context.blocks import Facts
from store.context.view import MARKS, Mark, Outline, Sent, derive, render
from store.errors import NotFound
from tests.context.view_cases import (
    COMPACT,
    LAST_TURN_MODEL,
    LONG,
    MODEL,
    TOOL_EDIT,
    as_sent,
    assistant,
    call,
    clear_tools,
    letter,
    result,
    summary,
    system,
    text,
    thought,
    tool_loop,
    tools_cleared,
    use,
    user,
)

TOOLS = [{"name": "read"}, {"name": "refund", "defer_loading": True}]


def change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


def define(name):
    tool = {"type": "tool_definition", "definition": {"name": name, "description": "Inline."}}
    return {"type": "tool_addition", "tool": tool}


def found(name):
    reference = {"type": "tool_reference", "tool_name": name}
    return [user(), assistant(use("find")), user(result("find", content=[reference]))]


def test_a_message_that_was_seen_whole_keeps_its_bytes():
    raw = b'{ "role":"user", "content":"caf\\u00e9", "extra":1.0 }'
    viewed = call([raw], system="Be brief.")
    shown = render(viewed.view, None, viewed.settings, viewed.messages, None)
    assert b'"messages":[%b]' % raw in wire.encode(shown)
    assert (shown["pass"], shown["passes"], shown["kind"]) == (0, 1, "message")
    assert (shown["model"], shown["system"]) == (MODEL, "Be brief.")
    assert wire.decode(wire.encode(shown["blocks"]), list) == [
        {"message_id": "m0", "index": 0, "type": "text", "state": "seen", "basis": "derived"}
    ]


def test_cleared_content_gives_way_to_a_marked_stand_in_and_is_in_the_report():
    messages = [user(), assistant("Reading.", use("a")), user(result("a")), *tool_loop(200)[1:]]
    viewed = call(messages, [clear_tools(1, clear_tool_inputs=True)], [tools_cleared(1)])
    shown = viewed.rendered()["messages"]
    note = {"state": "cleared", "basis": "derived", "cause": TOOL_EDIT}
    stand_in = f"[OnRecord: cleared ({TOOL_EDIT})]"
    assert shown[1]["content"] == [text("Reading."), use("a", input=stand_in, onrecord=note)]
    assert shown[2]["content"] == [result("a", content=stand_in, onrecord=note)]
    assert shown[3:] == messages[3:]
    common = note | {"tool_use_id": "a", "edit": TOOL_EDIT}
    assert viewed.removed() == [
        common | {"message_id": "m1", "index": 1, "type": "tool_use", "content": use("a")},
        common | {"message_id": "m2", "index": 0, "type": "tool_result", "content": result("a")},
    ]


def test_an_inferred_block_never_looks_like_a_certain_one():
    viewed = call(tool_loop(20, LONG, LONG), [clear_tools(1)], [tools_cleared(1)])
    kept, cleared, certain = (viewed.rendered()["messages"][n]["content"][0] for n in (2, 4, 6))
    assert kept["content"] == "x" * 20
    assert kept["onrecord"]["basis"] == cleared["onrecord"]["basis"] == "inferred"
    assert "probably cleared" in cleared["content"]
    assert "onrecord" not in certain


@pytest.mark.parametrize("content", ["Hi", [text("Hi")]])
def test_unknown_content_is_shown_and_marked_however_it_was_formatted(content):
    raw = json.dumps({"role": "user", "content": content}, indent=2).encode()
    note = {"state": "unknown", "basis": "none", "cause": "no_response"}
    shown = call([raw], outcome="silent").rendered()["messages"]
    assert shown == [user(text("Hi") | {"onrecord": note})]


def test_cleared_thinking_does_not_show_its_text():
    viewed = call([user(), assistant(thought(), "So."), user()], model=LAST_TURN_MODEL)
    assert thought()["thinking"] not in json.dumps(viewed.rendered())
    assert [(row["edit"], row["content"]) for row in viewed.removed()] == [
        ("model_default", thought())
    ]


def test_the_answerer_has_the_summary_in_place_of_what_it_replaced():
    viewed = call([{"role": "user", "content": "Hi"}], [COMPACT], reply=[summary(), text()])
    assert viewed.rendered(0)["message_ids"] == ["m0"]
    assert viewed.rendered()["messages"] == [assistant(summary())]
    assert viewed.rendered()["message_ids"] == ["reply"]
    assert viewed.removed(0) == []
    assert [(row["state"], row["content"]) for row in viewed.removed()] == [
        ("compacted", text("Hi"))
    ]
    viewed.reply = None
    assert "reply_missing" in viewed.caveats()


def test_rows_give_the_stored_index_while_reports_count_blocks_as_sent():
    stored = as_sent("m1", assistant("Cut.", thought(), "Kept."))
    raw = wire.encode(assistant(thought(), "Kept."))
    messages = [as_sent("m0", user()), Sent("m1", raw, Facts("assistant", stored.facts.blocks[1:]))]
    dropped = {"type": "thinking_dropped", "path": "messages.1.content.0"}
    response = {"content": [thought()], "input_transformations": [dropped]}
    outline = Outline().extended([message.facts for message in messages])
    view = derive(outline, {"model": MODEL}, [], response, "complete")
    shown = msgspec.json.decode(wire.encode(render(view, None, {}, messages, None)))
    assert [(row["index"], row["state"]) for row in shown["blocks"][1:]] == [
        (1, "dropped"),
        (2, "seen"),
    ]
    assert shown["messages"][1] == assistant("Kept.")


@pytest.mark.parametrize("number", [-1, 1])
def test_a_pass_out_of_range_is_not_found(number):
    with pytest.raises(NotFound, match="0 to 0"):
        call([user()]).rendered(number)


def test_a_refused_call_shows_nothing_and_says_why():
    viewed = call([user()], outcome="refused", system="Be brief.", tools=TOOLS)
    shown = viewed.rendered()
    assert (shown["pass"], shown["passes"], shown["system"]) == (None, 0, None)
    assert shown["messages"] == shown["blocks"] == shown["tools"] == viewed.removed() == []
    assert viewed.caveats() == {"refused"}


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([user()], "SH"),
        (found("refund"), "SS"),
        ([user(), system(change("addition", "refund"))], "SS"),
        ([user(), system(change("removal", "read"))], "hH"),
        ([user(), system(change("removal", "read"), change("addition", "read"))], "SH"),
        ([user(), system(define("ship"))], "SHS"),
        ([user(), system(define("ship"), change("removal", "ship"))], "SHh"),
        ([user(), system(change("removal", "read")), assistant(summary()), user()], "?h"),
        ([*found("refund"), assistant(summary()), user()], "S?"),
        (
            [
                assistant(
                    summary(
                        signature="c2ln", tool_changes=[change("removal", "read"), define("ship")]
                    )
                ),
                user(),
            ],
            "hhS",
        ),
    ],
)
def test_tools_follow_the_references_and_changes_in_view(messages, expected):
    shown = call(messages, [COMPACT], tools=TOOLS).rendered()
    marks = [Mark(row["state"], row["basis"], None) for row in shown["tool_states"]]
    assert "".join(map(letter, marks)) == expected
    offered = [row["name"] for row in shown["tool_states"] if row["state"] != "hidden"]
    assert [tool["name"] for tool in shown["tools"]] == offered


def test_a_thread_may_hold_the_reference_that_loaded_a_tool():
    shown = call([user()], tools=TOOLS, thread={"type": "continue"}).rendered()
    assert shown["tool_states"][1]["basis"] == "inferred"


def test_a_tool_whose_only_reference_was_cleared_is_unknown():
    viewed = call(found("refund"), [clear_tools(0)], [tools_cleared(1, 10)], tools=TOOLS)
    assert viewed.rendered()["tools"][1]["onrecord"]["state"] == "unknown"


@pytest.mark.parametrize(
    ("block", "caveat"),
    [
        ({"type": "image", "source": {"type": "base64", "data": "AA=="}}, "media_converted"),
        ({"type": "document", "source": {"type": "file", "file_id": "f"}}, "remote_content"),
        (result("a", content=[{"encrypted_content": "e"}]), "encrypted_content"),
    ],
)
def test_what_cannot_be_recovered_is_a_caveat_while_it_is_in_view(block, caveat):
    assert caveat in call([user(block)]).caveats()
    assert caveat not in call([user(block), assistant(summary()), user()], [COMPACT]).caveats()


def test_the_manual_shows_real_output_and_lists_every_cause():
    manual = (Path(__file__).parents[2] / "docs/reference" / "views.md").read_text()
    row, stand_in = map(json.loads, re.findall(r"```json\n(.*?)```", manual, re.DOTALL))
    shown = call(tool_loop(20, LONG, LONG), [clear_tools(1)], [tools_cleared(1)]).rendered()
    assert row | {"message_id": "m4"} == shown["blocks"][4]
    assert stand_in == shown["messages"][4]["content"][0]
    assert not {mark.cause for mark in MARKS.values() if f"`{mark.cause}`" not in manual} - {None}
