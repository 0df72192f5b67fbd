"""Bar charts, as the numbers that a template needs to draw them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from store.console import formats
from store.context.billing.prices import PICODOLLARS


@dataclass(frozen=True, slots=True)
class Bar:
    title: str
    href: str
    layers: dict[str, int]  # How high each reaches from the axis, the hindmost first.
    is_lower_bound: bool = False


@dataclass(frozen=True, slots=True)
class Chart:
    bars: Sequence[Bar]
    tick: Callable[[float], str]
    # For each kind of line, its height over each bar.
    lines: dict[str, list[int | None]] = field(default_factory=dict)

    @property
    def top(self) -> float:
        """A round number above every bar, and every line that is not far above them."""
        highest = max((value for bar in self.bars for value in bar.layers.values()), default=0)
        near = [v for line in self.lines.values() for v in line if v and v <= 4 * highest]
        highest = max(highest, *near, 2)
        unit = 10 ** math.floor(math.log10(highest))
        return float(next(n * unit for n in (1, 2, 3, 4, 6, 8, 10) if n * unit >= highest))


def dollar_tick(picodollars: float) -> str:
    if picodollars >= PICODOLLARS or not picodollars:
        return f"${formats.short(picodollars / PICODOLLARS)}"
    return formats.dollars(int(picodollars))
