"""For any filter, the rows of every grouping are the calls' own figures, in the stated order."""

import csv
import json
import random
from collections import defaultdict
from datetime import date, timedelta
from decimal import Decimal
from itertools import product
from typing import NamedTuple

import pytest
import sqlalchemy as sa

from store.db.statements import columns, table
from store.db.tables.usage import ConversationTally, Tally
from tests.console.visiting import Visitor, with_results
from tests.evidence.meddling import execute, restoring
from tests.support.commands import onrecord
from tests.support.messages import text, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

# Dollars for a million input tokens.
RATES = {"claude-sonnet-5-5": 2, "claude-opus-5-5": 4, "claude-fable-5-2": 8, "claude-haiku-4-5": 1}
SONNET, OPUS, FABLE, HAIKU = RATES
DAYS = [date(2026, 11, 30) + timedelta(each) for each in (0, 1, 15, 31, 32)]
USERS = ("ann", "bob", "cy", None)


class Share(NamedTuple):
    conversation: str
    user: str | None
    day: str
    model: str
    calls: int
    tokens: int


def logged(name, owner, day, model, tokens, other=None, number=0):
    """A line to import. `other` is an iteration's type, model and tokens."""
    own = {"type": "message", "input_tokens": tokens, "output_tokens": 0}
    usage, served = own | {"iterations": [own]}, model
    if other:
        extra = {"type": other[0], "model": other[1], "input_tokens": other[2], "output_tokens": 0}
        usage["iterations"].append(extra)
        if other[0] == "fallback_message":  # The model that declined is not billed.
            own["input_tokens"], usage["input_tokens"], served = 0, other[2], other[1]
    line = {
        "timestamp": f"{day}T23:59:59Z",
        "conversation": name,
        "user": owner or "",
        "request": {"model": model, "max_tokens": 9, "messages": [user(f"{name} {number}")]},
        "response": {
            "id": f"msg_{name}_{number}",
            "model": served,
            "content": [text("Yes")],
            "usage": usage,
        },
    }
    return json.dumps(line).encode()


async def imported(api, lines):
    report = await api.post("/v1/imports", b"\n".join(lines))
    assert report["calls"] == len(lines), report
    return report["conversation_ids"][0]


async def fill(api, rng, erased):
    """Conversations with calls on several days and models. Gives what each model is owed."""
    shares = []
    for place in range(12):
        owner, lines, own = rng.choice(USERS), [], []
        for number in range(rng.randint(1, 6)):
            day, tokens = rng.choice(DAYS), rng.choice([100, 500, 500, 77_777])
            model, second = rng.sample(list(RATES), 2)
            kind = rng.choice([None, None, "advisor_message", "fallback_message"])
            other = (kind, second, rng.choice([300, 99_999])) if kind else None
            dated = model + "-20251001" * (model == HAIKU)
            lines.append(logged(f"c{place}", owner, day, dated, tokens, other, number))
            own.append((str(day), model, 1, tokens * (kind != "fallback_message")))
            own += [(str(day), second, 0, other[2])] if other else []
        conversation = await imported(api, lines)
        if place in erased:
            await api.erase(conversation)
        shares += [Share(conversation, None if place in erased else owner, *each) for each in own]
    await api.create(user="ann")  # It has no calls, so no row.
    return shares


def figures(shares):
    cost = sum(Decimal(each.tokens * RATES[each.model]) / 10**6 for each in shares)
    return sum(each.calls for each in shares), sum(each.tokens for each in shares), cost


def shown(row):
    return row["calls"], row["usage"]["input_tokens"], Decimal(row["cost_usd"])


def expected(shares, by, **wanted):
    kept = [
        each
        for each in shares
        if wanted.get("since", "") <= each.day <= wanted.get("until", "9")
        and all(wanted[n] == getattr(each, n) for n in wanted.keys() - {"since", "until"})
    ]
    groups = defaultdict(list)
    for each in kept:
        groups[getattr(each, by)].append(each)
    rows = sorted(
        ((key, figures(group)) for key, group in groups.items()), key=lambda r: r[0] or ""
    )
    if by == "conversation":
        rows = sorted(rows, key=lambda row: row[1][2])[::-1]
    return figures(kept), rows


