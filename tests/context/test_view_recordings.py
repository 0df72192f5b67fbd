"""The view against traffic recorded from the real API."""

import json

import pytest

from store.context import wire
from store.context.responses.stream import Fold
from tests.context.view_cases import (
    Viewed,
    assistant,
    call,
    result,
    summary,
    text,
    thought,
    use,
    user,
)


def folded(body):
    if body.lstrip().startswith(b"{"):
        return wire.decode(body, dict)
    fold = Fold()
    fold.feed(body)
    return wire.decode(fold.message(), dict)


@pytest.fixture(scope="module")
def views(replies):
    """(file name, response, view) for each recorded reply. A lost request is a plain question."""
    pairs = [
        (name, request or {"messages": [user()]}, folded(body)) for name, request, body in replies
    ]
    return [(name, response, Viewed(request, response)) for name, request, response in pairs]


def notebook(recordings, name):
    run = json.loads((recordings / "notebook-runs" / name).read_bytes())
    return run["context_management"]["edits"], run["turns"]


def test_every_recorded_reply_has_a_view_that_nothing_contradicts(views):
    assert len(views) > 300
    for name, _, viewed in views:
        sent = sum(len(message.facts.blocks) for message in viewed.messages)
        for number, one in enumerate(viewed.view.passes):
            shown = viewed.rendered(number)
            assert len(shown["blocks"]) == len(one.marks) >= sent, name
            codes = " ".join(caveat["code"] for caveat in shown["caveats"])
            assert "contradict" not in codes, name
            assert "unknown_block" not in codes, name


def test_the_passes_are_the_iterations_that_the_api_billed(views):
    kinds = [
        (name, [each["type"] for each in iterations if each["type"] != "advisor_message"], viewed)
        for name, response, viewed in views
        if (iterations := response["usage"].get("iterations"))
    ]
    assert len(kinds) > 10
    for name, billed, viewed in kinds:
        assert [one.kind for one in viewed.view.passes] == billed, name


def test_a_call_has_no_pass_only_if_the_api_billed_no_input(views):
    idle = [response["usage"] for _, response, viewed in views if not viewed.view.passes]
    assert {usage["input_tokens"] for usage in idle} == {0}


def test_recorded_dropped_thinking_is_reported_as_dropped(views):
    rows = [row for name, _, viewed in views if "dropped" in name for row in viewed.removed()]
    assert {(row["type"], row["state"], row["basis"]) for row in rows} == {
        ("thinking", "dropped", "reported")
    }


def result_size(tool_call):
    example = tool_call.get("result") or tool_call.get("result_if_no_match") or "Saved."
    return tool_call.get("result_chars_approx", len(example))


def test_the_notebook_run_with_clearing_and_compaction_agrees_with_its_counts(recordings):
    edits, turns = notebook(recordings, "clear-tool-uses-and-compaction-1.json")
    messages, reads = [user()], []
    for turn in turns:
        calls = {f"t{turn['turn']}_{n}": each for n, each in enumerate(turn["tool_calls"])}
        reply = [summary()] * turn["compaction_block"] + [text()]
        reply += [use(key, each["name"]) for key, each in calls.items()]
        viewed = call(
            messages, edits, turn["applied_edits"], reply=reply, model="claude-sonnet-4-6"
        )
        reads.append(viewed.letters("result", pass_number=0))
        assert not [code for code in viewed.caveats() if "contradict" in code]
        results = [result(key, result_size(each)) for key, each in calls.items()]
        messages = [*messages, assistant(*reply), user(*results)]

    assert reads[:4] == ["", "S", "SSSSS", "SSSSSS"]
    # The two that were reported: the oldest reads, after a call to the excluded tool.
    assert reads[4] == "SccSSSSSSS"
    # Later counts are of results that the summary replaced; the model had all that came after it.
    for later in reads[5:]:
        assert later.upper() == "P" * 10 + "S" * (len(later) - 10)


def test_the_notebook_run_with_thinking_clearing_agrees_with_its_counts(recordings):
    edits, turns = notebook(recordings, "clear-thinking-1.json")
    messages = []
    for turn in turns:
        messages.append(user())
        viewed = call(messages, edits, turn["applied_edits"], model="claude-sonnet-4-6")
        reported = sum(edit["cleared_thinking_turns"] for edit in turn["applied_edits"])
        assert (
            viewed.letters("thinking") == "C" * reported == "C" * turn["thinking_turns_in_request"]
        )
        key = f"t{turn['turn']}"
        messages += [assistant(thought(), use(key, "memory")), user(result(key, 40))]
