"""What `since` and `until` mean. Each is a date, whose whole day is included, or a time."""

from datetime import date, datetime
from typing import Annotated, Any, NamedTuple

import msgspec

from store.errors import InvalidInput
from store.records import clock

_FORMS = "a date such as 2026-03-31, or a time such as 2026-03-31T14:00:00Z"
_EARLIEST, _LATEST = -(2**62), 2**62

DateOrTime = Annotated[
    str,
    msgspec.Meta(
        description="A date, whose whole day is included, or a time. UTC unless it has a zone.",
        extra_json_schema={"format": "date-or-time"},
    ),
]


class Period(NamedTuple):
    """From `since` to just before `until`, as stored times."""

    since: int = _EARLIEST
    until: int = _LATEST

    def overlaps(self, start: int, end: int | None = None) -> bool:
        return start < self.until and (end or start) >= self.since

    def conditions(self, start: Any, end: Any = None) -> list[Any]:
        """`overlaps` in SQL, for one column of times or for two."""
        return [
            *([(start if end is None else end) >= self.since] if self.since > _EARLIEST else []),
            *([start < self.until] if self.until < _LATEST else []),
        ]

    def days(self) -> "Period":
        """The days that it touches, by number."""
        return self._in_days(self.since // clock.DAY, -(-self.until // clock.DAY))

    def whole_days(self) -> "Period":
        """The days that it covers from midnight to midnight, by number."""
        return self._in_days(-(-self.since // clock.DAY), self.until // clock.DAY)

    def _in_days(self, first: int, end: int) -> "Period":
        return Period(
            first if self.since > _EARLIEST else _EARLIEST, end if self.until < _LATEST else _LATEST
        )


def read(since: str | None, until: str | None) -> Period:
    """The period between two bounds, either of which may be left open."""
    start = _parse("since", since)[0] if since is not None else _EARLIEST
    end, length = _parse("until", until) if until is not None else (_LATEST, 0)
    if start > end + max(length - 1, 0):
        raise InvalidInput("until: the period ends before it begins.")
    return Period(start, end + length)


def _parse(name: str, given: str) -> tuple[int, int]:
    """When a bound begins, and how long it lasts."""
    text = str(given).upper()
    try:
        if len(text) <= len("2026-03-31"):
            return clock.day_number(date.fromisoformat(text)) * clock.DAY, clock.DAY
        return clock.stored(datetime.fromisoformat(text)), 0
    except ValueError:
        raise InvalidInput(f"{name}: give {_FORMS}.") from None
