"""Changes to a tenant's policy, as the journal has them: in words, and while they still wait.

A new or shorter expiry period erases nothing for a day. That follows from the journal alone, so it
holds however the policy was changed.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from store.context.lenient import dig
from store.context.wire import Json
from store.db import Database
from store.db.statements import Query, columns, param
from store.db.tables.ledger import JournalEntry
from store.errors import Conflict
from store.records import clock
from store.records.policy import Policy, Retention

KIND = "policy_changed"
WAIT = clock.DAY

_entry = columns(JournalEntry)
_SINCE = Query(
    sa.select(_entry.at, _entry.detail)
    .where(_entry.tenant == param("tenant"), _entry.at > param("since"))
    .where(sa.text(f"kind = '{KIND}'"))  # The literal lets the planner choose the partial index.
    .order_by(_entry.at)
)


class WaitingPeriod(NamedTuple):
    earlier: Retention  # What expiry goes by for now.
    until: int  # When it goes by the period that is set.


class _PolicyChange(msgspec.Struct):
    before: Policy


async def waiting_period(
    database: Database, tenant: int, now_set: Retention, replacing: Retention | None = None
) -> WaitingPeriod | None:
    """Why `now_set` is not in force yet. Expiry goes by the longest period of the last day.

    A dry run gives the periods that it is `replacing`, which the journal does not have as replaced.
    """
    rows = await database.fetch(_SINCE, tenant=tenant, since=clock.now() - WAIT)
    replaced = [
        (at, msgspec.json.decode(raw, type=_PolicyChange).before.retention) for at, raw in rows
    ]
    if replacing:
        replaced.append((clock.now(), replacing))
    longer = [(at, each) for at, each in replaced if _length(each) > _length(now_set)]
    if not longer:
        return None
    return WaitingPeriod(max((each for _, each in longer), key=_length), longer[-1][0] + WAIT)


def describe(before: Json, after: Json) -> list[str]:
    """A line for each field that differs, such as "expire after: none → 10 days"."""
    old, new = dict(_fields(before)), dict(_fields(after))
    return [
        f"{_label(path)}: {_worded(path, old.get(path))} → {_worded(path, new.get(path))}"
        for path in new | old
        if old.get(path) != new.get(path)
    ]


def check_unchanged(seen: Json | None, now: object, wanted: object) -> None:
    """Refuse to replace, unawares, a change to the fields that the caller has `seen`."""
    current, result = (
        {name: dig(msgspec.to_builtins(each), name) for name in seen or ()}
        for each in (now, wanted)
    )
    if seen and current not in (seen, result):
        lines = "; ".join(describe(seen, current))
        raise Conflict(
            f"Nothing was saved, since this has been changed meanwhile ({lines}). Check it, and"
            " send it again to replace that.",
            code="changed_meanwhile",
        )


def _length(retention: Retention) -> float:
    days = retention.erases_after_days
    return math.inf if days is None else days


def _fields(values: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _label(path: str) -> str:
    if path == "retention.minimum_days":
        return "keep at least"
    return (
        path.removeprefix("retention.").removesuffix("_days").replace(".", ", ").replace("_", " ")
    )


def _worded(path: str, value: Any) -> str:
    match value:
        case None | []:
            return "none"
        case bool():
            return "on" if value else "off"
        case int() if path.endswith("_days"):
            return f"{value:,} day{'' if value == 1 else 's'}"
        case int():
            return f"{value:,}"
        case list():
            return ", ".join(map(str, value))
    return str(value)
