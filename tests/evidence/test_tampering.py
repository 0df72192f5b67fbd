"""Whatever is done to an audited table behind the service's back, verification names it."""

import pytest
import sqlalchemy as sa

from store.context.blocks import read_facts
from store.context.message import Body
from store.db.column_types import Encrypted
from store.db.statements import (
    Write,
    changed,
    columns,
    delete,
    guarded,
    insert,
    table,
    update,
    values_of,
)
from store.db.tables.access import ApiKey
from store.db.tables.audit import ViewVersion
from store.db.tables.conversations import (
    Call,
    Conversation,
    EarlierDetails,
    Label,
    Pack,
    SettingsVersion,
    Span,
)
from store.db.tables.ledger import Event, JournalEntry, Tile, TreeHead
from store.db.tables.retention import Hold
from store.db.tables.tenants import Tenant
from store.db.tables.usage import ConversationTally, Tally
from store.evidence import sealing
from store.evidence.verification import verify_conversation, verify_store
from store.records import ids, journal, packs
from store.records.callers import WORKER
from tests.evidence.meddling import drop_checks, execute, forge, named, restoring
from tests.evidence.scenes import STILL, add_events, fill, with_fallback
from tests.support.verified import findings
from tests.support.world import sqlite_only

OF_CONVERSATIONS = (
    Conversation,
    EarlierDetails,
    SettingsVersion,
    Span,
    Pack,
    Call,
    ViewVersion,
    Label,
    Event,
)
OF_TENANTS = (JournalEntry, Hold, ApiKey, Tally, ConversationTally, Tenant, TreeHead, Tile)
# What schedules work or spreads writes, and says nothing of what happened.
# See docs/reference/evidence.md.
UNAUDITED = {
    Conversation: {
        *("revision", "due_at", "lease", "lapses", "runs", "messages", "has_children"),
        *("waiting_run", "needs_approval", "lost_pins"),
    },
    JournalEntry: {"key_id"},
    Pack: {"loose_since"},
    Call: {"max_tokens", "deadline"},
    Tally: {"shard"},
    Event: {"announced"},
    TreeHead: {"signed_at", "has_feed"},
    ApiKey: {"created_at", "digest"},
    Tenant: {"created_at", "upstream_key", "no_binding_report_until"},
}


_BYTES = (sa.LargeBinary, Encrypted)


def altered(column, value):
    if isinstance(value, bytes) or (value is None and isinstance(column.type, _BYTES)):
        middle = len(value or b"") // 2
        return value[:middle] + bytes([value[middle] ^ 1]) + value[middle + 1 :] if value else b"x"
    if isinstance(column.type, sa.Integer):
        return (value or 0) + 1000
    return f"x{value or ''}"


def key_of(model, row):
    return {column.name: getattr(row, column.name) for column in table(model).primary_key}


def tamperings(model, row, other, *, every_column):
    """(description, batches of writes)."""
    keys = key_of(model, row)
    audited = [each for each in table(model).c if each.name not in UNAUDITED.get(model, ())]
    for column in audited if every_column else audited[-1:]:
        if getattr(column.type, "of", None):  # An insert would work the hash out afresh.
            same = (columns(model)[name] == value for name, value in keys.items())
            rehashed = guarded(sa.update(table(model)).where(*same).values({column: "x"}))
            yield f"alter {column.name}", [[Write(rehashed, {})]]
            continue
        forged = changed(row, **{column.name: altered(column, getattr(row, column.name))})
        yield f"alter {column.name}", [[delete(model, **keys)], [insert(forged)]]
    yield "delete", [[delete(model, **keys)]]
    swapped = [changed(other, **keys), changed(row, **key_of(model, other))]
    both = [delete(model, **keys), delete(model, **key_of(model, other))]
    if swapped != [row, other]:  # Rows that are nothing but their keys have no order.
        yield "reorder", [both, list(map(insert, swapped))]


def owner(row):
    values = values_of(row)
    return values.get("conversation", values.get("chain") if "seq" in values else values.get("id"))


