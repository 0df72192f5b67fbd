import copy

import pytest

from store.simulator import Reply, Simulator
from tests.simulator.build import (
    BETAS,
    BINDING,
    BINDING_MODEL,
    EDITING,
    HUGE,
    assistant,
    clear_thinking,
    clear_tools,
    compact,
    converse,
    loop,
    message,
    request,
    result,
    search,
    text,
    tool,
    use,
    user,
)

SUMMARY = {"type": "compaction", "content": "So far"}
SIGNED = SUMMARY | {"signature": "from-elsewhere"}
MARKED = text("a") | {"cache_control": {"type": "ephemeral"}}
HOUR = {"type": "ephemeral", "ttl": "1h"}
FOREIGN = {"type": "thinking", "thinking": "Hm", "signature": "gAAAAABo"}
SUMMARIZE = {"type": "summarize"}
SYSTEM = message("system", "Be brief")
HI, ADAPTIVE = user("Hi"), {"type": "adaptive"}

REFUSED = {
    "temperature": request(temperature=0),
    "at least 50000": request(None, compact(49_999)),
    "must be the first": request(None, clear_tools(), clear_thinking(), thinking=ADAPTIVE),
    "requires `thinking`": request(None, clear_thinking()),
    "unexpected `tool_use_id`": request([user(result("a"))]),
    "immediately after: b": request([HI, assistant(use("a"), use("b")), user(result("a"))]),
    "immediately after: a": request([HI, assistant(use("a")), user("First", result("a"))]),
    "immediately after: c": request([HI, assistant(use("c"))]),
    "single result": request([HI, assistant(use("a")), user(result("a"), result("a"))]),
    "ids must be unique": request(loop("a") + loop("b")),
    "non-empty content": request([HI, assistant(), HI]),
    "must be non-empty": request([user("")]),
    "non-whitespace": request([user(" \n")]),
    "text.parsed: Extra": request([user(text("a") | {"parsed": None})]),
    "Found 5": request([user(*[MARKED] * 4)], cache_control={"type": "ephemeral"}),
    "messages.0.content.1.cache_control.ttl": request(
        [user(MARKED, MARKED | {"cache_control": HOUR})]
    ),
    "must not come after": request(system=[MARKED], cache_control=HOUR),
    "different ttl": request([user(MARKED)], cache_control=HOUR),
    "messages.1.content.0.tool_use.id": request(
        [HI, assistant(use("Bash:0")), user(result("Bash:0"))]
    ),
    "reference 'b' not found": request(loop([{"type": "tool_reference", "tool_name": "b"}])),
    "messages.0.name: Extra": request([HI | {"name": "Ann"}, assistant("Hi") | {"id": "m"}, HI]),
    "messages.1.content.0: Invalid `signature`": request([HI, assistant(FOREIGN, "Hi"), HI]),
    "prefill": request([HI, assistant("Well,")]),
    "not supported on this model": request([HI, SYSTEM]),
    "must follow": request([SYSTEM, HI], model=BINDING_MODEL),
    "must precede": request([HI, SYSTEM, HI], model=BINDING_MODEL),
    "require a `compact_20260112`": request([assistant(SUMMARY), HI]),
    "signed `compaction`": request([assistant(SIGNED), HI], compact()),
    "context_management: cannot": request(None, clear_tools(), compaction=SUMMARIZE),
    "stop_sequences: cannot": request(compaction=SUMMARIZE, stop_sequences=["x"]),
    "does not support compaction": request(None, compact(), model="claude-haiku-4-5"),
    "thread: cannot": request(None, clear_tools(), thread={"type": "create"}),
    "too long": request([user(HUGE * 4)], model="claude-haiku-4-5"),
}
ERROR_CODES = {
    "compaction_block_misplaced": request([HI, assistant(SIGNED), HI]),
    "compaction_block_ambiguous": request([assistant(SIGNED, SIGNED), HI]),
    "compaction_incomplete_turn": request([HI, assistant(use("a"))], compaction=SUMMARIZE),
    "compaction_nothing_to_summarize": request([assistant(SIGNED)], compaction=SUMMARIZE),
}
RUNNING = [HI, assistant(use("a")), user(result("a", status="running")), assistant("Waiting")]
ACCEPTED = {
    "an assistant message first": request([assistant("Hello"), HI]),
    "prefill on an old model": request([HI, assistant("Well,")], model="claude-haiku-4-5"),
    "a paused turn last": request([HI, assistant(search("s")[0])]),
    "a summary last": request([HI, assistant(SUMMARY)], compact()),
    "unknown fields and blocks": request([user({"type": "hologram", "n": 1})], novelty=True),
    "an unknown edit on a later model": request(None, {"type": "fold"}, model="claude-opus-9"),
    "a second result for a running call": request([*RUNNING, user(result("a"))]),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_request_is_refused_and_takes_no_step(words):
    sim = Simulator()
    sim.script("Kept")
    got = sim.answer(REFUSED[words], BETAS)
    assert (got.status, got.passes) == (400, [])
    assert words in got.response["error"]["message"]
    assert sim.answer(request()).response["content"] == [text("Kept")]


@pytest.mark.parametrize("code", ERROR_CODES)
def test_on_demand_refusals_carry_their_code(code):
    error = Simulator().answer(ERROR_CODES[code], BETAS).response["error"]
    assert error["details"] == {"error_code": code}


@pytest.mark.parametrize("case", ACCEPTED)
def test_an_unusual_request_is_accepted(case):
    assert Simulator().answer(ACCEPTED[case], BETAS).error is None


def test_beta_headers_must_be_present_known_and_granted():
    sim = Simulator(refused_betas=[BINDING])
    assert "Extra inputs" in sim.answer(request(None, clear_tools())).error
    assert "Extra inputs" in sim.answer(request(None, compact()), [EDITING]).error
    assert "`made-up`" in sim.answer(request(), ["made-up"]).error
    assert BINDING in sim.answer(request(), [BINDING]).error


def test_the_context_size_can_be_set_and_applies_after_edits():
    sim, messages = Simulator(context_tokens=200), loop("x" * 400, "x" * 400)
    assert "> 200 maximum" in sim.answer(request(messages)).error
    assert sim.answer(request(messages, clear_tools()), BETAS).error is None


def test_a_turn_that_was_paused_on_text_can_be_resumed():
    sim = Simulator()
    sim.script(Reply("Searching", "pause_turn"))
    paused = sim.answer(request()).response
    assert sim.answer(request([HI, assistant(*paused["content"])])).error is None


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def test_a_value_of_the_wrong_shape_is_an_api_error_and_never_a_crash():
    sim = Simulator()
    change = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("b")}}
    messages = [
        assistant(SUMMARY | {"tool_changes": [change]}),
        *converse(sim, 1, model=BINDING_MODEL),
        assistant(*search("s"), use("a", caller={"type": "direct"})),
        user(result("a", [MARKED, {"type": "tool_reference", "tool_name": "a"}])),
        message("system", change),
    ]
    binding = ADAPTIVE | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    fields = {"model": BINDING_MODEL, "thinking": binding, "container": {"id": "c"}}
    valid = request(messages, clear_tools(0), compact(), tools=[tool("a")], system="S", **fields)
    assert sim.answer(valid, BETAS).status == 200
    for position in range(len(list(slots(valid)))):
        for wrong in (None, -1, True, "", "x", [], [1], [{}], {}, {"type": []}):
            body = copy.deepcopy(valid)
            holder, key = list(slots(body))[position]
            holder[key] = wrong
            assert sim.answer(body, BETAS).status in (200, 400, 404)
