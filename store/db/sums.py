"""Adding up amounts in SQL, exactly and without overflow.

64 bits hold only nine million dollars' worth of picodollars. So money is added in two parts: whole
mills (thousandths of a dollar), and the picodollars that are left. A row that holds a running total
keeps the first part in a column of its own, such as `cost_mills` beside `cost`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import sqlalchemy as sa

MILL = 10**9
MONEY = ("cost", "top_level_cost", "compaction_cost", "estimate")

_MILL: Any = sa.literal_column(str(MILL), sa.BigInteger)


def parts(source: Any, names: Iterable[str]) -> Iterator[Any]:
    """The values to add for these columns: two for money, and one for anything else."""
    for name in names:
        if name not in MONEY:
            yield source[name]
        elif f"{name}_mills" in source:
            yield from (source[f"{name}_mills"], source[name])
        else:
            yield from (source[name] // _MILL, source[name] % _MILL)


def select(source: Any, names: Iterable[str]) -> sa.Select[Any]:
    return sa.select(*map(sa.func.sum, parts(source, names)))


def read(names: Iterable[str], values: Iterable[Any]) -> dict[str, int]:
    """The exact amounts, from the sums of their `parts`. Later values are left unread."""
    numbers = (int(value or 0) for value in values)
    return {
        name: next(numbers) * MILL + next(numbers) if name in MONEY else next(numbers)
        for name in names
    }


def carried_cost(source: Any, add: Callable[[Any], Any] | None = None) -> tuple[Any, Any]:
    """The sum of `cost` as mills and less than one more, so that the pair can be compared."""
    return _carried(*map(add or total, parts(source, ["cost"])))


def are_zero(names: Iterable[str], values: Iterable[Any]) -> Any:
    """Whether all these amounts, given as `parts`, are nothing."""
    rest, found = iter(values), list[Any]()
    for name in names:
        found += _carried(next(rest), next(rest)) if name in MONEY else [next(rest)]
    return sa.and_(*(each == sa.literal_column("0") for each in found))


def stored(amounts: Mapping[str, int]) -> dict[str, int]:
    """Exact amounts as the columns of a running total."""
    values = dict(amounts)
    for name in MONEY:
        values[f"{name}_mills"], values[name] = divmod(values.get(name, 0), MILL)
    return values


def total(part: Any) -> Any:
    """SUM as an integer. PostgreSQL's own is a decimal, which divides differently."""
    return sa.cast(sa.func.sum(part), sa.BigInteger)


def small_total(part: Any) -> Any:
    """`total`, for sums below 2**53. PostgreSQL adds floats much faster in many small groups."""
    return sa.cast(sa.func.sum(sa.cast(part, sa.Double)), sa.BigInteger)


def _carried(mills: Any, rest: Any) -> tuple[Any, Any]:
    return mills + rest // _MILL, rest % _MILL
