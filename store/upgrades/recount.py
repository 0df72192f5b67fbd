"""Tallies for each conversation, from calls that were stored before there were any.

It runs inside the second migration, so it names the columns itself instead of using the models.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, product
from typing import Any

import sqlalchemy as sa

from store.calls import documents
from store.context.models import base_name
from store.db import sums
from store.errors import Corrupt
from store.records import clock

MONEY = ("cost", "top_level_cost", "compaction_cost", "estimate")
TOKENS = (
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "top_level_tokens",
)
_CHARGED = (*MONEY[:3], *TOKENS)
_AMOUNTS = (*MONEY, *TOKENS, "estimated_tokens", "lower_bounds", "simulated")
_STORED = ("calls", *_AMOUNTS, *(f"{name}_mills" for name in MONEY))
_KEY = ("tenant", "conversation", "day", "model")
_SHARDS = 8
_AT_ONCE = 2000

_Rows = dict[tuple[int, int, int, str], Counter[str]]
_Shard = tuple[int, int, int]  # A tenant, the number of its shard, and a day.


def run(connection: sa.Connection) -> None:
    """Fill the conversations' tallies, then add up the users' and tenants' afresh from them."""
    unplaced: defaultdict[_Shard, defaultdict[str, Counter[str]]]
    unplaced = defaultdict(lambda: defaultdict(Counter))
    for old in connection.execute(sa.text("SELECT * FROM tallies WHERE per_user = 0")):
        amounts = {name: int(getattr(old, name)) for name in _CHARGED}
        unplaced[old.tenant, old.shard, old.day][base_name(old.model)].update(amounts)
    ready: _Rows = {}
    erased: defaultdict[_Shard, _Rows] = defaultdict(dict)
    for (_, is_erased), calls in groupby(_calls(connection), lambda c: (c.conversation, c.erased)):
        for key, totals in _count(calls).items():
            shard = (key[0], key[1] % _SHARDS, key[2])
            unplaced[shard][key[3]].subtract(totals)
            (erased[shard] if is_erased else ready)[key] = totals
        if len(ready) >= _AT_ONCE:
            _insert(connection, ready)
            ready = {}
    for shard, rows in erased.items():
        _place(unplaced[shard], rows)
        ready |= rows
    _insert(connection, ready)
    _add_up(connection)


def _calls(connection: sa.Connection) -> Iterator[Any]:
    page = sa.text(f"""
        SELECT tenant, erased_at IS NOT NULL AS erased, conversation, number, started_at, outcome,
            calls.model, {", ".join(f"calls.{name}" for name in _AMOUNTS)}
        FROM calls JOIN conversations ON id = conversation
        WHERE (conversation, number) > (CAST(:conversation AS bigint), :number)
            AND id >= :conversation AND status <> 'running'
        ORDER BY conversation, number LIMIT {_AT_ONCE}
    """).bindparams(sa.bindparam("conversation", type_=sa.BigInteger))
    after = {"conversation": 0, "number": 0}
    while rows := connection.execute(page, after).all():
        yield from rows
        after = {"conversation": rows[-1].conversation, "number": rows[-1].number}


def _count(calls: Iterator[Any]) -> _Rows:
    """One conversation's totals. A damaged outcome leaves its call under the model asked for."""
    rows: _Rows = defaultdict(Counter)
    outcomes: dict[int, bytes] = {}
    for call in calls:
        place = (call.tenant, call.conversation, call.started_at // clock.DAY)
        asked, base = base_name(call.model), documents.base(call.number)
        own = rows[*place, asked]
        own.update({name: getattr(call, name) for name in _AMOUNTS}, calls=1)
        outcomes = {number: each for number, each in outcomes.items() if number <= base}
        if call.outcome is None:
            continue
        with suppress(Corrupt, ValueError, LookupError):
            outcomes[call.number] = documents.expand(call.outcome, outcomes.get(base))
            charges = json.loads(outcomes[call.number])["bill"][0]
            for model, tokens, cost, shown, shown_cost, compaction, _ in charges:
                if base_name(model) != asked:
                    amounts = (cost, shown_cost, compaction, *tokens, sum(shown))
                    share = dict(zip(_CHARGED, amounts, strict=True))
                    own.subtract(share)
                    rows[*place, base_name(model)].update(share, lower_bounds=call.lower_bounds)
    return rows


def _place(unplaced: dict[str, Counter[str]], rows: _Rows) -> None:
    """Give erased conversations the other models' shares, which only the old tallies still hold.

    Each conversation's total and each model's stay exact. A share goes to a conversation whose
    top-level usage left out the most, as it does an advisor's.
    """

    def left_out(row: Counter[str]) -> int:
        return row["cost"] - row["top_level_cost"] - row["compaction_cost"]

    givers = sorted(rows, key=lambda key: -left_out(rows[key]))
    for is_first, name, key, model in product((True, False), _CHARGED, givers, list(unplaced)):
        spare = left_out(rows[key]) if is_first and name == "cost" else rows[key][name]
        if (moved := min(spare, -unplaced[key[3]][name], unplaced[model][name])) > 0:
            rows[key][name] -= moved
            rows.setdefault((*key[:3], model), Counter())[name] += moved
            unplaced[key[3]][name] += moved
            unplaced[model][name] -= moved


def _insert(connection: sa.Connection, rows: _Rows) -> None:
    target = sa.Table("conversation_tallies", sa.MetaData(), autoload_with=connection)
    values = [
        dict.fromkeys(_STORED, 0) | dict(zip(_KEY, key, strict=True)) | sums.stored(totals)
        for key, totals in rows.items()
        if any(totals.values())
    ]
    if values:
        connection.execute(sa.insert(target), values)


def _add_up(connection: sa.Connection) -> None:
    """Rebuild `tallies`, since on SQLite one that had overflowed holds only a rounded amount."""
    connection.execute(sa.text("DELETE FROM tallies"))
    shard = f"id % {_SHARDS}"
    for keys in (f"0, '', {shard}", f"""1, "user", CASE "user" WHEN '' THEN {shard} ELSE 0 END"""):
        statement = f"""
            INSERT INTO tallies (tenant, day, model, per_user, "user", shard, {", ".join(_STORED)})
            SELECT t.tenant, day, t.model, {keys}, {", ".join(f"sum(t.{n})" for n in _STORED)}
            FROM conversation_tallies t JOIN conversations ON id = conversation
            GROUP BY 1, 2, 3, 4, 5, 6
        """
        connection.execute(sa.text(statement))
