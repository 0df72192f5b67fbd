import json
import re
from datetime import date
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from store.context.billing.cost import Bill, bill
from store.context.billing.iterations import Tokens
from store.context.billing.prices import Prices, dollars, usd
from store.context.responses.stream import Fold
from store.errors import Misconfigured

DAY = date(2027, 1, 2)
PRICES = Prices.load(None)
OPUS, FABLE, HAIKU = "claude-opus-5-5", "claude-fable-5-2", "claude-haiku-5-5"
TEXT = {"type": "text", "text": "Hi"}
RATES = "input = 1\ncache_write_5m = 1\ncache_write_1h = 1\ncache_read = 1\noutput = 1\n"
OVERRIDE = f'[[price]]\nmodels = ["{OPUS}"]\n{RATES}'


def used(input_tokens, output_tokens=0, **more):
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, **more}


def billed(usage, model=OPUS, asked=None, complete=True, **response):
    response = {"model": model, "content": [TEXT], "usage": usage} | response
    return bill(response, asked or model, PRICES, DAY, complete)


def outcome(result):
    return usd(result.cost), result.lower_bound


def test_iterations_replace_the_top_level_and_are_never_added_to_it():
    iterations = [used(180_000, 3_500, type="compaction"), used(23_000, 1_000, type="message")]
    result = billed(used(23_000, 1_000, iterations=iterations))
    assert (result.tokens, result.top_level_tokens) == (
        Tokens(203_000, 4_500),
        Tokens(23_000, 1_000),
    )
    assert outcome(result) == ("0.902", False)
    assert (usd(result.top_level_cost), usd(result.compaction_cost)) == ("0.112", "0.79")
    assert (result.context_tokens, result.price_date) == (23_000, DAY)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(result), type=Bill) == result


def test_an_on_demand_compaction_costs_what_its_top_level_hides():
    result = billed(used(0, iterations=[used(1_000_000, type="compaction")]))
    assert (usd(result.cost), result.top_level_cost, result.context_tokens) == ("4", 0, 0)


SPLIT = {"ephemeral_5m_input_tokens": 1_000_000, "ephemeral_1h_input_tokens": 2_000_000}


@pytest.mark.parametrize(
    ("model", "usage", "cost", "lower_bound"),
    [
        (OPUS, used(0, cache_creation_input_tokens=3_000_000, cache_creation=SPLIT), "21", False),
        (OPUS, used(0, cache_creation_input_tokens=1_000_000), "5", True),
        (OPUS, used(0, cache_read_input_tokens=1_000_000), "0.2", False),
        (
            OPUS,
            used(1_000_000, speed="fast", inference_geo="us", service_tier="batch"),
            "4.4",
            False,
        ),
        (OPUS, used(1_000_000, speed="warp"), "4", True),
        (OPUS, used(0, speed="fast", server_tool_use={"web_search_requests": 3}), "0.03", False),
        (OPUS, used(0, server_tool_use={"future_requests": 1}), "0", True),
        (OPUS, used("many", 1_000_000), "20", True),
        (HAIKU, used(100_000), "0.01", False),
        (HAIKU, used(1, 1_000_000, cache_read_input_tokens=100_000), "2.5050005", False),
        (HAIKU, used(1), "0.0000001", False),
        ("claude-haiku-4-5-20251001", used(1_000_000, inference_geo="us"), "1", False),
        ("claude-unheard-of", used(1_000_000), "0", True),
    ],
)
def test_prices_and_multipliers(model, usage, cost, lower_bound):
    result = billed(usage, model)
    assert outcome(result) == (cost, lower_bound)
    assert dollars(result.cost) == Decimal(cost)


@pytest.mark.parametrize(
    ("prompt", "cost", "lower_bound"),
    [(50_000, "0.01", False), (60_000, "0.012", True), (120_000, "0.12", False)],
)
def test_a_tier_that_only_the_sum_of_the_prompts_reaches_is_in_doubt(prompt, cost, lower_bound):
    result = billed(used(2 * prompt, iterations=[used(prompt, type="message")] * 2), HAIKU)
    assert (outcome(result), usd(result.top_level_cost)) == ((cost, lower_bound), cost)


def test_a_loop_without_iterations_is_priced_at_the_lower_tier():
    search = {"type": "server_tool_use", "name": "web_search"}
    assert outcome(billed(used(120_000), HAIKU, content=[search])) == ("0.012", True)


@pytest.mark.parametrize("kind", ["compaction", "advisor_tool_result", "fallback"])
def test_work_that_only_iterations_report_is_unknown_without_them(kind):
    assert outcome(billed(used(1_000), content=[{"type": kind}, TEXT])) == ("0.004", True)


def test_an_unknown_kind_of_iteration_is_not_taken_for_the_requests_model():
    iterations = [used(1_000, type="message"), used(1_000, type="future")]
    assert outcome(billed(used(1_000, iterations=iterations))) == ("0.004", True)


def test_a_refusal_straight_after_a_summary_may_have_been_billed():
    usage = used(1_000, iterations=[used(1_000, type="compaction"), used(1_000, type="message")])
    result = billed(usage, content=[{"type": "compaction"}], stop_reason="refusal")
    assert outcome(result) == ("0.004", True)


