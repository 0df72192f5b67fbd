"""Legal holds, retention periods, erasure and the access log."""

from store.access import access_log
from store.access.access_log import LogEntry, LogQuery
from store.api.routing import ADMINS, AUDITORS, RequestContext, route
from store.records import ids
from store.records.paging import Page
from store.retention import erasure, holds, retention_periods, stored_receipts
from store.retention.erasure import Erasure, UserErasure
from store.retention.holds import HoldQuery, HoldReport, NewHold, Release
from store.retention.receipts import Receipt
from store.retention.retention_periods import RetentionChange, RetentionReport


@route("POST", "/v1/holds", ADMINS)
async def place_hold(ctx: RequestContext, body: NewHold) -> HoldReport:
    """Place a legal hold on a conversation, a user or the tenant, future data included."""
    return await holds.place(ctx.store, ctx.caller, body)


@route("GET", "/v1/holds", AUDITORS)
async def list_holds(ctx: RequestContext, query: HoldQuery) -> Page[HoldReport]:
    """List the holds in force, or those released, newest first."""
    return await holds.page(ctx.store, ctx.caller, query)


@route("GET", "/v1/holds/{hold_id}", AUDITORS)
async def get_hold(ctx: RequestContext, hold_id: str) -> HoldReport:
    """Read a hold."""
    return await holds.get(ctx.store, ctx.caller, hold_id)


@route("POST", "/v1/holds/{hold_id}/release", ADMINS)
async def release_hold(ctx: RequestContext, hold_id: str, body: Release) -> HoldReport:
    """Release one hold. Any other on the same data stays in force."""
    return await holds.release(ctx.store, ctx.caller, hold_id, body.reason)


@route(
    "POST", "/v1/conversations/{conversation_id}/erase", ADMINS, repeatable=False, logged_as=None
)
async def erase_conversation(ctx: RequestContext, conversation_id: str, body: Erasure) -> Receipt:
    """Erase a conversation's content for good. A 409 if it is held or must be retained."""
    conversation = ids.parse_conversation(conversation_id)
    return await erasure.erase_conversation(
        ctx.store, ctx.caller, conversation, body.reason, body.dry_run, body.preview
    )


@route("GET", "/v1/conversations/{conversation_id}/receipt", AUDITORS, logged_as=None)
async def get_receipt(ctx: RequestContext, conversation_id: str) -> Receipt:
    """Read the receipt of a conversation that was erased or has expired."""
    conversation = ids.parse_conversation(conversation_id)
    return await stored_receipts.of_conversation(ctx.store, ctx.caller, conversation)


@route("POST", "/v1/users/erase", ADMINS, repeatable=False)
async def erase_user(ctx: RequestContext, body: UserErasure) -> Receipt:
    """Erase a user's conversations and other data. The receipt names whatever had to stay."""
    return await erasure.erase_user(
        ctx.store, ctx.caller, body.user, body.reason, body.dry_run, body.preview
    )


@route("GET", "/v1/receipts/{receipt_id}", AUDITORS)
async def read_receipt(ctx: RequestContext, receipt_id: str) -> Receipt:
    """Read the receipt of a user's or a conversation's erasure again."""
    return await stored_receipts.get(ctx.store, ctx.caller, receipt_id)


@route("GET", "/v1/retention", AUDITORS)
async def get_retention(ctx: RequestContext) -> RetentionReport:
    """Read the retention periods, what is in force, and what is due to expire."""
    return await retention_periods.report(ctx.store, ctx.caller)


@route("POST", "/v1/retention", ADMINS, repeatable=False)
async def set_retention(ctx: RequestContext, body: RetentionChange) -> RetentionReport:
    """Set the retention retention_periods. A new or shorter one erases nothing for a day."""
    return await retention_periods.change(ctx.store, ctx.caller, body)


@route("POST", "/v1/retention/take-back", ADMINS, repeatable=False)
async def take_back_retention(ctx: RequestContext) -> RetentionReport:
    """Take back a new or shorter period that is still waiting. A 409 if none is."""
    return await retention_periods.take_back(ctx.store, ctx.caller)


@route("POST", "/v1/files/{file_id}/erase", ADMINS, repeatable=False, logged_as=None)
async def erase_file(ctx: RequestContext, file_id: str, body: Erasure) -> Receipt:
    """Erase a file, here and at the model API. A 409 if it is held or must be retained."""
    return await erasure.erase_file(ctx.store, ctx.caller, file_id, body)


@route("GET", "/v1/access-log", AUDITORS)
async def list_access_log(ctx: RequestContext, query: LogQuery) -> Page[LogEntry]:
    """List reads, searches, exports, refusals, holds, erasures and key changes, newest first."""
    return await access_log.page(ctx.store, ctx.caller, query)
