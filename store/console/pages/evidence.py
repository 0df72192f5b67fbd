"""Evidence: verification, the checkpoint, bundles and the access log; holds and erasure."""

from typing import Any

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from store.access import access_log
from store.access.access_log import LogQuery, Word
from store.access.keys import ApiKeys
from store.api.routes import evidence
from store.api.routing import ADMINS
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.errors import Corrupt, InvalidInput, Misconfigured
from store.evidence import sealing, verification
from store.evidence.bundles import Scope
from store.evidence.findings import Verification
from store.records import ids
from store.records.callers import User
from store.records.paging import Paging
from store.records.periods import DateOrTime
from store.retention import erasure, holds, stored_receipts
from store.retention.holds import HoldQuery, NewHold, Reason

# A ledger this short is verified whenever its page is opened; a longer one on request.
VERIFIED_AT_ONCE = 500


class EvidenceQuery(Paging, kw_only=True):
    conversation: str | None = None
    released: bool = False


class VerifyForm(msgspec.Struct):
    conversation: str | None = None
    checkpoint: str | None = None


class ReleaseForm(msgspec.Struct):
    conversation: str | None = None  # The page to return to.
    reason: Reason = ""


class ErasureForm(msgspec.Struct):
    reason: Reason
    conversation: str | None = None
    user: User | None = None
    confirmed: bool = False


class LogFilters(Paging, kw_only=True):
    kind: Word | None = None
    actor: Word | None = None
    conversation: str | None = None
    user: User | None = None
    since: DateOrTime | None = None
    until: DateOrTime | None = None


@page("GET", "/evidence")
async def show_evidence(ctx: PageContext, query: EvidenceQuery) -> Response:
    return await _evidence(ctx, query, None)


@page("POST", "/evidence", acts=False)
async def verify(ctx: PageContext, query: EvidenceQuery, form: VerifyForm) -> Response:
    return await _evidence(ctx, replace(query, conversation=form.conversation), form)


@page("GET", "/checkpoint.txt")
async def download_checkpoint(ctx: PageContext) -> Response:
    checkpoint = await sealing.latest(ctx.store, ctx.caller.tenant)
    headers = {"content-disposition": f'attachment; filename="checkpoint-{checkpoint.size}.txt"'}
    return Response(checkpoint.note, headers=headers, media_type="text/plain")


@page("POST", "/bundle", acts=False)
async def download_bundle(ctx: PageContext, form: Scope) -> Response:
    return await evidence.download(ctx.store, ctx.caller, form)


@page("POST", "/holds", ADMINS)
async def place_hold(ctx: PageContext, form: NewHold) -> Response:
    await holds.place(ctx.store, ctx.caller, form)
    return redirect(link("evidence", conversation=form.conversation_id) + "#holds")


@page("POST", "/holds/{hold_id}/release", ADMINS)
async def release_hold(ctx: PageContext, hold_id: str, form: ReleaseForm) -> Response:
    await holds.release(ctx.store, ctx.caller, hold_id, form.reason)
    return redirect(link("evidence", conversation=form.conversation) + "#holds")


@page("POST", "/erase", ADMINS)
async def erase(ctx: PageContext, form: ErasureForm) -> Response:
    """Erase a conversation or a user. It is a dry run until the form is confirmed."""
    store, caller, dry_run = ctx.store, ctx.caller, not form.confirmed
    if form.conversation and not form.user:
        conversation = ids.parse_conversation(form.conversation)
        receipt = await erasure.erase_conversation(
            store, caller, conversation, form.reason, dry_run
        )
    elif form.user and not form.conversation:
        receipt = await erasure.erase_user(store, caller, form.user, form.reason, dry_run)
    else:
        raise InvalidInput("An erasure is of one conversation or of one user.")
    return ctx.render("evidence/erasure.html", form=form, receipt=receipt)


@page("GET", "/access")
async def show_access_log(ctx: PageContext, query: LogFilters) -> Response:
    if query.conversation is not None:  # For the 404. The page shows nothing of it.
        conversation = ids.parse_conversation(query.conversation)
        await ctx.store.read(ctx.caller, conversation, erased_too=True)
    asked = LogQuery(
        kind=query.kind,
        actor=query.actor,
        conversation_id=query.conversation,
        user=query.user,
        since=query.since,
        until=query.until,
        limit=query.limit,
        page=query.page,
    )
    return ctx.render(
        "evidence/access.html",
        query=query,
        found=await access_log.page(ctx.store, ctx.caller, asked),
        keys={key.id: key for key in await ctx.store.shared(ApiKeys).of_tenant(ctx.caller.tenant)},
    )


async def _evidence(ctx: PageContext, query: EvidenceQuery, check: VerifyForm | None) -> Response:
    store, caller = ctx.store, ctx.caller
    conversation = await ctx.scope(query.conversation)
    values: dict[str, Any] = {"checkpoint": None, "unsealable": None, "receipt": None}
    is_small = False
    try:
        values["checkpoint"] = checkpoint = await sealing.latest(store, caller.tenant)
        is_small = checkpoint.size <= VERIFIED_AT_ONCE
    except (Corrupt, Misconfigured) as error:
        values["unsealable"] = str(error)
    verified: Verification | None = None
    if conversation:
        number = ids.parse_conversation(conversation.id)
        row = (await store.read(caller, number, erased_too=True)).row
        if check or row.events + row.messages <= VERIFIED_AT_ONCE:
            verified = await verification.verify_conversation(store, caller, row.id)
        if conversation.erased:
            values["receipt"] = await stored_receipts.of_conversation(store, caller, row.id)
    elif check or is_small:
        # A browser sends line ends as CRLF, and a note ends in a newline.
        kept = check and check.checkpoint and check.checkpoint.replace("\r\n", "\n") + "\n"
        verified = await verification.verify_tenant(store, caller.tenant, kept or None)
    asked = HoldQuery(conversation_id=query.conversation, released=query.released, page=query.page)
    return ctx.render(
        "evidence/overview.html",
        conversation=conversation,
        query=query,
        verified=verified,
        holds=await holds.page(store, caller, asked),
        **values,
    )
