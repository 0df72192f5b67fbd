"""In the expected strings S is seen, P compacted, H hidden; lower case is inferred."""

import random

import msgspec
import pytest

from store.context.view import Outline, View, derive
from tests.context.view_cases import (
    COMPACT,
    FROM_CODE,
    LONG,
    MODEL,
    as_sent,
    assistant,
    call,
    clear_thinking,
    clear_tools,
    fallback,
    result,
    search,
    summary,
    system,
    text,
    thought,
    tool_loop,
    tools_cleared,
    turns_cleared,
    use,
    user,
)

CHAT = [user(), assistant(), user()]
CODE = use("code", "code_execution", type="server_tool_use")
CODE_RESULT = result("code", type="code_execution_tool_result")


def passes(viewed):
    return [(one.kind, viewed.letters(pass_number=n)) for n, one in enumerate(viewed.view.passes)]


@pytest.mark.parametrize(
    ("reply", "stop", "expected"),
    [
        ([text()], "end_turn", [("message", "SSS")]),
        ([], "end_turn", [("message", "SSS")]),
        ([summary(), text()], "end_turn", [("compaction", "SSS"), ("message", "PPPS")]),
        ([summary()], "compaction", [("compaction", "SSS")]),
        ([summary(None), text()], "end_turn", [("compaction", "SSS"), ("message", "SSSH")]),
        ([*search("a"), text()], "end_turn", [("message", "SSS"), ("message", "SSSSS")]),
        ([*search("a")], "pause_turn", [("message", "SSS")]),
        (
            [summary(), *search("a"), summary(), text()],
            "end_turn",
            [
                ("compaction", "SSS"),
                ("message", "PPPS"),
                ("compaction", "PPPSSS"),
                ("message", "PPPPPPS"),
            ],
        ),
        (
            [CODE, *(block | {"caller": FROM_CODE} for block in search("a")), CODE_RESULT, text()],
            "end_turn",
            [("message", "SSS"), ("message", "SSSShHS")],
        ),
        ([use("a", caller=FROM_CODE)], "tool_use", []),
    ],
)
def test_each_reading_of_the_context_is_a_pass(reply, stop, expected):
    viewed = call(CHAT, [COMPACT], reply=reply, response={"stop_reason": stop})
    assert passes(viewed) == expected
    assert viewed.view.compacted == (summary() in reply)


@pytest.mark.parametrize("reply", [[summary(signature="c2ln")], []])
def test_an_on_demand_compaction_is_one_summarising_pass(reply):
    viewed = call(CHAT, reply=reply, compaction={"type": "summarize"})
    assert passes(viewed) == [("compaction", "SSS")]
    assert viewed.view.compacted == bool(reply)


@pytest.mark.parametrize(
    ("messages", "edits", "expected"),
    [
        ([user(), assistant("Before.", summary(), "After."), user()], [COMPACT], "PPSSS"),
        ([user(), assistant(summary()), user(), assistant(summary()), user()], [COMPACT], "PPPSS"),
        (
            [user(), assistant(summary()), user(), assistant(summary(None)), user()],
            [COMPACT],
            "PSSHS",
        ),
        ([assistant(summary(signature="c2ln")), user()], [], "SS"),
        # The API is documented to refuse these two, so an answer leaves the rules in doubt.
        ([user(), assistant(summary(signature="c2ln")), user()], [], "pSS"),
        ([user(), assistant(summary()), user()], [], "pSS"),
        ([user(), system(), assistant(summary()), user()], [COMPACT], "P?SS"),
        ([user(), system(), assistant(), user()], [], "SSSS"),
        ([user(), system(clear_at="next_user_message")], [], "SS"),
        ([user(), system(clear_at="next_user_message"), assistant(), user()], [], "SHSS"),
        ([user(), system(clear_at="next_user_message"), *tool_loop(LONG)[1:]], [], "SHSS"),
        ([user(), system(clear_at="next_week"), assistant(), user()], [], "S?SS"),
        ([user(), assistant("Part.", fallback(), "Rest."), user()], [], "SSHSS"),
        ([user(), assistant(thought(), fallback(), thought()), user()], [], "S?HSS"),
        ([user("Look.", {"type": "hologram"})], [], "S?"),
        ([user(result("from_a_thread"))], [], "?"),
        ([user(), assistant(use("a", caller={"type": "agent"})), user(result("a"))], [], "S??"),
    ],
)
def test_the_request_alone_settles_these_blocks(messages, edits, expected):
    assert call(messages, edits).letters() == expected


