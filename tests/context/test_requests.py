"""The request that a history makes, worked out without a store."""

import json

import pytest

from store.context import wire
from store.context.blocks import read_facts
from store.context.history.summaries import holds_summary, state_after_summary
from store.context.history.turns import TurnState
from store.context.history.window import Window
from store.context.message import BranchState, Ending, Message
from store.context.requests import refusals, request
from store.context.requests.request import Account
from store.context.settings import Settings
from tests.context.view_cases import (
    MODEL,
    assistant,
    fallback,
    summary,
    system,
    text,
    thought,
    use,
    user,
)

INLINE_TOOLS = "inline-tools-2026-09-15"
REMOVAL = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "refund"}}
CODE = {"type": "code_execution_20260120", "name": "code_execution"}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": CODE}}
WITHDRAWAL = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": CODE["name"]}}


def settings(prefix=1, **values):
    return Settings(wire.encode({"model": MODEL, "max_tokens": 99} | values), prefix=prefix)


def stored(number, message, **more):
    raw = wire.encode(message)
    return Message(number, number - 1, number - 1, number, raw, read_facts(raw), **more)


def window_of(*messages, **branch_state):
    window = Window(branch_state=BranchState(root=1, start=1, **branch_state))
    for number, each in enumerate(messages, 1):
        message, after = stored(number, each), window.branch_state
        if holds_summary(message):
            after = state_after_summary(window, after, message, 0)
        window = window.extended([message], after)
    return window


def built(window, chosen=None):
    """The request's body and its betas."""
    chosen = chosen or settings()
    window = request.fit(window, chosen, Account())
    assert refusals.find(chosen, window) is None
    made = request.build(window, chosen, Account(), now=0)
    return json.loads(made.body()), made.recipe.betas


@pytest.mark.parametrize("rule", [system(REMOVAL), system("No refunds.", REMOVAL)])
@pytest.mark.parametrize("recorded", [{}, {"tool_changes": [REMOVAL]}])
def test_a_withdrawn_tool_stays_withdrawn_past_a_signed_summary(rule, recorded):
    signed = assistant(summary(signature="c2ln", **recorded))
    body, betas = built(window_of(user(), rule, assistant(), signed, user()))
    assert body["messages"][0] == signed
    assert json.dumps(body).count('"tool_removal"') == 1
    assert INLINE_TOOLS in betas


def test_a_tool_that_was_added_and_withdrawn_does_not_return_after_a_second_summary():
    first = assistant(summary(signature="c2ln", tool_changes=[ADDITION]))
    added, withdrawn = system("Be brief.", ADDITION), system(WITHDRAWAL)
    second = assistant(summary(signature="c2ln"))  # The changes have cancelled out.
    history = (user(), added, assistant(), first, user(), withdrawn, assistant(), second, user())
    sent = json.dumps(built(window_of(*history))[0])
    assert "Be brief." in sent
    assert '"tool_' not in sent


def test_a_container_outlives_a_new_prompt_if_its_tool_was_added_in_a_message():
    window = window_of(user(), system(ADDITION), prefix=1, container="c1", container_expires=3600)
    assert built(window, settings(prefix=2))[0]["container"] == "c1"


@pytest.mark.parametrize(
    ("messages", "is_refused"),
    [
        ([user(summary(signature="c2ln"), "Go on.")], False),
        ([user(summary(), "Go on.")], True),
        ([user("Go on.", summary(signature="c2ln"))], True),
        ([user(), assistant(), user(summary(signature="c2ln"), "Go on.")], True),
    ],
)
def test_a_signed_summary_may_open_a_first_user_message(messages, is_refused):
    added = [stored(number, each) for number, each in enumerate(messages, 1)]
    assert bool(refusals.find(settings(), Window(), added)) == is_refused
    assert bool(refusals.find(settings(), Window(added))) == is_refused


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ("code_execution_20260120", "container_1"),
        ("web_search_20260209", "container_1"),
        ("web_search_20250305", None),
        ("custom", None),
    ],
)
def test_a_container_is_let_go_with_the_last_tool_that_runs_code(tool, expected):
    window = window_of(user(), prefix=1, container="container_1", container_expires=3600)
    body, _ = built(window, settings(prefix=2, tools=[{"type": tool, "name": "a"}]))
    assert body.get("container") == expected


@pytest.mark.parametrize(
    ("rest", "unfinished", "is_sent"),
    [
        ([text()], (), True),
        ([text(" ")], (), False),
        ([summary(None)], (), False),
        ([use("cut")], (1,), False),
    ],
)
def test_a_failed_summary_is_never_all_that_a_message_holds(rest, unfinished, is_sent):
    reply = stored(2, assistant(summary(None), *rest), ending=Ending("max_tokens", unfinished))
    body, _ = built(Window([stored(1, user()), reply, stored(3, user())]))
    assert len(body["messages"]) == 2 + is_sent


def test_a_refusal_names_only_the_first_of_many_unanswered_calls():
    turn = TurnState()
    turn.take(1, stored(1, assistant(*(use(f"t{n}") for n in range(1_000)))).facts)
    reason = turn.take(2, stored(2, user()).facts).reason
    assert "t0, t1" in reason
    assert "980 more" in reason


def test_each_block_before_many_handovers_is_noted_once():
    message = stored(2, assistant(*[thought(), fallback()] * 300, thought()))
    sent = Window([stored(1, user()), message]).sent[1]
    assert [block.type for block in sent.facts.blocks] == ["fallback"] * 300 + ["thinking"]
    assert len(Window().outline().extended([message.facts]).handed_over) == 300
