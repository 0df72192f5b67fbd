"""Replaying a call: choosing what to restore, with its estimate, and then the answers side by side.

The samples are on record before the form is answered, so any process can show how far they are.
"""

from collections.abc import Awaitable
from typing import Annotated, NamedTuple

import msgspec
from starlette.background import BackgroundTask
from starlette.responses import Response

from store.audit.replay import replays, reports
from store.audit.replay.history import BlockKey
from store.audit.replay.original import Original
from store.audit.replay.replays import ChosenBlock, ReplayOrder, Samples
from store.calls import call_reports
from store.calls.call_reports import StoredCall
from store.console import content
from store.console.content import ShownBlock
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.context import wire
from store.context.requests.recipe import ReplayLink
from store.conversations.conversations import summary
from store.errors import Conflict, TooLarge
from store.records import ids

_MAX_LISTED = 30
_REFRESH_SECONDS = 2
# Blocks as `message.index`, between commas.
Blocks = Annotated[str, msgspec.Meta(pattern=r"\A\d{1,9}\.\d{1,6}(,\d{1,9}\.\d{1,6}){0,199}\Z")]


class ReplayForm(msgspec.Struct, kw_only=True):
    restore: Blocks | None = None  # None for all that was lost.
    samples: Samples = replays.SAMPLES

    def keys(self) -> list[BlockKey]:
        pairs = (each.split(".") for each in self.restore.split(",")) if self.restore else ()
        return [(int(message), int(index)) for message, index in pairs]

    def order(self, call: StoredCall) -> ReplayOrder:
        chosen = [ChosenBlock(call.snapshot.message_id(n), index) for n, index in self.keys()]
        return ReplayOrder(chosen or "all", self.samples)


class ReplayQuery(ReplayForm, kw_only=True):
    phrase: str = ""  # Narrows the list of what can be restored.


class _LostBlock(NamedTuple):
    message: int
    role: str
    piece: ShownBlock
    is_chosen: bool
    toggled: str  # The choice, with this block added or taken away.


@page("GET", "/calls/{call_id}/replay", has_form=True)
async def show_replay(ctx: PageContext, call_id: str, query: ReplayQuery) -> Response:
    call = await call_reports.read(ctx.store, ctx.caller, call_id)
    await ctx.log("read_view", call.snapshot, call=call_id)
    if call.recipe.replay:
        return await _show_answers(ctx, call, call.recipe.replay)
    lost, report, problem = list[_LostBlock](), None, None
    try:
        original = await Original.of(call)
        lost = _lost_blocks(original, query)
        report = await (await replays.plan(ctx.store, original, query.order(call))).report()
    except (Conflict, TooLarge) as error:
        problem = str(error).removeprefix("restore: ")
    return ctx.render(
        "replay/plan.html",
        conversation=summary(call.snapshot.row),
        call_id=call_id,
        query=query,
        lost=lost[:_MAX_LISTED],
        lost_count=len(lost),
        report=report,
        problem=problem,
        may_replay=await replays.is_allowed(ctx.store, ctx.caller),
        earlier=await reports.earlier(call),
    )


@page("POST", "/calls/{call_id}/replay")
async def make_replay(ctx: PageContext, call_id: str, form: ReplayForm) -> Response:
    order = form.order(await call_reports.read(ctx.store, ctx.caller, call_id))
    first_id, sending = await replays.start(ctx.service.upstream, ctx.caller, call_id, order)
    response = redirect(link("calls", first_id, "replay"))
    response.background = BackgroundTask(_wait, sending)
    return response


async def _wait(sending: Awaitable[object]) -> None:
    await sending


async def _show_answers(ctx: PageContext, call: StoredCall, sample: ReplayLink) -> Response:
    report = await reports.made(call.snapshot, sample)
    calls = [report.original, *report.as_was, *report.restored]
    is_running = any(each.status == "running" for each in calls)
    response = ctx.render(
        "replay/answers.html",
        conversation=summary(call.snapshot.row),
        call_id=ids.call_id(call.snapshot.id, sample.of),
        report=report,
        is_running=is_running,
        answers={
            each.id: content.shown_blocks(wire.encode({"content": each.content}), {}, "assistant")
            for each in calls
        },
    )
    if is_running:
        response.headers["refresh"] = f"{_REFRESH_SECONDS}; url={ctx.frame['address']}"
    return response


def _lost_blocks(original: Original, query: ReplayQuery) -> list[_LostBlock]:
    """What can be restored, the chosen first. A tool call is listed only by its result."""
    chosen, found, tools = query.keys(), [], dict[str, str]()
    for each in original.said:
        key = each.keys[0]
        if each.block and (key in original.lost or each.block.name):
            piece = content.shown_block(key[1], wire.decode(each.raw, dict), tools, each.role, "")
            matches = not query.phrase or piece.place_of(query.phrase) >= 0
            if key in chosen or (matches and piece.text and not each.block.name):
                others = [other for other in chosen if other != key] + [key] * (key not in chosen)
                toggled = ",".join(f"{message}.{index}" for message, index in others)
                found.append(_LostBlock(key[0], each.role, piece, key in chosen, toggled))
    return sorted(found, key=lambda each: not each.is_chosen)