def test_a_fallback_model_gets_only_text_and_finished_server_results():
    messages = [user(), assistant(thought(), "So."), *tool_loop(LONG, LONG)]
    reply = [thought(), text(), use("cut"), fallback(), text()]
    viewed = call(messages, [clear_tools(1)], reply=reply, response={"model": "claude-opus-4-8"})
    assert passes(viewed) == [("declined", "S?SSS?SS"), ("message", "SSSSSSSSHSHH")]
    assert [one.model for one in viewed.view.passes] == [MODEL, "claude-opus-4-8"]


def test_a_turn_sent_straight_to_a_fallback_model_follows_that_models_default():
    viewed = call([user(), assistant(thought()), user()], response={"model": "claude-sonnet-4-5"})
    assert viewed.letters("thinking") == "C"


def test_a_refused_call_has_no_passes_and_a_silent_one_knows_nothing():
    assert passes(call(CHAT, outcome="refused")) == []
    assert passes(call(CHAT, outcome="silent")) == [("unknown", "???")]


def test_a_stream_cut_before_its_first_block_may_have_been_a_summarisers():
    assert passes(call(CHAT, [COMPACT], reply=[], outcome="partial")) == [("unknown", "SSS")]


@pytest.mark.parametrize(
    ("edits", "applied", "expected"),
    [
        ([{"type": "clear_images_2028"}], [], "sss"),
        ([{"type": "clear_images_2028"}], None, "???"),
        ([{"type": "clear_images_2028"}], [{"type": "clear_images_2028"}], "???"),
        ([], [{"type": "clear_images_2028"}], "???"),
    ],
)
def test_an_unknown_edit_leaves_nothing_certain(edits, applied, expected):
    viewed = call(CHAT, edits, applied)
    assert viewed.letters() == expected
    assert "unknown_edit" in viewed.caveats()


def test_a_compaction_that_only_the_usage_shows_leaves_nothing_certain():
    usage = {"iterations": [{"type": "compaction"}, {"type": "message"}]}
    viewed = call(CHAT, [COMPACT], response={"usage": usage})
    assert viewed.letters() == "sss"
    assert "lost_summary" in viewed.caveats()


def test_extending_an_outline_leaves_it_as_it_was():
    messages = [
        user(),
        system(clear_at="next_user_message"),
        assistant(thought()),
        *tool_loop(9, 9),
    ]
    facts = [as_sent("m", message).facts for message in messages]
    short = Outline().extended(facts[:2])
    assert vars(short.extended(facts[2:])) == vars(Outline().extended(facts))
    assert vars(short) == vars(Outline().extended(facts[:2]))


def test_a_view_survives_storage():
    reply = [summary(), text()]
    view = call(tool_loop(9, LONG, LONG), [clear_tools(1)], [tools_cleared(1)], reply=reply).view
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(view), type=View) == view


def spoiled(value, rng):
    """The same JSON with some values swapped for others of the wrong shape."""
    if rng.random() < 0.04:
        return rng.choice([None, True, -1, 2**70, 1.5, "", "all", [], [[]], {}, {"type": []}])
    if isinstance(value, dict):
        return {key: spoiled(each, rng) for key, each in value.items()}
    return [spoiled(each, rng) for each in value] if isinstance(value, list) else value


def test_malformed_settings_and_responses_never_raise():
    viewed = call([user(), assistant(thought()), *tool_loop(9, LONG, LONG)])
    outline = Outline().extended([message.facts for message in viewed.messages])
    edits = [clear_thinking(1), clear_tools(1, exclude_tools=["a"], clear_tool_inputs=["read"])]
    settings = {
        "model": MODEL,
        "thinking": {"type": "adaptive"},
        "tools": [{"name": "read", "defer_loading": True}, {"mcp_server_name": "crm"}],
        "context_management": {"edits": [*edits, COMPACT | {"instructions": "Be brief."}]},
    }
    response = {
        "model": MODEL,
        "stop_reason": "end_turn",
        "content": [summary(tool_changes=[{"tool": {"name": "read"}}]), *search("a"), fallback()],
        "usage": {"iterations": [{"type": "compaction"}]},
        "context_management": {"applied_edits": [turns_cleared(1), tools_cleared(1)]},
        "input_transformations": [{"type": "thinking_dropped", "path": "messages.1.content.0"}],
    }
    rng = random.Random(1)
    for _ in range(1_000):
        viewed.settings = {key: spoiled(value, rng) for key, value in settings.items()}
        answer = {key: spoiled(value, rng) for key, value in response.items()}
        outcome = rng.choice(["complete", "partial"])
        viewed.view = derive(outline, viewed.settings, [], answer, outcome)
        assert viewed.rendered()["passes"] == len(viewed.view.passes)


def test_a_summary_that_is_all_that_was_billed_has_no_answering_pass():
    ending = {"stop_reason": "max_tokens", "usage": {"iterations": [{"type": "compaction"}]}}
    viewed = call(CHAT, [COMPACT], reply=[summary()], response=ending)
    assert passes(viewed) == [("compaction", "SSS")]