def test_an_advisor_is_charged_at_its_own_price():
    iterations = [used(1_000, type="message"), used(1_000, type="advisor_message", model=FABLE)]
    result = billed(used(1_000, iterations=iterations))
    assert {c.model: usd(c.cost) for c in result.charges} == {OPUS: "0.004", FABLE: "0.008"}


@pytest.mark.parametrize(
    ("category", "content", "cost"),
    [("cyber", [], "0"), (None, [], "0"), ("bio", [], "0.004"), ("cyber", [TEXT], "0.004")],
)
def test_a_refusal_is_billed_only_after_output_or_in_some_categories(category, content, cost):
    details = {"category": category}
    result = billed(used(1_000), content=content, stop_reason="refusal", stop_details=details)
    assert (outcome(result), result.tokens) == ((cost, False), Tokens(1_000))


@pytest.mark.parametrize(
    ("category", "output", "cost"),
    [("cyber", 0, "0.004"), ("bio", 0, "0.012"), ("cyber", 100, "0.016")],
)
def test_a_model_that_declined_follows_the_same_rule(category, output, cost):
    handover = {"type": "fallback", "from": {"model": FABLE}, "trigger": {"category": category}}
    iterations = [
        used(1_000, output, type="message", model=FABLE),
        used(1_000, type="fallback_message", model=OPUS),
    ]
    result = billed(used(1_000, iterations=iterations), asked=FABLE, content=[handover, TEXT])
    assert (outcome(result), usd(result.top_level_cost)) == ((cost, False), "0.004")


def test_a_summary_that_either_model_may_have_written_is_priced_at_the_cheaper():
    iterations = [used(1_000, type="compaction"), used(0, type="fallback_message", model=OPUS)]
    assert outcome(billed(used(0, iterations=iterations), asked=FABLE)) == ("0.004", True)


def test_unknown_is_not_zero():
    code = {"type": "server_tool_use", "name": "bash_code_execution"}
    assert outcome(billed(used(1_000), content=[code])) == ("0.004", True)
    assert outcome(billed(used(1_000), complete=False)) == ("0.004", True)
    assert outcome(bill(None, OPUS, PRICES, DAY, False)) == ("0", True)
    assert outcome(bill({"type": "error"}, OPUS, PRICES, DAY, True)) == ("0", False)


def test_every_recorded_reply_is_priced_and_totals_its_iterations(replies):
    assert len(replies) > 300
    for name, request, body in replies:
        fold = Fold()
        fold.feed(body)
        response = json.loads(fold.message() or body)
        result = bill(response, (request or response)["model"], PRICES, DAY, True)
        parts = response["usage"].get("iterations") or [response["usage"]]
        for field, total in msgspec.structs.asdict(result.tokens).items():
            assert total == sum(part.get(field) or 0 for part in parts), name
        assert all(charge.priced for charge in result.charges), name
        assert result.top_level_cost + result.compaction_cost <= result.cost, name
        assert (result.cost > 0) == (result.tokens != Tokens()), name
        if result.lower_bound:
            assert b"code_execution" in body or result.tokens.cache_creation_input_tokens, name


NAMES = st.sampled_from(
    [*Tokens.__struct_fields__, "type", "model", "iterations", "cache_creation", "speed", "from"]
)
JUNK = st.recursive(
    st.none()
    | st.integers()
    | st.floats()
    | st.sampled_from(["fallback_message", "fallback", OPUS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=5),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None)
@given(JUNK, JUNK)
def test_malformed_usage_never_raises(usage, content):
    assert 0 <= billed(usage, content=content, stop_reason="refusal").cost < 2**63


def test_an_override_applies_from_its_date_however_the_file_was_saved():
    saved = (OVERRIDE + "since = 2027-03-01\n").replace("\n", "\r\n").encode("utf-8-sig")
    prices = Prices.load(saved)
    assert usd(prices.estimate(OPUS, 1_000_000, 0, date(2027, 2, 28))) == "4"
    assert usd(prices.estimate(OPUS, 1_000_000, 0, date(2027, 3, 1))) == "1"
    assert (prices.knows("other"), prices.estimate("other", 1, 1, DAY)) == (False, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"[[price]\n", "line 1"),
        (OVERRIDE.encode("utf-16"), "UTF-8"),
        (OVERRIDE.replace("output = 1", "").encode(), "output"),
        (OVERRIDE.replace("input = 1", "input = -1").encode(), "`input` must be"),
        (OVERRIDE.replace("input = 1", "input = nan").encode(), "`input` must be"),
        (OVERRIDE.encode() + b"colour = 1", "colour"),
        (OVERRIDE.encode() * 2, "two prices"),
    ],
)
def test_a_bad_price_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(Misconfigured, match=cause):
        Prices.load(text)


def test_the_price_file_in_the_docs_works():
    page = (Path(__file__).parents[2] / "docs/reference" / "usage.md").read_text()
    prices = Prices.load(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1].encode())
    assert usd(prices.estimate(OPUS, 1_000_000, 0, date(2027, 2, 1))) == "3.6"
