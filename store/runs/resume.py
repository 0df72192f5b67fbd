"""All that a process needs to pick a conversation up from its id alone."""

import msgspec

from store.calls import call_reports
from store.calls.call_reports import Adjustment
from store.context import text, wire
from store.context.history.window import Window
from store.context.requests import request
from store.context.requests.request import Request
from store.context.settings import Notice
from store.context.wire import Json
from store.conversations import appending, conversations
from store.pins import keeping
from store.records import clock, ids
from store.records.snapshot import Snapshot
from store.runs import client_history, paused_turns, pending_calls, run_reports, served_models
from store.runs.run_reports import RunReport
from store.upstream.accounts import Accounts


class Context(msgspec.Struct, kw_only=True):
    request: msgspec.Raw  # What the next call would send, without `stream`.
    betas: list[str]
    headers: dict[str, str]  # The others that it is sent with.
    adjustments: list[Adjustment]
    head: str | None
    pending_tool_uses: list[Json]  # Without those that have a result on another branch.
    active_run: RunReport | None
    warnings: list[Notice]


async def next_request(snapshot: Snapshot, window: Window) -> Request:
    paused = await paused_turns.find(snapshot, window)
    settings = await served_models.bind(snapshot, paused.settings if paused else None)
    account = await snapshot.store.shared(Accounts).of(snapshot.row.tenant, settings.model)
    window = request.fit(window, settings, account)
    resumed = paused.protection if paused else None
    compacts = request.compaction_trigger(settings, account) is not None
    pinned = await keeping.plan(snapshot, window, settings, compacts=compacts, resumed=resumed)
    if pinned.copies:
        copies = appending.unstored_messages(pinned.copies, window)
        return await next_request(snapshot, window.extended(copies, window.branch_state))
    built = request.build(
        window,
        settings,
        account,
        clock.now() / clock.SECOND,
        may_pause=paused.may_pause if paused else True,
        resumption_token=paused.token if paused else "",
        protection=pinned.protection,
    )
    built = keeping.explain(built, window, pinned.pins)
    return await client_history.explain(snapshot, window, built)


async def context(snapshot: Snapshot) -> Context:
    window = await client_history.restore(snapshot, await snapshot.window())
    built = await next_request(snapshot, window)
    after = built.recipe.after.removesuffix(',"stream":true}') + "}"
    if address := built.recipe.address:  # The platform's own clients take a Messages request.
        fields = address.settings(wire.fields(b"{" + built.recipe.after.encode()[2:]))
        fields.pop("stream")
        after = "]," + wire.encode(fields)[1:].decode()
    answered = await pending_calls.answered_elsewhere(snapshot, window)
    return Context(
        request=msgspec.Raw(msgspec.structs.replace(built.recipe, after=after).join(built.raws)),
        betas=list(built.recipe.betas),
        headers=built.recipe.headers,
        adjustments=call_reports.adjustments(snapshot, built.recipe),
        head=ids.optional_message_id(snapshot.id, window.head),
        pending_tool_uses=[use for use in pending_tool_uses(window) if use["id"] not in answered],
        active_run=await active_run(snapshot),
        warnings=[
            *await run_reports.size_warnings(snapshot, built.size),
            *await pin_warnings(snapshot, window),
        ],
    )


async def pin_warnings(snapshot: Snapshot, window: Window) -> list[Notice]:
    """Why a run would fail for a pin that cannot be kept, if it would."""
    if not snapshot.row.pin_versions:
        return []
    error = (await keeping.plan(snapshot, window, await snapshot.settings())).error
    return [Notice(error.code or error.kind, str(error))] if error else []


async def active_run(snapshot: Snapshot) -> RunReport | None:
    row = conversations.active_run(snapshot)
    return await run_reports.report(snapshot, row) if row else None


def pending_tool_uses(window: Window) -> list[Json]:
    """The tool_use blocks that have no result yet."""
    pending = window.turn.pending
    return [
        block
        for message in window.messages_with_pending_calls()
        for block in text.blocks_of(message.raw)
        if block["type"] == "tool_use" and block.get("id") in pending
    ]
