"""What a call really cost: the sum of its iterations, each at its own model's price.

Unknown is not zero. Where a part cannot be known it is priced as low as it could be, and the bill
is marked as a lower bound. Amounts are picodollars.
"""

from datetime import date
from decimal import Decimal

import msgspec

from store.context.billing.iterations import Iteration, ReportedUsage, Tokens
from store.context.billing.prices import PICODOLLARS, Price, Prices, Rates
from store.context.blocks import SERVER_CALLS
from store.context.lenient import as_text
from store.context.models import base_name
from store.context.platforms import PriceFactor
from store.context.wire import Json

MAX_COST = 10**6 * PICODOLLARS  # Far above any real call, and low enough to fit in 64 bits.


class Charge(msgspec.Struct, array_like=True):
    """One model's share of a call, with what the API's top-level usage shows of it."""

    model: str
    tokens: Tokens = Tokens()
    cost: int = 0
    top_level_tokens: Tokens = Tokens()
    top_level_cost: int = 0
    compaction_cost: int = 0
    priced: bool = True


class Bill(msgspec.Struct, array_like=True):
    charges: list[Charge] = []
    lower_bound: bool = False
    context_tokens: int = 0  # The prompt of the last answering iteration; 0 if there was none.
    price_date: date | None = None  # Of the newest dated price that was used.

    @property
    def tokens(self) -> Tokens:
        return sum((charge.tokens for charge in self.charges), Tokens())

    @property
    def cost(self) -> int:
        return sum(charge.cost for charge in self.charges)

    @property
    def top_level_tokens(self) -> Tokens:
        return sum((charge.top_level_tokens for charge in self.charges), Tokens())

    @property
    def top_level_cost(self) -> int:
        return sum(charge.top_level_cost for charge in self.charges)

    @property
    def compaction_cost(self) -> int:
        return sum(charge.compaction_cost for charge in self.charges)


def bill(
    response: Json | None,
    request_model: str,
    prices: Prices,
    day: date,
    complete: bool,
    tools: object = None,
    factor: PriceFactor | None = None,
) -> Bill:
    """Price a response, whole or partial. `complete` says that its outcome is fully known.

    Without a message, a complete call was refused and is free, and any other has an unknown cost.
    `tools` are those that the request declared, and `factor` is that of its platform and region.
    """
    if response is None or response.get("type") == "error":
        return Bill(lower_bound=not complete)
    report = ReportedUsage(response, request_model, tools)
    meter = _Meter(report, prices, day, factor)
    served = meter.charge(report.model)
    counted, counted_cost = Tokens(), 0
    for iteration in report.iterations:
        cost = meter.capped(meter.cost(iteration))
        charge = meter.charge(iteration.model)
        charge.tokens += iteration.tokens
        charge.cost += cost
        if iteration.type == "compaction":
            charge.compaction_cost += cost
        elif iteration.answers and charge is served:
            counted += iteration.tokens
            counted_cost += cost

    fees = meter.capped(meter.fees())
    served.cost += fees
    lower_bound = not complete or report.doubtful
    served.top_level_tokens = report.top_level.tokens
    # The iterations that the top level sums know their tier and cache lifetimes; the sum does not.
    itemised = counted == served.top_level_tokens
    shown = counted_cost if itemised else meter.cost(report.top_level)
    served.top_level_cost = min(fees + shown, MAX_COST)
    context_tokens = report.answering[-1].tokens.prompt if report.answering else 0
    return Bill(list(meter.charges.values()), lower_bound, context_tokens, meter.price_date)


class _Meter:
    """Prices the parts of one report, and marks it doubtful where a price is not known."""

    def __init__(
        self, report: ReportedUsage, prices: Prices, day: date, factor: PriceFactor | None
    ) -> None:
        self.factor = factor
        self.report = report
        self.prices = prices
        self.day = day
        self.charges: dict[str, Charge] = {}
        self.price_date: date | None = None
        self.room = MAX_COST

    def capped(self, cost: int) -> int:
        """As much of a cost as keeps the call's within MAX_COST."""
        self.report.doubtful |= cost > self.room
        cost = min(cost, self.room)
        self.room -= cost
        return cost

    def charge(self, model: str) -> Charge:
        name = base_name(model)
        if name not in self.charges:
            self.charges[name] = Charge(name, priced=self.prices.knows(model))
        return self.charges[name]

    def fees(self) -> int:
        price = self._price(self.report.model) if self.report.web_searches else None
        return int(self.report.web_searches * price.web_search * PICODOLLARS / 1000) if price else 0

    def cost(self, iteration: Iteration) -> int:
        if not iteration.billed:
            return 0
        models = {iteration.model}
        if iteration.type == "compaction" and self.report.fell_back:
            # Nothing says which of the models wrote the summary.
            models |= self.report.answering_models
        costs = {self._cost_on(model, iteration) for model in models}
        self.report.doubtful |= len(costs) > 1
        return min(costs)

    def _price(self, model: str) -> Price | None:
        price = self.prices.on(model, self.day)
        self.report.doubtful |= price is None or not price.applies_on(self.day)
        if price and (dated := price.since or price.checked):
            self.price_date = max(dated, self.price_date or dated)
        return price

    def _cost_on(self, model: str, iteration: Iteration) -> int:
        price = self._price(model)
        if price is None:
            return 0
        tokens = iteration.tokens
        self.report.doubtful |= tokens.cache_read_input_tokens > 0 and not price.cache_read_known
        rates = self._tier(price, tokens.prompt) if price.long_prompt else price
        cost = rates.cost(
            tokens.input_tokens,
            tokens.output_tokens,
            write_5m=tokens.cache_creation_input_tokens - iteration.write_1h,
            write_1h=iteration.write_1h,
            read=tokens.cache_read_input_tokens,
        )
        return int(cost * self._multiplier(price, iteration))

    def _tier(self, price: Price, prompt: int) -> Rates:
        report = self.report
        # Without iterations, a loop's figure sums several prompts, each of which may be short.
        is_sum = not report.itemised and any(
            as_text(block.get("type")) in SERVER_CALLS for block in report.blocks
        )
        rates = price if is_sum else price.rates(prompt)
        # Whether the tier goes by each prompt or by the whole call is not documented.
        report.doubtful |= rates is not price.rates(report.prompt_tokens)
        return rates

    def _multiplier(self, price: Price, iteration: Iteration) -> Decimal:
        # Whether an advisor runs at its caller's speed is not documented.
        fast = None if iteration.type == "advisor_message" else price.fast
        regional = self.factor(iteration.model) if self.factor else Decimal(1)
        self.report.doubtful |= regional is None
        product = regional or Decimal(1)
        # A regional endpoint's premium is the one for US inference, not another on top of it.
        in_us = price.us_inference if product == 1 else Decimal(1)
        for field, plain, special, factor in (
            ("speed", ("standard",), "fast", fast),
            ("service_tier", ("standard",), "batch", price.batch),
            ("inference_geo", ("global", "not_available"), "us", in_us),
        ):
            value = self.report.usage.get(field)
            if value == special and factor is not None:
                product *= factor
            elif value and value not in plain:
                self.report.doubtful = True
        if self.report.usage.get("service_tier") == "flex":  # Its discount is at most a batch's.
            product *= price.batch or 1
        return product