async def check(api, shares, rng, rounds):
    options = {
        name: sorted({getattr(s, name) for s in shares} - {None}) for name in Share._fields[:4]
    }
    options["since"] = options["until"] = options.pop("day")
    filters = [{}, *({"model": each} for each in RATES)]
    filters += (
        {name: rng.choice(values) for name, values in options.items() if rng.random() < 0.3}
        for _ in range(rounds)
    )
    for wanted in filters:
        for by in ("day", "user", "model", "conversation"):
            total, rows = expected(shares, by, **wanted)
            query, found = wanted | {"group_by": by, "limit": rng.choice([2, 3, 100])}, []
            while query.get("page", True):
                report = await api.get("/v1/usage", **query)
                assert shown(report["total"]) == total, query
                assert len(report["data"]) == query["limit"] or not report["next_page"], query
                found += [(row["key"], shown(row)) for row in report["data"]]
                query["page"] = report["next_page"]
            assert found == rows, query


async def test_every_grouping_adds_up_in_order_for_any_filter(world):
    rng = random.Random(12)
    shares = await fill(world, rng, erased={2, 5, 9})
    await imported(await world.caller("app", "other"), [logged("c0", "ann", DAYS[1], OPUS, 5)])
    await check(world, shares, rng, 15)
    assert await findings(world.store) == []


async def test_a_second_models_share_is_its_own_between_two_times(world):
    day, lines = DAYS[0], []
    for hour, (model, tokens) in enumerate(((OPUS, 1000), (FABLE, 200_000), (OPUS, 30)), 10):
        line = logged("c", "ann", day, SONNET, 10, ("advisor_message", model, tokens), hour)
        lines.append(line.replace(b"23:59:59", b"%d:00:00" % hour))
    chat = await imported(world, lines)
    gone = await imported(world, [logged("d", "bob", day, SONNET, 5, ("advisor_message", OPUS, 7))])
    await world.erase(gone)
    shares = [
        Share(chat, "ann", str(day), SONNET, 2, 20),
        Share(chat, "ann", str(day), FABLE, 0, 200_000),
        Share(chat, "ann", str(day), OPUS, 0, 30),
        Share(gone, None, str(day), SONNET, 1, 5),
        Share(gone, None, str(day), OPUS, 0, 7),
    ]
    for by, wanted in product(Share._fields[:4], ({}, {"model": OPUS}, {"user": "ann"})):
        report = await world.get("/v1/usage", since=f"{day}T10:30:00Z", group_by=by, **wanted)
        rows = [(row["key"], shown(row)) for row in report["data"]]
        assert (shown(report["total"]), rows) == expected(shares, by, **wanted), (by, wanted)


async def test_what_the_first_release_stored_adds_up_too(released, new_world):
    rng = random.Random(7)
    async with released.serve() as old:
        shares = await fill(old, rng, erased={3})
    world = await new_world(released.sim)
    await check(world, shares, rng, 5)
    gone = next(each.conversation for each in shares if each.user)
    await world.erase(gone)
    shares = [each._replace(user=None) if each.conversation == gone else each for each in shares]
    await check(world, shares, rng, 0)
    assert await findings(world.store) == []


@sqlite_only
async def test_many_conversations_erased_by_the_first_release_keep_their_totals(
    released, new_world
):
    async with released.serve() as old:
        shares = await fill(old, random.Random(3), erased=range(12))
    world = await new_world(released.sim)
    for by in ("day", "model", "conversation"):
        found = [(row["key"], shown(row)) for row in await world.all("/v1/usage", group_by=by)]
        assert found == expected(shares, by)[1]
    for model in RATES:
        rows = await world.all("/v1/usage", group_by="conversation", model=model)
        total, _ = expected(shares, "model", model=model)
        assert tuple(map(sum, zip(*map(shown, rows), strict=True))) == total
        assert min(min(shown(row)) for row in rows) >= 0
    assert await findings(world.store) == []


