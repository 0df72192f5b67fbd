"""Erasing a conversation or a user: the preview, its confirmation and the receipt."""

import base64
from datetime import datetime

import msgspec
from starlette.responses import Response

from store.access import access_log
from store.access.access_log import LogQuery, Word
from store.api.routing import ADMINS
from store.console import attachments, cookies, formats
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.errors import InvalidInput, NotFound
from store.records import clock, ids, journal
from store.records.callers import User
from store.retention import erasure, obstacles, receipts, stored_receipts
from store.retention.holds import Reason
from store.retention.receipts import Receipt

_PURPOSE = "erasure"


class ErasureForm(msgspec.Struct, omit_defaults=True):
    reason: Reason
    conversation: str | None = None
    user: User | None = None
    confirmed: bool = False
    preview: Word | None = None  # Of the dry run that was shown.


class ReceiptQuery(msgspec.Struct):
    download: bool = False


@page("POST", "/erase", ADMINS)
async def erase(ctx: PageContext, form: ErasureForm) -> Response:
    """Lead to the preview of an erasure, or once that is confirmed, erase what it showed."""
    if bool(form.conversation) == bool(form.user):
        raise InvalidInput("An erasure is of one conversation or of one user.")
    await ctx.scope(form.conversation)
    if form.confirmed and form.preview:
        receipt = await _erase(ctx, form, form.preview)
        if receipt.id is None:  # A hold came first.
            raise obstacles.preview_changed()
        return redirect(link("receipts", receipt.id))
    # An address outlasts erasure in histories and logs, so only this browser can read this one.
    asked = msgspec.json.encode([form, clock.shown(clock.now())]).decode()
    keys = cookies.browser_keys(ctx.store, ctx.request, _PURPOSE.encode())
    return redirect(link("erase", base64.urlsafe_b64encode(keys.encrypt(asked, _PURPOSE)).decode()))


@page("GET", "/erase/{request}", ADMINS)
async def show_preview(ctx: PageContext, request: str) -> Response:
    keys = cookies.browser_keys(ctx.store, ctx.request, _PURPOSE.encode())
    try:
        asked = keys.decrypt(base64.urlsafe_b64decode(request), _PURPOSE)
    except ValueError:
        asked = None
    if asked is None:
        raise NotFound("A preview opens only in the session that asked for it. Ask for a new one.")
    form, asked_at = msgspec.json.decode(asked, type=tuple[ErasureForm, datetime])
    receipt = await _erase(ctx, form, None)
    return ctx.render(
        "evidence/erasure.html",
        form=form,
        receipt=receipt,
        done=await _done_since(ctx, form, receipt, asked_at),
    )


@page("GET", "/receipts/{receipt_id}")
async def show_receipt(ctx: PageContext, receipt_id: str, query: ReceiptQuery) -> Response:
    receipt = await stored_receipts.get(ctx.store, ctx.caller, receipt_id)
    if query.download:
        data = formats.indented(receipt).encode()
        return attachments.download(data, f"{receipt.id}.json", "application/json")
    return ctx.render("evidence/receipt_page.html", receipt=receipt, names=await ctx.actor_names())


async def _erase(ctx: PageContext, form: ErasureForm, preview: str | None) -> Receipt:
    """Erase what `preview` showed. Without one, it is a dry run."""
    store, caller, dry_run = ctx.store, ctx.caller, preview is None
    if form.user:
        return await erasure.erase_user(store, caller, form.user, form.reason, dry_run, preview)
    number = ids.parse_conversation(form.conversation or "")
    return await erasure.erase_conversation(store, caller, number, form.reason, dry_run, preview)


async def _done_since(
    ctx: PageContext, form: ErasureForm, foreseen: Receipt, since: datetime
) -> str | None:
    """The receipt to offer when a preview is opened again after its erasure, as with Back."""
    if foreseen.erased or foreseen.user_data:
        return None
    if form.conversation:
        asked = LogQuery(kind=journal.CONVERSATION_ERASED, conversation_id=form.conversation)
    else:
        asked = LogQuery(kind=journal.USER_ERASED, actor=ctx.caller.actor, since=since.isoformat())
    # Nothing stored says whom an erasure was of, so the first with this reason has to stand for it.
    for entry in reversed((await access_log.page(ctx.store, ctx.caller, asked)).data):
        if form.conversation or (entry.detail or {}).get("reason") == foreseen.reason:
            return receipts.public_id(entry.seq)
    return None
