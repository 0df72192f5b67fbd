"""Lists, lookups and usage totals among 100,000 conversations and a million messages.

Twenty conversations of ten messages are made through the API. Their rows are then cloned in SQL,
as one tenant's 10,000 users over a year, and the tallies are summed from the cloned calls. Each
clone has a data key for its user id, and shares its original's for the rest. The ledger is not
cloned, so the store would not verify. A word is in a twentieth of the conversations or more, or in
just one. Every conversation has a reply that is rated up.
"""

import json
import statistics
import time
from datetime import UTC, datetime, timedelta
from functools import partial

from sqlmodel import SQLModel

from benchmarks.corpus import SETTINGS, Writer
from benchmarks.processes import DATABASES, deployed
from store.db.encryption import new_key
from store.db.statements import changed, row_type, update
from store.db.sums import MILL, MONEY
from store.db.tables.conversations import Conversation
from store.records import clock
from store.usage.tallies import AMOUNTS

CONVERSATIONS, USERS, DAYS = 100_000, 10_000, 365
TARGET_MS = 50
_ORIGINALS = 20
_SPREAD, _SCALE = 2654435761, 1000003  # They make an id of a clone's number.
_MODELS = ("claude-sonnet-5-5", "claude-haiku-4-5")
_CLONED = ("settings", "spans", "packs", "runs", "calls", "labels", "search_terms", "reactions")


async def scale(arena):
    found = {}
    for database in DATABASES:
        async with deployed(arena, database, arena.upstream) as store:
            ask = partial(_ask, arena.http, store.api.url, key := await store.key())
            await _fill(arena, store, ask)
            arena.http.post(f"{store.api.url}/console/sign-in", data={"key": key})
            for name, path in _paths(ask).items():
                found.setdefault(name, []).append(_median_ms(ask, path))
    print(f"\n{CONVERSATIONS:,} conversations: median ms, marked if over {TARGET_MS}")
    print(f"  {'':44}" + "".join(f"{name:>13}" for name in DATABASES))
    for name, figures in found.items():
        print(f"  {name:44}" + "".join(f"{ms:11.1f} {' !'[ms > TARGET_MS]}" for ms in figures))


def _ask(http, url, key, method, path, body=None):
    response = http.request(method, url + path, json=body, headers={"x-api-key": key})
    assert response.status_code == 200, (path, response.text)
    return response


async def _fill(arena, store, ask):
    writer = Writer("scale")
    for number in range(_ORIGINALS):
        _converse(arena, ask, writer, number, {"plan": f"plan {number % 4}"})
    await store.settle()
    async with store.store() as opened:
        await opened.database.with_schema_lock(_clone)
        await _give_users(opened.database)
        await opened.database.with_schema_lock(_tally)
    _converse(arena, ask, writer, 0, {"ticket": 17}, "zeppelin")
    await store.settle()


def _converse(arena, ask, writer, number, metadata, word="the"):
    roles = ("user", "assistant") * 3
    created = {
        "settings": SETTINGS | {"model": _MODELS[number % 2]},
        "user": "original",
        "title": writer.prose(30),
        "metadata": metadata,
        "messages": [{"role": role, "content": f"{word} {writer.prose(60)}"} for role in roles],
    }
    conversation = ask("POST", "/v1/conversations", created).json()["id"]
    for _ in range(2):
        arena.next_reply({"content": [{"type": "text", "text": writer.prose(100)}]})
        message = {"role": "user", "content": writer.prose(60)}
        run = ask("POST", f"/v1/conversations/{conversation}/runs", {"messages": [message]})
    rated = {"message_id": run.json()["messages"][-1]["id"], "rating": "up"}
    ask("POST", f"/v1/conversations/{conversation}/feedback", rated)


def _clone(connection):
    run, step = connection.exec_driver_sql, DAYS * clock.DAY // CONVERSATIONS
    run(f"""
        CREATE TEMPORARY TABLE clones AS
        WITH RECURSIVE numbers (n) AS (
            SELECT CAST(1 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n < {CONVERSATIONS}
        ), originals AS (SELECT id, row_number() OVER () - 1 AS place FROM conversations)
        SELECT n, id AS original, (n * {_SPREAD} % {2**32}) * {_SCALE} AS clone,
            ({CONVERSATIONS} - n) * {step} AS age, 1 + n * 7919 % 97 AS weight
        FROM numbers JOIN originals ON place = n % {_ORIGINALS}
    """)
    changes = {"id": "clone", "conversation": "clone", "cost": "cost * weight"}
    changes |= {"top_level_cost": "top_level_cost * weight", "cost_mills": "cost_mills * weight"}
    changes |= {name: f"{name} - age" for name in ("created_at", "updated_at", "started_at")}
    for name in ("conversations", *_CLONED):
        is_owner = name == "conversations"
        names = [c.name for c in SQLModel.metadata.tables[name].c if is_owner or c.name != "id"]
        values = [changes.get(each, f'"{each}"') for each in names]
        quoted = ", ".join(f'"{each}"' for each in names)
        run(f"""
            INSERT INTO {name} ({quoted}) SELECT {", ".join(values)}
            FROM clones CROSS JOIN {name} WHERE original = {"id" if is_owner else "conversation"}
        """)
    run(f"UPDATE conversations SET cost_mills = cost_mills + cost / {MILL}, cost = cost % {MILL}")