async def test_each_altered_deleted_or_reordered_row_is_named(new_world, backend):
    world = await new_world(**STILL)
    conversation = await fill(world)
    await drop_checks(world)
    elsewhere = await world.caller("app", "other")
    database, number = world.store.database, ids.parse_conversation(conversation)

    for model in (*OF_CONVERSATIONS, *OF_TENANTS):
        if model is Tile:  # A tree has none until it has 256 leaves.
            await add_events(world, 200)
            await add_events(world, 256, elsewhere)
        assert await findings(world.store) == []
        rows = await database.find(model)
        if model in OF_CONVERSATIONS:
            row = next(row for row in rows if owner(row) == number)
            names = [f"{number:016x}", "tenant default" if model is Event else conversation]
        else:
            row = next(row for row in rows if world.tenant in values_of(row).values())
            names = ["default", f"{world.tenant:016x}"]
        other = next(each for each in rows if each != row)
        for what, batches in tamperings(model, row, other, every_column=backend == "sqlite"):
            async with restoring(world, model):
                for writes in batches:
                    await forge(world, writes)
                found = str((await verify_store(world.store)).findings)
            assert any(name in found for name in names), f"{what} in {table(model).name}"


@sqlite_only
async def test_careful_forgeries_are_named(new_world):
    world = await new_world(**STILL)
    conversation = await fill(world)
    store, database = world.store, world.store.database
    number = ids.parse_conversation(conversation)

    async def found_after(model, *writes):
        async with restoring(world, model):
            await forge(world, writes)
            return named(await verify_store(store))

    async def with_first_body(body):
        pack = await database.get(Pack, conversation=number, first=1)
        data = packs.encode_bodies([body, *packs.decode_bodies(pack.data)[1:]])
        return await found_after(Pack, update(pack, changed(pack, data=data)))

    raw = b'{"role":"user","content":"I never said that."}'
    found = await with_first_body(Body(raw, read_facts(raw)))
    assert {("altered", ids.message_id(number, 1)), ("request", ids.call_id(number, 1))} <= found
    true_raw = (await packs.read(database, number, [1]))[1].raw
    assert await with_first_body(Body(true_raw, read_facts(raw))) == {("facts", conversation)}

    for model, column in ((Call, "number"), (Span, "last"), (Pack, "last"), (Event, "seq")):
        row = next(row for row in await database.find(model) if owner(row) == number)
        extra = changed(row, **{column: 900}, **({"leaf": None} if model is Event else {}))
        assert ("unaccounted", conversation) in await found_after(model, insert(extra))
    stray = changed(await database.get(Call, conversation=number, number=1), conversation=7)
    assert await found_after(Call, insert(stray)) == {("unaccounted", ids.conversation_id(7))}
    key = changed((await database.find(ApiKey))[0], id="key_planted", digest=b"planted")
    assert await found_after(ApiKey, insert(key)) == {("unaccounted", "key_planted")}

    # Content that goes without a logged erasure.
    row = await database.get(Conversation, id=number)
    tombstone = changed(row, erased_at=1, salt=b"", user="", title="", labels=b"{}")
    assert ("missing", conversation) in await found_after(Conversation, update(row, tombstone))
    entry = await database.get(JournalEntry, kind="hold_released")
    emptied = update(entry, changed(entry, **journal.ERASED))
    assert ("missing", "tenant default") in await found_after(JournalEntry, emptied)

    # Cost moved from one model to another, in the tenant's and the user's tallies alike.
    async with restoring(world, Tally):
        tally = columns(Tally)
        moved = sa.update(table(Tally)).where(tally.model == "claude-opus-4-8")
        await execute(world, moved.values(model="claude-haiku-5-5"))
        assert named(await verify_store(store)) == {("totals", "tenant default")}

    async with restoring(world, Call):
        await execute(world, sa.update(table(Call)).where(columns(Call).number == 2).values(cost=0))
        one = await verify_conversation(store, WORKER, number)
        assert named(one) == {("altered", ids.call_id(number, 2))}


@pytest.mark.parametrize("loss", ["truncation", "conversation", "rewritten"])
@sqlite_only
async def test_only_a_kept_checkpoint_shows_what_is_no_longer_there(new_world, loss):
    world = await new_world(**STILL)
    conversation = await add_events(world, 3)
    await sealing.seal(world.store, world.tenant)
    async with restoring(world, *OF_CONVERSATIONS, *OF_TENANTS):
        if loss == "truncation":
            await world.run(conversation, "This will be cut off.")
        else:
            await with_fallback(world)
        kept = (await world.get("/v1/checkpoint"))["note"]
        assert (await world.post("/v1/verify", {"checkpoint": kept}))["ok"]
    if loss == "rewritten":
        await add_events(world, 20)
        await sealing.seal(world.store, world.tenant)

    without = await world.post("/v1/verify")
    assert without["ok"]
    assert "Completeness was not checked" in without["not_checked"][0]
    (finding,) = (await world.post("/v1/verify", {"checkpoint": kept}))["findings"]
    assert (finding["code"], finding["subject"]) == ("checkpoint", "tenant default")
    assert ("rewritten" if loss == "rewritten" else "cut short") in finding["message"]
