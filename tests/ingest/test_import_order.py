"""The order of a file's lines does not matter, and what is imported keeps both of its times."""

import io
import random
import re
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from store.errors import InvalidInput
from store.ingest.readers import values
from tests.console.visiting import Visitor
from tests.support.logs import chat, lines, request, stored
from tests.support.messages import assistant, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

MARCH = {"since": "2026-03-01", "until": "2026-03-31"}
JUNE = {"since": "2026-06-01", "until": "2026-06-30"}


def said(turns, topic):
    forms = ("Question {} about the {}, if you please.", "Answer {} about the {}.")
    return [form.format(turn, topic) for turn in range(1, turns + 1) for form in forms]


def is_now(shown):
    return datetime.now(UTC) - datetime.fromisoformat(shown) < timedelta(hours=1)


@sqlite_only
@pytest.mark.parametrize("time", [{}, {"timestamp": None}, {"timestamp": "2026-03-01"}])
async def test_calls_in_any_order_give_the_same_conversations(world, time):
    shuffled = chat(4, "lease", user="u", **time) + chat(4, "loan", user="u", **time)
    random.Random(15).shuffle(shuffled)
    report = await world.post("/v1/imports", lines(chat(4, **time)[::-1] + shuffled))
    assert (report["conversations"], report["messages"], report["calls"]) == (3, 24, 12)
    expected = [("", said(4, "rent")), ("u", said(4, "lease")), ("u", said(4, "loan"))]
    assert await stored(world) == expected


@sqlite_only
async def test_a_thread_is_imported_whichever_call_comes_first(world):
    first, second = chat(2, timestamp=None)
    first["request"]["thread"] = {"type": "create"}
    thread = {"type": "continue", "previous_message_id": first["response"]["id"]}
    second["request"] = request(second["request"]["messages"][-1]) | {"thread": thread}
    await world.post("/v1/imports", lines([second, first]))
    assert await stored(world) == [("", said(2, "rent"))]


@sqlite_only
async def test_rows_are_put_in_order_by_position_time_or_serial_id(world):
    orders = {
        "position": lambda n: n,
        "id": lambda n: n + 8,
        "created_at": lambda n: f"2026-03-0{n // 2 + 1} 10:00:00",  # A turn shares its time.
    }
    rows = [
        (assistant if n % 2 else user)(f"m{n % 4}") | {"chat_id": name, name: order(n)}
        for name, order in orders.items()
        for n in range(6)
    ]
    random.Random(15).shuffle(rows)
    await world.post("/v1/imports", lines(rows))
    assert await stored(world) == [("", ["m0", "m1", "m2", "m3", "m0", "m1"])] * 3
    (dated,) = await world.all("/v1/conversations", **MARCH)
    days = [each["created_at"][:10] for each in await world.messages(dated["id"])]
    assert days == [f"2026-03-0{day}" for day in (1, 1, 2, 2, 3, 3)]


async def test_a_call_logged_in_march_is_found_in_march_and_says_when_it_was_imported(world):
    pairs = chat(2, user="u", conversation="c")
    (conversation,) = (await world.post("/v1/imports", lines(pairs)))["conversation_ids"]
    today = {"since": datetime.now(UTC).date().isoformat(), "until": "4000-01-01"}

    (listed,) = await world.all("/v1/conversations", **MARCH)
    messages, calls = await world.messages(conversation), await world.calls(conversation)
    (found,) = await world.all("/v1/scan", phrase="Answer 2", **MARCH)
    days = [each["created_at"][:10] for each in (listed, *messages, found)]
    assert days == [f"2026-03-0{day}" for day in (1, 1, 1, 2, 2, 2)]
    assert [call["started_at"][:10] for call in calls] == ["2026-03-01", "2026-03-02"]
    assert all(is_now(each["imported_at"]) for each in (listed, *messages, *calls, found))
    assert (await world.get("/v1/usage", **MARCH))["total"]["calls"] == 2
    assert await world.all("/v1/scan", phrase="Answer 2", **today) == [found]
    assert await world.all("/v1/conversations", **today) == [listed]
    assert await world.all("/v1/scan", phrase="Answer 2", **JUNE) == []
    assert await world.all("/v1/conversations", **JUNE) == []

    visitor = await Visitor.signed_in(world)
    for path, query in [
        ("/console", MARCH),
        ("/console/ask", MARCH | {"phrase": "Answer 2"}),
        (f"/console/conversations/{conversation}/transcript", {}),
        (f"/console/calls/{calls[0]['id']}", {}),
    ]:
        assert re.search(r"2026[^;]* by its log; imported ", await visitor.read(path, **query)), (
            path
        )

    older = {"user": "u", "conversation": "c", "timestamp": "2026-01-09T08:00:00Z"}
    await world.post("/v1/imports", lines([older | {"messages": [user("Earlier")]}]))
    again = await world.get(f"/v1/conversations/{conversation}")
    assert (again["created_at"][:10], again["imported_at"]) == ("2026-01-09", listed["imported_at"])
    assert await findings(world.store) == []


