"""The simulator against real traffic and the figures of published runs."""

import json

import pytest

from store.simulator import CLEARING_RULES, Replay, Simulator
from store.simulator.check_settings import KNOWN_BETAS
from tests.simulator.build import (
    BETAS,
    assistant,
    clear_tools,
    edits_of,
    request,
    result,
    tokens,
    use,
    user,
)
from tests.support.recordings import exchanges_in

# Its 400 rests on a real signature, which no simulator can check.
BOUND_BY_THE_REAL_API = "thinking-binding-stream-1"


def resend(recordings, statuses):
    """Most recordings lost their headers, so each request goes with every beta."""
    for path in sorted(recordings.glob("*.json")):
        for exchange in exchanges_in(path):
            sent, status = exchange["request"], exchange["response"]["status"]
            if sent["body"] and status in statuses:
                sim = Simulator()
                send = sim.count_tokens if "count_tokens" in sent["path"] else sim.answer
                version = sent["headers"].get("anthropic-version", "2023-06-01")
                yield path.stem, send(sent["body"], KNOWN_BETAS, version=version), exchange


def test_what_the_api_accepted_is_accepted(recordings):
    refused = {name: got.error for name, got, _ in resend(recordings, {200}) if got.error}
    # It continues a thread that only the real API held.
    assert refused.pop("thread-stream-1").startswith("No thread")
    # Its source scrubbed the ids of a call and its result differently.
    assert "toolu_REDACTED" in refused.pop("mid-conversation-system-2")
    assert refused == {}


def test_what_the_api_refused_is_refused_in_the_same_words(recordings):
    found = [each for each in resend(recordings, {400, 404}) if each[0] != BOUND_BY_THE_REAL_API]
    assert len(found) == 4
    for _, got, exchange in found:
        assert got.status == exchange["response"]["status"]
        assert got.response["error"] == json.loads(exchange["response"]["body"])["error"]


def test_a_recording_replays_byte_for_byte(recordings, sim, client):
    replays = Replay.load(recordings / "thread-stream-1.json")
    sim.script(*replays)
    for replay in replays:
        with client.messages.with_streaming_response.create(**request(), stream=True) as reply:
            assert reply.read() == replay.body


def cleared(received, unit):
    return sum(edit.get(unit, 0) for edit in edits_of(received))


def published_result(call):
    if "result_chars_approx" in call:
        # The real tokenizer made 41,000 tokens of 110,000 such characters.
        return "x" * (call["result_chars_approx"] * 3 // 2)
    return call.get("result") or call.get("result_if_no_match") or "Done."


@pytest.mark.parametrize("name", CLEARING_RULES)
def test_every_rule_but_the_naive_one_fits_the_compacting_notebook(recordings, name):
    run = json.loads(
        (recordings / "notebook-runs/clear-tool-uses-and-compaction-1.json").read_bytes()
    )
    sim, messages, ours, theirs = Simulator(CLEARING_RULES[name]), [user("Research")], [], []
    for turn in run["turns"]:
        calls = turn["tool_calls"]
        uses = [use(f"t{turn['turn']}_{n}", call["name"]) for n, call in enumerate(calls)]
        sim.script(uses)
        got = sim.answer(request(messages, *run["context_management"]["edits"]), BETAS)
        ours.append((cleared(got, "cleared_tool_uses"), len(got.passes) == 2))
        count = sum(edit["cleared_tool_uses"] for edit in turn["applied_edits"])
        theirs.append((count, turn["compaction_block"]))
        results = [result(u["id"], published_result(c)) for u, c in zip(uses, calls, strict=True)]
        messages += [assistant(*got.response["content"]), user(*results)]
    assert (ours == theirs) == (name != "naive")


@pytest.mark.parametrize("name", CLEARING_RULES)
def test_only_rules_that_skip_short_results_fit_the_clearing_notebook(name):
    edit = clear_tools(keep=4, trigger=30_000, clear_at_least=tokens(10_000))
    reads, short = ["x" * 164_000] * 4, ["Noted."]
    messages, counts = [user("Research")], []
    for turn, contents in enumerate([reads, short, reads, short, short, short]):
        ids = [f"t{turn}_{n}" for n in range(len(contents))]
        messages += [assistant(*map(use, ids)), user(*map(result, ids, contents))]
        got = Simulator(CLEARING_RULES[name]).answer(request(messages, edit), BETAS)
        counts.append(cleared(got, "cleared_tool_uses"))
    assert (counts == [0, 0, 4, 4, 4, 4]) == ("skip_short" in name)


def test_the_default_rules_fit_the_thinking_notebook(recordings):
    run = json.loads((recordings / "notebook-runs/clear-thinking-1.json").read_bytes())
    sim, messages = Simulator(), []
    for turn in run["turns"]:
        messages.append(user("Review this"))
        sim.script([{"type": "thinking"}, use(f"t{turn['turn']}", "memory")])
        edits = run["context_management"]["edits"]
        got = sim.answer(request(messages, *edits, thinking={"type": "adaptive"}), BETAS)
        reported = sum(edit["cleared_thinking_turns"] for edit in turn["applied_edits"])
        assert cleared(got, "cleared_thinking_turns") == reported
        messages += [assistant(*got.response["content"]), user(result(f"t{turn['turn']}"))]