@sqlite_only
async def test_the_command_and_the_spreadsheet_filter_as_the_route_does(world):
    shares = await fill(world, random.Random(1), erased={0})
    wanted = {"model": FABLE, "since": "2026-12-01", "until": "2026-12-31"}
    _, rows = expected(shares, "conversation", **wanted)
    options = [f"--{name}={value}" for name, value in wanted.items()]
    printed = await onrecord(world.variables, "usage", "--by=conversation", "--json", *options)
    assert [(row["key"], shown(row)) for row in json.loads(printed)["data"]] == rows
    visitor = await Visitor.signed_in(world)
    sheet = await visitor.get("/console/cost.csv", group_by="conversation", **wanted)
    found = list(csv.reader(sheet.splitlines()))[1:]
    assert [(row[0], (int(row[1]), int(row[2]), Decimal(row[6]))) for row in found] == rows


@sqlite_only
async def test_clearings_go_by_the_model_of_the_call(world):
    conversation = await with_results(world, ["fact " * 50] * 3, user="ann")
    settings = {"model": OPUS, "max_tokens": 9}
    await world.patch(f"/v1/conversations/{conversation}", {"settings": settings})
    visitor = await Visitor.signed_in(world)
    for wanted, is_listed in (
        ({"model": SONNET}, True),
        ({"model": OPUS}, False),
        ({"model": OPUS, "conversation": conversation}, False),
        ({"user": "bob", "conversation": conversation}, False),
    ):
        sheet = await visitor.get("/console/cost/clearings.csv", **wanted)
        assert (conversation in sheet) == is_listed, wanted


@sqlite_only
async def test_the_share_of_an_advisor_without_a_price_is_a_lower_bound(world):
    advice = ("advisor_message", "claude-new", 1000)
    await imported(world, [logged("c", "ann", DAYS[0], SONNET, 10, advice)])
    report = await world.get("/v1/usage", model="claude-new", group_by="conversation")
    assert [row["lower_bound"] for row in (report["total"], *report["data"])] == [True, True]
    assert await findings(world.store) == []


async def test_totals_beyond_64_bits_of_picodollars_stay_exact(world):
    line = json.loads(logged("dear", "ann", DAYS[0], FABLE, 0))
    part = {"type": "message", "input_tokens": 1, "output_tokens": 10**9}
    line["response"]["usage"] = part | {"iterations": [part] * 20}
    responses = [line["response"] | {"id": f"msg_{n}"} for n in range(25)]
    lines = [json.dumps(line | {"response": each}).encode() for each in responses]
    dear, cost = await imported(world, lines), "20000000.004"
    assert (await world.get(f"/v1/conversations/{dear}"))["cost_usd"] == cost
    for _ in range(2):
        for by in ("day", "user", "model", "conversation"):
            for wanted in ({}, {"model": FABLE}, {"conversation": dear}):
                report = await world.get("/v1/usage", group_by=by, **wanted)
                assert [row["cost_usd"] for row in (report["total"], *report["data"])] == [cost] * 2
        assert await findings(world.store) == []
        await world.erase_user("ann")
    assert await world.store.database.find(Tally, user="ann") == []


@sqlite_only
@pytest.mark.parametrize("change", [{"cost_mills": 1}, {"model": OPUS}, {"day": 9}, {"calls": 2}])
async def test_verify_finds_a_change_made_to_all_the_tallies_alike(world, change):
    await imported(world, [logged("c", "ann", DAYS[0], SONNET, 10, ("advisor_message", FABLE, 7))])
    async with restoring(world, Tally), restoring(world, ConversationTally):
        for model in (Tally, ConversationTally):
            forged = sa.update(table(model)).where(columns(model).model == FABLE).values(change)
            await execute(world, forged)
        assert {each.code for each in await findings(world.store)} == {"totals"}
