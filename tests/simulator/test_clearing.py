from dataclasses import replace

import pytest

from store.simulator import CLEARING_RULES, Rules, Simulator
from tests.simulator.build import (
    BETAS,
    LONG,
    assistant,
    clear_thinking,
    clear_tools,
    compact,
    converse,
    edits_of,
    loop,
    request,
    result,
    search,
    text,
    tokens,
    tool,
    use,
    user,
    where,
)

ADAPTIVE = {"type": "adaptive"}


def answer(messages, *edits, rules=None, **fields):
    return Simulator(rules).answer(request(messages, *edits, **fields), BETAS)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("naive", [2, 4, 6, 8]),
        ("stepped", [2, 4, 6]),
        ("skip_short", [4, 6, 8]),
        ("stepped_skip_short", [4, 6]),
    ],
)
def test_each_rule_clears_its_own_set(name, expected):
    edit = clear_tools(clear_at_least=tokens(150))
    got = answer(loop("ok", LONG, LONG, LONG, LONG), edit, rules=CLEARING_RULES[name])
    assert where(got, "cleared") == [(message, 0) for message in expected]
    assert edits_of(got)[0]["cleared_tool_uses"] == len(expected)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [(2, 0)]),
        ({"trigger": 10_000}, []),
        ({"keep": 0}, [(2, 0), (4, 0)]),
        ({"clear_at_least": tokens(101)}, []),
        ({"exclude_tools": ["read"]}, []),
        ({"clear_tool_inputs": True}, [(1, 0), (2, 0)]),
        ({"clear_tool_inputs": ["write"]}, [(2, 0)]),
    ],
)
def test_the_edits_settings_are_obeyed(settings, expected):
    got = answer(loop(LONG, LONG), clear_tools(**settings))
    assert where(got, "cleared") == expected
    assert bool(edits_of(got)) == bool(expected)


def test_the_model_cannot_repeat_what_was_cleared():
    messages = [*loop(f"CODE-old1 {LONG}", f"CODE-new2 {LONG}"), user("List the code words.")]
    assert answer(messages, clear_tools()).response["content"] == [text("I can see: CODE-new2")]


def test_a_parallel_group_is_split_by_call_or_by_result():
    messages = [user("Go"), assistant(use("a"), use("b")), user(result("b"), result("a"))]
    assert where(answer(messages, clear_tools()), "cleared") == [(2, 1)]
    by_result = Rules(parallel_order="result")
    assert where(answer(messages, clear_tools(), rules=by_result), "cleared") == [(2, 0)]


def exchange(call, outcome):
    return [assistant(call), user(outcome)]


REFERENCE = [{"type": "tool_reference", "tool_name": "a"}]
MCP = [use("a", type="mcp_tool_use"), result("a", type="mcp_tool_result")]
SUMMARY = assistant({"type": "compaction", "content": "So far"})
DOUBTFUL = {
    "clears_server_results": [assistant(*search("a"))],
    "clears_mcp_results": [assistant(*MCP)],
    "clears_error_results": exchange(use("a"), result("a", is_error=True)),
    "clears_running_results": exchange(use("a"), result("a", status="running")),
    "clears_reference_results": exchange(use("a"), result("a", REFERENCE)),
    "clears_programmatic_results": exchange(use("a", caller={"type": "code"}), result("a")),
    "counts_compacted_results": [*exchange(use("a"), result("a")), SUMMARY],
}


@pytest.mark.parametrize("switch", DOUBTFUL)
def test_a_switch_decides_whether_a_doubtful_result_counts(switch):
    messages = [user("Go"), *DOUBTFUL[switch], user("More")]
    for counts in (True, False):
        rules = Rules(**{switch: counts})
        got = answer(messages, clear_tools(0), compact(), rules=rules, tools=[tool("a")])
        assert len(edits_of(got)) == counts


@pytest.mark.parametrize(
    ("rules", "counts", "last"),
    [
        (Rules(), [1], [(2, 0)]),
        (Rules(clears_each_iteration=True), [2], [(2, 0), (4, 0)]),
        (Rules(clears_each_iteration=True, reports_each_iteration=True), [1, 1], [(2, 0), (4, 0)]),
    ],
)
def test_a_server_tool_loop_clears_once_or_in_each_iteration(rules, counts, last):
    sim = Simulator(rules)
    sim.script([*search("s"), text("Found")])
    got = sim.answer(request(loop(LONG, LONG), clear_tools()), BETAS)
    assert [edit["cleared_tool_uses"] for edit in edits_of(got)] == counts
    assert (where(got, "cleared", 0), where(got, "cleared", 1)) == ([(2, 0)], last)


def test_added_words_move_the_count_only_in_a_result_that_is_seen():
    def size(*contents):
        body = request(loop(*contents), clear_tools())
        return Simulator().count_tokens(body, BETAS).response["input_tokens"]

    assert size(LONG + " a few words", LONG) == size(LONG, LONG) < size(LONG, LONG + " a few words")


@pytest.mark.parametrize(
    ("keep", "rules", "expected"),
    [
        (1, Rules(), [1, 3]),
        (1, Rules(open_turn_uses_keep=False), [1]),
        (2, Rules(), [1]),
        ("all", Rules(), []),
    ],
)
def test_thinking_is_cleared_by_turn(keep, rules, expected):
    messages = converse(Simulator(), 2, thinking=ADAPTIVE)
    got = answer(messages, clear_thinking(keep), rules=rules, thinking=ADAPTIVE)
    assert where(got, "cleared") == [(message, 0) for message in expected]
    assert sum(edit["cleared_thinking_turns"] for edit in edits_of(got)) == len(expected)


def test_an_edit_without_keep_follows_the_model_or_keeps_one_turn():
    messages, edit = converse(Simulator(), 1, thinking=ADAPTIVE), clear_thinking()
    del edit["keep"]
    assert where(answer(messages, edit, thinking=ADAPTIVE), "cleared") == []
    one = replace(Rules(), missing_keep="one")
    assert where(answer(messages, edit, rules=one, thinking=ADAPTIVE), "cleared") == [(1, 0)]


def test_an_older_model_silently_keeps_only_the_turn_in_progress():
    thought = {"type": "thinking", "thinking": "Hm", "signature": "from-elsewhere"}
    messages = [user("A"), assistant(thought, "B"), user("C")]
    messages += [assistant(thought, use("a")), user(result("a"))]
    old = answer(messages, clear_tools(), model="claude-haiku-4-5")
    assert (where(old, "cleared"), edits_of(old)) == ([(1, 0)], [])
    assert where(answer(messages), "cleared") == []
