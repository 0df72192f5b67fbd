"""Creating a conversation, and changing what is said about it: settings, details and head."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

import msgspec

from store.access import mcp_tokens
from store.context import wire
from store.context.billing.prices import usd
from store.context.credentials import unmask
from store.context.message import Body
from store.context.requests import references, refusals
from store.context.settings import (
    Notice,
    Options,
    Settings,
    split_system,
    warnings,
    with_moved_system,
)
from store.conversations import appending, bound_settings, details, family
from store.db.encryption import DAMAGED, intact, is_damaged
from store.db.statements import insert, new
from store.db.sums import MILL
from store.db.tables.access import UserToken
from store.db.tables.conversations import Conversation, RunRow, SettingsVersion
from store.errors import Conflict, Corrupt, InvalidInput, Unauthenticated
from store.records import clock, committed, compression, ids
from store.records.callers import invalid_token
from store.records.change import Change
from store.records.shared import SharedReader
from store.records.snapshot import Snapshot

Title = Annotated[str, msgspec.Meta(max_length=1000)]
Metadata = Annotated[
    dict[
        Annotated[str, msgspec.Meta(max_length=64)],
        Annotated[str, msgspec.Meta(max_length=1000)] | int | float | bool | None,
    ],
    msgspec.Meta(max_length=32),
]


class Origin(msgspec.Struct):
    conversation_id: str
    message_id: str | None


class ConversationSummary(msgspec.Struct, kw_only=True):
    id: str
    user: str | None
    name: str | None
    title: str | None
    metadata: Metadata
    head: str | None
    waiting_run: str | None  # The run whose tool calls wait for results or for approval.
    message_count: int
    call_count: int
    model: str | None
    source: str
    forked_from: Origin | None
    parent_conversation_id: str | None
    has_children: bool
    cost_usd: str
    was_cleared: bool
    was_compacted: bool
    has_uncertain_blocks: bool
    has_lost_pins: bool
    simulated: bool
    hidden: bool
    erased: bool
    created_at: datetime  # For what was imported: the first time in its log.
    updated_at: datetime
    imported_at: datetime | None


class ConversationReport(ConversationSummary, kw_only=True):
    cost_with_children_usd: str  # With their children too, and with those that are erased.
    settings: msgspec.Raw
    settings_version: int
    options: Options
    active_run: str | None
    last_run: str | None  # The newest, whether or not it has ended.
    warnings: list[Notice] = []


def summary(row: Conversation) -> ConversationSummary:
    origin, is_waiting = None, row.waiting_run and row.due_at is None and row.erased_at is None
    if row.forked_from:
        message = ids.optional_message_id(row.forked_from, row.forked_at)
        origin = Origin(ids.conversation_id(row.forked_from), message)
    return ConversationSummary(
        id=ids.conversation_id(row.id),
        user=row.user or None,
        name=row.name or None,
        title=row.title or None,
        metadata={DAMAGED: DAMAGED} if is_damaged(row.labels) else msgspec.json.decode(row.labels),
        head=ids.optional_message_id(row.id, row.head),
        waiting_run=ids.run_id(row.id, row.waiting_run) if is_waiting else None,
        message_count=row.length,
        call_count=row.calls,
        model=row.model or None,
        source=row.source,
        forked_from=origin,
        parent_conversation_id=ids.conversation_id(row.parent) if row.parent else None,
        has_children=bool(row.has_children),
        cost_usd=usd(row.cost_mills * MILL + row.cost),
        was_cleared=bool(row.cleared_calls),
        was_compacted=bool(row.compacted_calls),
        has_uncertain_blocks=bool(row.uncertain_calls),
        has_lost_pins=bool(row.lost_pins),
        simulated=bool(row.simulated_calls),
        hidden=row.hidden_at is not None,
        erased=row.erased_at is not None,
        created_at=clock.shown(row.created_at),
        updated_at=clock.shown(row.updated_at),
        imported_at=clock.shown_if(row.imported_at),
    )


async def report(snapshot: Snapshot, notices: Sequence[Notice] = ()) -> ConversationReport:
    settings = await snapshot.settings()
    return ConversationReport(
        **msgspec.structs.asdict(summary(snapshot.row)),
        cost_with_children_usd=usd(
            await family.cost_with_children(snapshot.database, snapshot.row)
        ),
        settings=msgspec.Raw(settings.raw),
        settings_version=settings.version,
        options=settings.options,
        active_run=active_run_id(snapshot),
        last_run=ids.run_id(snapshot.id, snapshot.row.runs) if snapshot.row.runs else None,
        warnings=list(notices),
    )


def active_run(snapshot: Snapshot) -> RunRow | None:
    """The run under way, or else the oldest that is waiting."""
    return min(snapshot.open_runs, key=lambda row: row.status != "running", default=None)


def active_run_id(snapshot: Snapshot) -> str | None:
    row = active_run(snapshot)
    return ids.run_id(snapshot.id, row.number) if row else None


def describe(change: Change, *, title: str | None = None, metadata: Metadata | None = None) -> None:
    if title is not None:
        details.update(change, title=title.replace("\x00", "\ufffd"))  # PostgreSQL's has no NUL.
    if metadata is not None:
        details.update(change, labels=wire.encode(metadata))


def add_metadata(change: Change, metadata: Metadata) -> None:
    """Set these keys, and keep the others."""
    merged = wire.encode(msgspec.json.decode(intact(change.row.labels)) | metadata)
    describe(change, metadata=wire.decode(merged, Metadata, "metadata"))


def hide(change: Change, hidden: bool) -> None:
    details.update(change, hidden_at=(change.row.hidden_at or change.now) if hidden else None)


async def configure(change: Change, raw: bytes | None, options: Options | None) -> list[Notice]:
    """Check new settings or options, and make them the next version."""
    previous = await change.settings() if change.row.settings else None
    settings = Settings(
        raw or (previous.raw if previous else b"{}"),
        options or (previous.options if previous else Options()),
    )
    problem = refusals.in_settings(await bound_settings.bind(change, settings))
    if problem is None and previous and settings.model != previous.model:
        problem = refusals.in_model_change(settings, await change.window())
    if problem:
        raise InvalidInput(str(problem), code=problem.code)
    if settings.options.memory == "user" and not change.row.user:
        raise InvalidInput('options.memory: "user" needs a conversation that has a `user`.')
    if names := sorted(settings.server_tools.intersection(settings.options.pin_tools or ())):
        message = f"options.pin_tools: {names[0]} is a server tool, whose results cannot be pinned."
        raise InvalidInput(message, code="not_pinnable")
    await add_settings(change, settings, previous)
    if raw:
        await check_sendable(change, settings)
    if previous and not settings.has_prefix_of(previous):
        return warnings(settings, previous) + references.warnings(settings, await change.window())
    return warnings(settings, previous)


async def check_sendable(change: Change, settings: Settings) -> None:
    """Raise unless each MCP token of the settings is known, and their workspace is allowed."""
    await mcp_tokens.load(change, settings)
    mcp_tokens.check_known(settings)
    tenant = await change.store.tenants.get(change.row.tenant)
    tenant.check_workspace(settings.values.get("workspace_id"))


async def add_settings(
    change: Change, settings: Settings, previous: Settings | None, ignoring: tuple[str, ...] = ()
) -> None:
    """Make `settings` the next version, unchecked, unless they equal `previous`."""
    if previous:
        await mcp_tokens.inherit(change, settings, previous)
        if settings.is_same_as(previous, ignoring):
            return
    settings.version = change.row.settings + 1
    keeps_prefix = previous and settings.has_prefix_of(previous)
    settings.prefix = previous.prefix if previous and keeps_prefix else settings.version
    write_settings(change, settings)
    mcp_tokens.save(change, settings, previous)


def write_settings(change: Change, settings: Settings) -> None:
    row = new(
        SettingsVersion,
        conversation=change.id,
        version=settings.version,
        prefix=settings.prefix,
        created_at=change.now,
        options=wire.encode(settings.options),
        data=compression.compress(change.sharing.settings(settings.raw)),
    )
    change.writes.append(insert(row))
    change.record("settings", row.version, committed.settings(row, settings.raw))
    change.row.settings, change.new_settings = row.version, settings
    change.row.model = listed_model(settings)


def listed_model(settings: Settings) -> str:
    """The model as a conversation's row has it. A gateway's caller can name anything."""
    return settings.model[:200] if settings.model.isprintable() else ""


async def append(
    change: Change,
    bodies: Sequence[Body],
    *,
    expected_head: str | None = None,
    parent_id: str | None = None,
    close_tool_calls: bool = False,
) -> list[int]:
    """Add messages at the head, or on a new branch, and give their numbers."""
    check_writable(change, expected_head)
    # A summary covers a recorded prefix, so messages may follow it while it is written.
    only_compacts = all(run.kind == "compact" for run in change.open())
    if is_busy(change) and (parent_id is not None or not only_compacts):
        raise busy(change, "Wait for it, or send the messages as a run, which queues them.")
    if parent_id is None:
        window = await change.window()
    else:
        window = await change.window_at(ids.parse_message(change.id, parent_id))
    before = change.row.messages
    change.move_head(await appending.append_input(change, window, bodies, close=close_tool_calls))
    return list(range(before + 1, change.row.messages + 1))


async def switch(change: Change, head: int) -> None:
    """Make another message the head."""
    check_writable(change)
    if head != change.row.head and is_busy(change):
        raise busy(change)
    change.move_head(await change.window_at(head))


def check_writable(change: Change, expected_head: str | None = None) -> None:
    if change.row.hidden_at is not None:
        message = 'This conversation is hidden. Restore it with PATCH {"hidden": false}.'
        raise Conflict(message, code="hidden")
    head = ids.optional_message_id(change.id, change.row.head) or ids.ROOT
    if expected_head is not None and expected_head != head:
        raise Conflict(
            f"The head is {head}, not {expected_head[:80]}. Read the new messages, then retry.",
            code="stale_head",
        )


def busy(change: Change, way_out: str = "Wait for it, or cancel it.") -> Conflict:
    return Conflict(f"Run {active_run_id(change)} is in progress. {way_out}", code="busy")


def is_busy(change: Change) -> bool:
    """Whether a run is under way or about to be. Runs held back by tool calls do not count."""
    return change.row.due_at is not None


async def use_token_settings(change: Change, *, interrupting: bool = False) -> None:
    """Give the conversation the settings of the caller's token, as a new version if they differ.

    Otherwise a token could use a model or tools that it was not minted for, by way of any
    conversation of its user that has them.
    """
    row = await change.database.get(UserToken, digest=change.caller.token)
    if row is None:
        raise invalid_token()
    current = await change.settings() if change.row.settings else None
    reader = SharedReader(change.database, row.key_id, change.cached.prompts)
    try:
        raw = await reader.expand(compression.decompress(row.settings))
    except Corrupt:
        if await change.database.get(UserToken, digest=row.digest):
            raise
        raise invalid_token() from None  # It has ended since it was read.
    options = msgspec.json.decode(row.options, type=Options)
    if row.credentials:
        if (kept := mcp_tokens.decrypt(change.store.keys, row.credentials, row.tenant)) is None:
            message = "This token's MCP tokens were lost with the key file. Mint a new token."
            raise Unauthenticated(message, code="credential_missing")
        raw = unmask(raw, kept)
    if current and (row.keeps_settings or (current.raw, current.options) == (raw, options)):
        return
    moved = split_system(current.raw)[1] if current else []
    await configure(change, with_moved_system(raw, moved), options)
    # Runs that were submitted under the old settings must not go on under the new.
    if change.new_settings and is_busy(change) and not interrupting:
        raise busy(change)