@sqlite_only
async def test_a_dated_history_is_in_the_scan_and_the_bundle_of_its_period(world):
    history = request(user("Hello")) | {"system": "Never lend.", "timestamp": "2026-03-05T10:00Z"}
    unreadable = {"request": request(7), "response": None, "timestamp": "2026-01-05"}
    await world.post("/v1/imports", lines([history, unreadable]))
    (found,) = await world.all("/v1/scan", phrase="never lend", **MARCH)
    assert (found["where"], found["created_at"][:10]) == ("system", "2026-03-05")

    bundle = await world.request("GET", "/v1/export", params=MARCH)
    with zipfile.ZipFile(io.BytesIO(bundle.content)) as files:
        (page,) = (files.read(name).decode() for name in files.namelist() if name.endswith("html"))
    (heading,) = (line for line in page.splitlines() if "from import" in line)
    assert "2026-03-05" in heading
    assert datetime.now(UTC).date().isoformat() in heading
    assert await findings(world.store) == []


@pytest.mark.parametrize(
    "written",
    [
        *("2026-03-05T10:00:00Z", "2026-03-05 11:00:00+01", "2026-03-05 10:00:00.0000000 +00:00"),
        *("2026-03-05 10:00:00,000", "2026-03-05 10:00:00 UTC", "20260305T100000Z"),
        *("Thu, 05 Mar 2026 10:00:00 GMT", "Thu Mar 05 2026 11:00:00 GMT+0100 (CET)"),
        *("2026-03-05 11:00:00 +0100 CET", "2026-03-05T11:00:00+01:00[Europe/Paris]"),
        *(1772704800, 1772704800.0, "1772704800", 1772704800000, 1772704800 * 10**6),
        *(1772704800 * 10**9, {"$date": {"$numberLong": "1772704800000"}}),
        *("20260305100000", 20260305100000),
    ],
)
def test_times_are_read_as_databases_and_loggers_write_them(written):
    assert values.moment(written) == datetime(2026, 3, 5, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    "written",
    ["03/05/2026 10:00", "2026-03-05 10:00 CST", "Mar 5 10:00:00", "2026-03", "10:00", True, 1e300],
)
def test_a_time_that_could_be_read_in_two_ways_is_refused(written):
    with pytest.raises(InvalidInput, match="Write it like"):
        values.moment(written)


@sqlite_only
@pytest.mark.parametrize("fields", [{"user": "u"}, {"user": "u", "conversation": "c"}])
async def test_older_logs_of_a_chat_can_be_imported_later(world, fields):
    pairs = chat(5, **fields)
    for file in (pairs[3:], pairs[1:3], pairs[:1]):
        assert (await world.post("/v1/imports", lines(file)))["calls"] == len(file)

    assert await stored(world) == [("u", said(5, "rent"))]
    (conversation,) = await world.all("/v1/conversations")
    assert (conversation["call_count"], conversation["created_at"][:10]) == (5, "2026-03-01")
    assert await world.all(f"/v1/conversations/{conversation['id']}/branches") == []
    calls = sorted(await world.calls(conversation["id"]), key=lambda call: call["started_at"])
    replies = (await world.messages(conversation["id"]))[1::2]
    assert [call["message_id"] for call in calls] == [reply["id"] for reply in replies]
    for call in calls:
        path = f"/v1/calls/{call['id']}/ask"
        is_fourth = call["started_at"] >= "2026-03-04"
        asked = await world.get(path, phrase="Question 4 about")
        assert (asked["answer"] == "seen") == is_fourth
    assert await findings(world.store) == []


@sqlite_only
async def test_an_older_call_of_another_chat_with_the_same_turn_stays_apart(world):
    rent, loan = chat(3, user="u"), chat(2, "loan", user="u")
    loan[1]["request"]["messages"][2] = rent[1]["request"]["messages"][2]
    loan[1]["response"]["content"] = rent[1]["response"]["content"]
    await world.post("/v1/imports", lines(rent[2:]))
    await world.post("/v1/imports", lines(loan[1:]))
    mixed = said(1, "loan") + said(2, "rent")[2:]
    assert await stored(world) == [("u", mixed), ("u", said(3, "rent"))]


@sqlite_only
async def test_an_older_log_that_the_transcript_lacks_leaves_the_head(world):
    first, second = chat(2, conversation="c")
    second["request"]["messages"] = second["request"]["messages"][-1:]
    for pair in (second, first):
        await world.post("/v1/imports", lines([pair]))
    assert await stored(world) == [("", said(2, "rent")[2:])]


@sqlite_only
async def test_monthly_exports_of_a_table_make_one_transcript(world):
    def rows(month):
        turn = [user("Hi"), assistant(f"Month {month}.")]
        return [each | {"conversation": "c", "ts": f"2026-0{month}-01"} for each in turn]

    for export in (rows(2), rows(3), rows(4), [{**rows(2)[0], "id": 1}]):
        await world.post("/v1/imports", lines(export))
    assert await stored(world) == [("", ["Hi", "Month 2.", "Hi", "Month 3.", "Hi", "Month 4."])]


@sqlite_only
async def test_an_older_copy_of_a_history_leaves_the_transcript_whole(world):
    for pair in chat(2)[::-1]:
        history = pair["request"] | {"conversation": "c", "timestamp": pair["timestamp"]}
        await world.post("/v1/imports", lines([history]))
    assert await stored(world) == [("", said(2, "rent")[:3])]
