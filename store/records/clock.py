"""Time as it is stored (microseconds and days since 1970, in UTC) and as it is shown."""

import time
from datetime import UTC, date, datetime, timedelta

SECOND = 1_000_000
DAY = 86_400 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1000


def after(seconds: float, start: int) -> int:
    return start + int(seconds * SECOND)


def shown(at: int) -> datetime:
    return _EPOCH + timedelta(microseconds=at)


def shown_if(at: int | None) -> datetime | None:
    return None if at is None else shown(at)


def stored(moment: datetime) -> int:
    """A datetime as microseconds since 1970. One without a zone is taken to be in UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // timedelta(microseconds=1)


def day_number(day: date) -> int:
    return (day - _EPOCH.date()).days


def day_of(number: int) -> date:
    return _EPOCH.date() + timedelta(days=number)