async def _give_users(database):
    for first in range(1, CONVERSATIONS + 1, 100):
        writes = []
        for n in range(first, first + 100):
            clone, user = n * _SPREAD % 2**32 * _SCALE, f"user {n * 7919 % 1000003 % USERS}"
            row = row_type(Conversation)(id=clone)
            writes += [new_key(clone), update(row, changed(row, user=user))]
        await database.commit(writes)


def _tally(connection):
    run = connection.exec_driver_sql
    sums = {"calls": "count(*)"} | {name: f"sum(calls.{name})" for name in AMOUNTS}
    for name in MONEY:
        sums |= {
            name: f"sum(calls.{name} % {MILL})",
            f"{name}_mills": f"sum(calls.{name} / {MILL})",
        }
    run("DELETE FROM tallies")
    run("DELETE FROM conversation_tallies")
    for name, own in (
        ("tallies", {"per_user": "0", '"user"': "''", "shard": "id % 8"}),
        ("tallies", {"per_user": "1", '"user"': "user_hash", "shard": "0"}),
        ("conversation_tallies", {"conversation": "id"}),
    ):
        keys = {
            "tenant": "tenant",
            "day": f"started_at / {clock.DAY}",
            "model": "calls.model",
        } | own
        run(f"""
            INSERT INTO {name} ({", ".join(keys | sums)}) SELECT {", ".join((keys | sums).values())}
            FROM calls JOIN conversations ON id = conversation
            GROUP BY {", ".join(str(place + 1) for place in range(len(keys)))}
        """)
    if connection.dialect.name == "postgresql":  # Autovacuum would have, as the store grew.
        run("ANALYZE")


def _paths(ask):
    def later_page(path):
        return f"{path}&page={ask('GET', f'{path}&limit=1000').json()['next_page']}"

    today = datetime.now(UTC).date()
    month, spring = today - timedelta(30), today - timedelta(300)
    conversation = ask("GET", "/v1/conversations?user=user 7").json()["data"][-1]["id"]
    call, run = (f"{conversation.replace('conv', prefix)}_2" for prefix in ("call", "run"))
    listed, usage = "/v1/conversations?", "/v1/usage?group_by="
    paths = {
        "list": listed,
        "list, a later page": later_page(listed),
        "list, one user": f"{listed}user=user 7",
        "list, common metadata": f"{listed}metadata={json.dumps({'plan': 'plan 1'})}",
        "list, rare metadata": f"{listed}metadata={json.dumps({'ticket': 17})}",
        "list, created long ago": f"{listed}until={spring}T00:00:00Z",
        "list, a model that none has": f"{listed}model=claude-opus-4-5",
        "list, hidden (none is)": f"{listed}hidden=true",
        "list, cleared (none was)": f"{listed}was_cleared=true",
        "list, compacted (none was)": f"{listed}was_compacted=true",
        "list, uncertain (none is)": f"{listed}has_uncertain_blocks=true",
        "list, lost pins (none has)": f"{listed}has_lost_pins=true",
        "list, ownerless (none is)": f"{listed}ownerless=true",
        "list, children (it has none)": f"{listed}parent_conversation_id={conversation}",
        "list, rated up (all are)": f"{listed}feedback=up",
        "list, rated down (none is)": f"{listed}feedback=down",
        **{
            f"feedback{each}": f"/v1/feedback{each}"
            for each in ("", "?rating=down", "?user=user 7")
        },
        **{
            f"runs?{each}": f"/v1/runs?{each}"
            for each in (
                "",
                "user=user 7",
                "status=failed",
                "status=requires_action",
                "status=queued",
            )
        },
        "retention": "/v1/retention",
        "conversation": f"/v1/conversations/{conversation}",
        **{
            part: f"/v1/conversations/{conversation}/{part}"
            for part in ("messages", "context", "calls", "runs")
        },
        "run": f"/v1/runs/{run}",
        "call": f"/v1/calls/{call}",
        "view": f"/v1/calls/{call}/view",
        "search, a common word": "/v1/search?q=the",
        "search, a rare word": "/v1/search?q=zeppelin",
        "usage of one user": f"{usage}day&user=user 7",
        "usage by user, a later page": later_page(f"{usage}user"),
        "usage by conversation, one user": f"{usage}conversation&user=user 7",
    }
    for group in ("day", "model", "user", "conversation"):
        paths[f"usage by {group}"] = usage + group
        paths[f"usage by {group}, last month"] = f"{usage}{group}&since={month}"
        paths[f"usage by {group}, one model"] = f"{usage}{group}&model={_MODELS[0]}"
        paths[f"usage by {group}, one day long ago"] = (
            f"{usage}{group}&since={spring}&until={spring}"
        )
    pages = ("", "/cost", "/cost?group_by=user", "/cost?group_by=conversation", "/cost/clearings")
    pages += ("?text=the", "?text=zeppelin", "?text=nowhere", "?feedback=up", "?on_hold=true")
    pages += ("/retention", "/retention?preview=true&expire_after_days=30")
    return paths | {f"/console{page}": f"/console{page}" for page in pages}


def _median_ms(ask, path):
    """Of seven tries, which is past the five after which PostgreSQL may settle on a plan."""
    samples = []
    for _ in range(7):
        started = time.perf_counter()
        ask("GET", path)
        samples.append((time.perf_counter() - started) * 1000)
    return statistics.median(samples)
