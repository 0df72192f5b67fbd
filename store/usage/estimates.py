"""What a budget counts for usage that is not known.

A call in flight holds the most that one pass can cost. Once it has ended, it keeps only what it may
have used without reporting it.
"""

from typing import NamedTuple

from store.context.billing.cost import MAX_COST, Bill
from store.context.billing.prices import Prices
from store.context.platforms import price_factor
from store.context.platforms.base import REGIONAL_PRICE
from store.context.requests.request import Request
from store.context.responses.exchange import Exchange
from store.db.tables.conversations import Call
from store.records import clock

_BYTES_PER_TOKEN = 4
_MAX_TOKENS = 1_000_000  # No model reads or writes more in one pass.
_TOKENS_A_SECOND = 100  # Thinking can be billed without being streamed, so time counts too.
_UNSEEN_OUTPUT = 4096  # For a call of which nothing came back.


class Estimate(NamedTuple):
    cost: int = 0
    tokens: int = 0


def max_tokens(request: Request) -> int:
    limit = request.settings.get("max_tokens")
    return max(1, min(limit, _MAX_TOKENS)) if isinstance(limit, int) else _UNSEEN_OUTPUT


def in_flight(prices: Prices, request: Request, now: int) -> Estimate:
    """The most that a call can use: the whole request uncached, and a reply of `max_tokens`."""
    prompt = min(request.estimated_tokens(_BYTES_PER_TOKEN), _MAX_TOKENS)
    return priced(prices, request, now, prompt, max_tokens(request))


def unreported(
    prices: Prices, call: Call, request: Request, exchange: Exchange, bill: Bill, now: int
) -> Estimate:
    """What a call that has ended may have used beyond its bill."""
    if exchange.is_settled:
        return Estimate()
    seconds = 0 if call.source == "import" else (now - call.started_at) / clock.SECOND
    output = max(
        int(seconds * _TOKENS_A_SECOND),
        len(exchange.reply.body.raw) // _BYTES_PER_TOKEN if exchange.reply else 0,
        _UNSEEN_OUTPUT if exchange.status == "unknown" else 0,
    )
    output = max(0, min(output, call.max_tokens) - bill.tokens.output_tokens)
    prompt = bill.tokens.prompt or call.estimated_tokens - call.max_tokens
    whole = priced(prices, request, call.started_at, prompt, output)
    if not bill.tokens.prompt:
        return whole
    return Estimate(whole.cost - priced(prices, request, call.started_at, prompt, 0).cost, output)


def abandoned(prices: Prices, call: Call) -> Estimate:
    """The estimate for a call whose process was lost, made without its request."""
    if call.max_tokens <= _UNSEEN_OUTPUT:
        return Estimate(call.estimate, call.estimated_tokens)
    prompt, day = call.estimated_tokens - call.max_tokens, clock.shown(call.started_at).date()
    cost = prices.estimate(call.model, prompt, _UNSEEN_OUTPUT, day) or 0
    return Estimate(cost, prompt + _UNSEEN_OUTPUT)


def priced(prices: Prices, request: Request, at: int, prompt: int, output: int) -> Estimate:
    """What the request costs with these token counts, if none is read from the cache."""
    settings = request.settings
    price = prices.on(request.model, clock.shown(at).date())
    if price is None:
        return Estimate(0, prompt + output)
    rates = price.rates(prompt)
    parts = [request.recipe.before.encode(), request.recipe.after.encode()]
    parts += request.raws if request.outline.has_cache_marker else ()
    if not any(b'"cache_control"' in part for part in parts):
        cost = rates.cost(prompt, output)
    elif any(b'"1h"' in part for part in parts):
        cost = rates.cost(0, output, write_1h=prompt)
    else:
        cost = rates.cost(0, output, write_5m=prompt)
    if settings.get("speed") == "fast":
        cost *= price.fast or 1
    factor = price_factor(request.recipe.address, request.model)
    regional = (factor(request.model) or REGIONAL_PRICE) if factor else 1
    if regional != 1:
        cost *= regional
    elif settings.get("inference_geo") == "us":
        cost *= price.us_inference
    return Estimate(min(int(cost), MAX_COST), prompt + output)
