"""Dated prices for each model: the table that ships here, and the operator's own above it.

Money is a whole number of picodollars (1e-12 USD), in which every list price is exact.
"""

import tomllib
from collections import defaultdict
from datetime import date
from decimal import Decimal
from importlib.resources import files
from typing import Annotated, Self

import msgspec

from store.context.models import base_name, first_party_id
from store.errors import Misconfigured

PICODOLLARS = 10**12
_HIGHEST_PRICE = 10_000


def dollars(picodollars: int) -> Decimal:
    """The exact amount, without trailing zeros."""
    return Decimal(usd(picodollars))


def usd(picodollars: int) -> str:
    """The exact amount as text. A Decimal prints less than a millionth as "1E-7"; this does not."""
    whole, part = divmod(abs(picodollars), PICODOLLARS)
    sign = "-" if picodollars < 0 else ""
    return f"{sign}{whole}.{part:012}".rstrip("0").rstrip(".")


class Rates(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """USD per million tokens."""

    input: Decimal
    cache_write_5m: Decimal
    cache_write_1h: Decimal
    cache_read: Decimal
    output: Decimal

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if isinstance(value, Decimal) and not (
                value.is_finite() and 0 <= value <= _HIGHEST_PRICE
            ):
                raise ValueError(f"`{name}` must be from 0 to {_HIGHEST_PRICE:,}, not {value}")

    def cost(
        self,
        input_tokens: int,
        output_tokens: int,
        write_5m: int = 0,
        write_1h: int = 0,
        read: int = 0,
    ) -> Decimal:
        """The cost of these tokens in picodollars, before any multiplier."""
        return (PICODOLLARS // 1_000_000) * (
            input_tokens * self.input
            + output_tokens * self.output
            + write_5m * self.cache_write_5m
            + write_1h * self.cache_write_1h
            + read * self.cache_read
        )


class LongPrompt(Rates, frozen=True, kw_only=True):
    over: Annotated[int, msgspec.Meta(ge=0)]


class Price(Rates, frozen=True, kw_only=True):
    models: Annotated[list[str], msgspec.Meta(min_length=1)]
    since: date | None = None
    checked: date | None = None  # When an entry without `since` was read from the price list.
    cache_read_known: bool = True
    long_prompt: LongPrompt | None = None
    web_search: Decimal = Decimal(10)  # USD per thousand.
    batch: Decimal = Decimal("0.5")
    us_inference: Decimal = Decimal("1.1")
    fast: Decimal | None = None

    def applies_on(self, day: date) -> bool:
        return self.since is None or self.since <= day

    def rates(self, prompt_tokens: int) -> Rates:
        tier = self.long_prompt
        return tier if tier and prompt_tokens > tier.over else self


class _PriceFile(msgspec.Struct, forbid_unknown_fields=True):
    price: list[Price] = []


_Table = dict[str, list[Price]]  # Each model's prices, newest first.


class Prices:
    def __init__(self, listed: _Table, overrides: _Table) -> None:
        self._tables = (overrides, listed)

    @classmethod
    def load(cls, overrides: bytes | None = None) -> Self:
        """The list prices, with an operator's TOML text laid over them."""
        listed = _parse(files(__package__).joinpath("prices.toml").read_bytes())
        try:
            return cls(listed, _parse(overrides or b""))
        except UnicodeDecodeError:
            raise Misconfigured("ONRECORD_PRICES_FILE must be saved as UTF-8.") from None
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise Misconfigured(f"ONRECORD_PRICES_FILE is not a price table: {error}") from None

    @property
    def models(self) -> set[str]:
        return {model for table in self._tables for model in table}

    def knows(self, model: str) -> bool:
        return self.on(model, date.max) is not None

    def on(self, model: str, day: date) -> Price | None:
        """The price in force on that day; before any was, the earliest that is known."""
        earliest = None
        for table in self._tables:
            for name in (model, first_party_id(model), base_name(model)):
                for price in table.get(name, ()):
                    if price.applies_on(day):
                        return price
                    earliest = price
        return earliest

    def estimate(self, model: str, input_tokens: int, output_tokens: int, day: date) -> int | None:
        """The cost of one uncached pass at standard rates, or None for an unpriced model."""
        price = self.on(model, day)
        return int(price.rates(input_tokens).cost(input_tokens, output_tokens)) if price else None


def _parse(text: bytes) -> _Table:
    document = tomllib.loads(text.decode("utf-8-sig"), parse_float=Decimal)
    prices = msgspec.convert(document, _PriceFile).price
    table: _Table = defaultdict(list)
    for price in sorted(prices, key=lambda price: price.since or date.min, reverse=True):
        for model in price.models:
            if table[model] and table[model][-1].since == price.since:
                raise ValueError(f"{model} has two prices with the same `since`. Keep one.")
            table[model].append(price)
    return dict(table)
