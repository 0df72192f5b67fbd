"""The price table: by day, by prompt size, and against an independent one."""

from datetime import UTC, date, datetime, timedelta

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from store.context.billing.cost import bill
from store.context.billing.prices import Prices, usd

PRICES = Prices.load(None)
TODAY = date(2027, 1, 4)
ANTHROPIC = next(each for each in providers if each.id == "anthropic")
# Every model that either table names. `claude-2` and `claude-v1` are not ids of the Messages API.
MODELS = {*PRICES.models, *(each.id for each in ANTHROPIC.models)} - {"claude-2", "claude-v1"}
NOT_IN_THEIRS = {"claude-mythos-5", "claude-mythos-5-1"}


def cost(model, day, prices=PRICES, **usage):
    response = {"model": model, "content": [], "usage": {"output_tokens": 0} | usage}
    result = bill(response, model, prices, day, True)
    return usd(result.cost), result.lower_bound


def has_known_gap(model, day):
    """Theirs lacks Sonnet 4's long-prompt tier, and the end of Sonnet 4.5's."""
    is_over = model == "claude-sonnet-4-5" and day >= date(2026, 4, 30)
    return is_over or model in ("claude-sonnet-4", "claude-sonnet-4-0")


@pytest.mark.parametrize("model", sorted(MODELS - NOT_IN_THEIRS))
def test_the_table_agrees_with_genai_prices(model):
    changes = (date(2026, 3, 13), date(2026, 4, 30), TODAY)
    for day in (*changes, *(each - timedelta(1) for each in changes)):
        for prompt in (50_000, 100_000, 100_001, 200_000, 200_001):
            if prompt > 200_000 and has_known_gap(model, day):
                continue
            # Each kind of token has a count of its own, so that two swapped prices show.
            written, hour, read = (
                (0, 0, 0) if model.startswith("claude-2") else (3_000, 700, 11_000)
            )
            ours, _ = cost(
                model,
                day,
                input_tokens=prompt - written - read,
                output_tokens=1_300,
                cache_read_input_tokens=read,
                cache_creation_input_tokens=written,
                cache_creation={"ephemeral_1h_input_tokens": hour},
            )
            usage = Usage(
                input_tokens=prompt,
                output_tokens=1_300,
                cache_read_tokens=read,
                cache_write_tokens=written,
                cache_write_1h_tokens=hour,
            )
            at = datetime(day.year, day.month, day.day, 12, tzinfo=UTC)
            theirs = calc_price(usage, model, provider_id="anthropic", genai_request_timestamp=at)
            assert ours == usd(int(theirs.total_price * 10**12)), (day, prompt)


@pytest.mark.parametrize(
    ("model", "day", "expected"),
    [
        ("claude-sonnet-4-5-20250929", date(2025, 11, 5), ("1.8225", False)),
        ("claude-sonnet-4-20250514", date(2025, 11, 5), ("1.8225", False)),
        ("claude-opus-4-6", date(2026, 3, 12), ("3.0375", False)),
        ("claude-opus-4-6", date(2026, 3, 13), ("1.525", False)),
        ("claude-opus-5-6", date(2026, 12, 21), ("1.22", False)),
        ("claude-opus-5-6", date(2026, 12, 20), ("1.22", True)),
        ("claude-mythos-5", date(2026, 12, 1), ("3.05", True)),
    ],
)
def test_a_long_prompt_is_priced_as_on_its_day(model, day, expected):
    assert cost(model, day, input_tokens=300_000, output_tokens=1_000) == expected


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("claude-fable-5-2", ("16", False)),
        ("claude-mythos-5-2", ("16", False)),
        ("claude-fable-5-1", ("10", True)),
    ],
)
def test_fast_mode_is_doubled_where_its_price_is_known(model, expected):
    assert cost(model, TODAY, input_tokens=1_000_000, speed="fast") == expected


def test_only_the_price_that_moved_on_an_unknown_day_is_in_doubt():
    model, before, reads = (
        "claude-sonnet-5-5",
        date(2026, 12, 1),
        {"cache_read_input_tokens": 10**6},
    )
    assert cost(model, before, input_tokens=10**6) == ("2", False)
    assert cost(model, before, input_tokens=0, **reads) == ("0.1", True)
    assert cost(model, TODAY, input_tokens=0, **reads) == ("0.1", False)


def test_a_call_from_before_the_operators_first_price_is_a_lower_bound():
    rates = "input = 1\ncache_write_5m = 1\ncache_write_1h = 1\ncache_read = 1\noutput = 1\n"
    prices = Prices.load(f'[[price]]\nmodels = ["own"]\nsince = {TODAY}\n{rates}'.encode())
    assert cost("own", TODAY, prices, input_tokens=10**6) == ("1", False)
    assert cost("own", TODAY - timedelta(1), prices, input_tokens=10**6) == ("1", True)


@pytest.mark.parametrize(
    ("tool", "lower_bound"),
    [
        ("web_search_20260209", False),
        ("web_fetch_20260309", False),
        ("web_search_20250305", True),
        ("code_execution_20260120", True),
    ],
)
def test_code_execution_is_free_beside_the_newer_web_tools(tool, lower_bound):
    response = {
        "content": [{"type": "server_tool_use", "name": "code_execution"}],
        "container": {"id": "container_1"},
        "usage": {"input_tokens": 1_000, "output_tokens": 0},
    }
    result = bill(response, "claude-opus-5-5", PRICES, TODAY, True, [{"type": tool}])
    assert (usd(result.cost), result.lower_bound) == ("0.004", lower_bound)


def test_a_cost_too_large_to_store_is_cut_and_marked():
    iterations = [{"type": "message", "input_tokens": 10**9, "output_tokens": 10**9}] * 500
    found = cost("claude-opus-4-1", TODAY, input_tokens=0, iterations=iterations)
    assert found == ("1000000", True)
