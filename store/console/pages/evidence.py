"""Evidence: verification, the checkpoint, bundles and the access log; holds; a person's data."""

from typing import Any

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from store.access import access_log
from store.access.access_log import LogQuery, Word
from store.api.routes import evidence
from store.api.routing import ADMINS
from store.console import attachments, forms
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.errors import Corrupt, InvalidInput, Misconfigured
from store.evidence import sealing, verification
from store.evidence.bundles import Scope
from store.evidence.findings import Verification
from store.ledger import checkpoints
from store.records import clock, ids
from store.records.callers import User
from store.records.paging import Paging
from store.records.periods import DateOrTime
from store.retention import holds, stored_receipts
from store.retention.holds import HoldQuery, NewHold, Reason

# A ledger this short is verified whenever its page is opened; a longer one on request.
VERIFIED_AT_ONCE = 500


class EvidenceQuery(Paging, kw_only=True):
    conversation: str | None = None
    released: bool = False


class VerifyForm(msgspec.Struct):
    conversation: str | None = None
    checkpoint: str | None = None
    only_new: bool = False


class ReleaseForm(msgspec.Struct):
    conversation: str | None = None  # The page to return to.
    reason: Reason = ""


class BundleForm(Scope, kw_only=True):
    everything: bool = False
    checkpoint: str | None = None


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
    name = f"checkpoint-{checkpoint.size}.txt"
    return attachments.download(checkpoint.note.encode(), name, "text/plain")


@page("POST", "/bundle", acts=False)
async def download_bundle(ctx: PageContext, form: BundleForm) -> Response:
    scope = Scope(
        conversation=form.conversation, user=form.user, since=form.since, until=form.until
    )
    if form.everything == (scope != Scope()):
        raise InvalidInput("Choose either the whole ledger, or a user, a period or both.")
    if form.everything:
        scope.since = clock.shown(0).date().isoformat()
    from_size = None
    if form.checkpoint:
        with forms.about("checkpoint"):
            from_size = await _size_of(ctx, _note(form.checkpoint))
    return await evidence.download(ctx.store, ctx.caller, scope, from_size)


@page("POST", "/personal-data", acts=False)
async def download_personal_data(ctx: PageContext, form: evidence.Subject) -> Response:
    with forms.about("user"):
        return await evidence.export_user(ctx, form)


@page("POST", "/holds", ADMINS)
async def place_hold(ctx: PageContext, form: NewHold) -> Response:
    await holds.place(ctx.store, ctx.caller, form)
    return redirect(link("evidence", conversation=form.conversation_id) + "#holds")


@page("POST", "/holds/{hold_id}/release", ADMINS)
async def release_hold(ctx: PageContext, hold_id: str, form: ReleaseForm) -> Response:
    await holds.release(ctx.store, ctx.caller, hold_id, form.reason)
    return redirect(link("evidence", conversation=form.conversation) + "#holds")


@page("GET", "/access", has_form=True)
async def show_access_log(ctx: PageContext, query: LogFilters) -> Response:
    if query.conversation is not None:  # For the 404. The page shows nothing of it.
        with forms.about("conversation"):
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
        names=await ctx.actor_names(),
    )


def _note(pasted: str) -> str:
    """A browser sends line ends as CRLF, and a note ends in a newline."""
    return pasted.replace("\r\n", "\n") + "\n"


async def _size_of(ctx: PageContext, note: str) -> int:
    """The size of a kept checkpoint, which must be of this tenant's ledger."""
    kept = checkpoints.parse(note)
    latest = await sealing.latest(ctx.store, ctx.caller.tenant)
    if kept.origin != checkpoints.parse(latest.note).origin:
        raise InvalidInput(f"it is of another ledger, {kept.origin[:100]}.")
    return kept.size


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
            values["names"] = await ctx.actor_names()
    elif check or is_small:
        kept = _note(check.checkpoint) if check and check.checkpoint else None
        only_new = bool(check and check.only_new)
        verified = await verification.verify_tenant(store, caller.tenant, kept, only_new=only_new)
    asked = HoldQuery(conversation_id=query.conversation, released=query.released, page=query.page)
    return ctx.render(
        "evidence/overview.html",
        conversation=conversation,
        query=query,
        verified=verified,
        holds=await holds.page(store, caller, asked),
        **values,
    )
