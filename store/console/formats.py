"""Numbers, amounts and times as a reader wants them. An amount is never rounded."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from store.context import wire
from store.context.billing.prices import usd


def number(value: int) -> str:
    return f"{value:,}"


def counted(value: int, noun: str, plural: str = "") -> str:
    return f"{value:,} {noun if value == 1 else plural or noun + 's'}"


def short(value: float) -> str:
    """A number shortened for an axis: 1,500 is 1.5k."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.7f}".rstrip("0").rstrip(".")


def money(amount: str | int) -> tuple[str, str]:
    """Dollars and cents, then the remaining digits. An integer is in picodollars."""
    exact = usd(amount) if isinstance(amount, int) else amount
    whole, _, part = exact.removeprefix("-").partition(".")
    sign = "\N{MINUS SIGN}" if exact.startswith("-") else ""
    return f"{sign}${int(whole):,}.{part[:2]:0<2}", part[2:]


def dollars(amount: str | int) -> str:
    return "".join(money(amount))


def share(part: str | int, whole: str | int) -> str:
    if not Decimal(whole) or not Decimal(part):
        return "0%"
    percent = 100 * Decimal(part) / Decimal(whole)
    return "<1%" if 0 < percent < 1 else f"{percent:.0f}%"


def moment(at: datetime) -> str:
    return f"{at.day} {at:%b %Y, %H:%M:%S}"


def indented(value: Any) -> str:
    """JSON, or a value as JSON, laid out for reading."""
    raw = value if isinstance(value, bytes) else wire.encode(value)
    try:
        return msgspec.json.format(raw, indent=2).decode(errors="replace")
    except msgspec.DecodeError:  # An error page from a proxy, say.
        return raw.decode(errors="replace")


def plain(value: Any) -> Any:
    return msgspec.to_builtins(value)


def ordinal(public_id: str) -> int:
    """A call's or a message's number within its conversation."""
    return int(public_id.rpartition("_")[2])


_ALL = (number, counted, short, money, dollars, share, moment, indented, plain, ordinal)
FILTERS: dict[str, Callable[..., Any]] = {each.__name__: each for each in _ALL}
