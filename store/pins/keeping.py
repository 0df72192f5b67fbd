"""Keeping a branch's pins in view in a run's next request.

A pin stays where it is while nothing can remove it. Otherwise a copy goes at the end of the
transcript, once. Nothing that was sent before changes, so the cache and bound thinking hold.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from store.context import ranges, view
from store.context.history.summaries import BYTES_PER_TOKEN
from store.context.history.window import Window
from store.context.message import Body
from store.context.pins import copies, presence
from store.context.pins.pin import MAX_TOKENS, Pin
from store.context.pins.presence import BlockIndex
from store.context.requests import api_errors
from store.context.requests.pinning import NO_PROTECTION, Protection, Sighting
from store.context.requests.request import Request
from store.context.responses.exchange import Exchange
from store.context.settings import Settings
from store.context.view.edits import read_edits
from store.conversations import appending
from store.errors import Conflict
from store.pins import branch, stored
from store.records import ids
from store.records.change import Change
from store.records.snapshot import Snapshot


class Keeping(msgspec.Struct, frozen=True):
    """What the next request needs in order to keep its pins."""

    window: Window
    pins: Sequence[Pin] = ()
    protection: Protection = NO_PROTECTION
    copies: Sequence[Body] = ()  # To be put after the window.
    error: Conflict | None = None  # Why an explicit pin cannot be kept.


async def plan(
    snapshot: Snapshot,
    window: Window,
    settings: Settings,
    *,
    compacts: bool = True,
    may_compact: bool = True,
    resumed: Protection | None = None,
) -> Keeping:
    """Work out what keeps the pins. `resumed` is that of a paused request that must be repeated.

    `compacts` says whether the conversation is ever summarised, and `may_compact` whether this
    call may be. In a change, new pins and lapses are stored.
    """
    tools = await branch.pinned_tools(snapshot, settings)
    if not (tools or snapshot.row.pin_versions):
        return Keeping(window)
    window, pins = await branch.collect(snapshot, window, tools)
    pins = _within_limit(snapshot, pins)
    edits = read_edits(settings.values)
    is_unclear = edits.unknown or (edits.tools and not edits.tools.understood)
    for pin in pins:
        if pin.is_refused:
            why = "the API refuses its content"
            return Keeping(window, error=_not_kept(snapshot, pin.number, why))
        if pin.is_explicit and is_unclear:
            why = "`context_management` has an edit whose effect OnRecord does not know"
            return Keeping(window, error=_not_kept(snapshot, pin.number, why))
    index = BlockIndex.of_window(window)
    spared = tools if compacts else tools - _overflowing(index, pins, tools)
    copied = {copies.tool_name(pin) for pin in pins if pin.tool and pin.digest in index.copies}
    excluded = tuple(sorted(spared | copied))
    risky = presence.at_risk(index.outline, edits.tools, excluded)
    bodies = await _copies(snapshot, window, _unsafe(index, pins, risky))
    is_open = not (window.turn.is_settled or bodies)
    protection = Protection(excluded, bool(pins), bool(pins) and (is_open or not may_compact))
    if resumed and not bodies:
        if resumed.pauses >= protection.pauses and set(resumed.excluded) >= set(excluded):
            return Keeping(window, pins, resumed)
        bodies = [copies.GO_ON]  # The paused request would not keep them, so it is not repeated.
    return Keeping(window, pins, protection, bodies)


async def ahead_of(snapshot: Snapshot, window: Window, said: Sequence[Body]) -> Sequence[Body]:
    """The copies to put before a user's new message, so that it stays the last that is read."""
    opens_turn = said and said[0].facts.role == "user" and window.turn.is_settled
    if not (snapshot.row.pin_versions and opens_turn) or appending.answered_by(said):
        return ()
    return (await plan(snapshot, window, await snapshot.settings())).copies


async def carry(change: Change, keeping: Keeping, run: int) -> Window:
    """Add the copies to the transcript, and give the window that ends in them."""
    window = await appending.append(change, keeping.window, keeping.copies, "pin", run=run)
    change.move_head(window)
    return window


def explain(request: Request, window: Window, pins: Sequence[Pin]) -> Request:
    """The window's request, with its copies among the adjustments, and where it has each pin."""
    if not pins:
        return request
    index, recipe = BlockIndex.of_window(window), request.recipe
    held = {place for pin in pins for each in index.copies.get(pin.digest, ()) for place in each}
    if held:
        numbers = ranges.extend((), (window.sent[place].number for place in sorted(held)))
        recipe = replace(recipe, adjustments=recipe.adjustments | {"pin_copied": numbers})
    found = (Sighting(pin.number, pin.is_explicit, tuple(index.positions(pin))) for pin in pins)
    return replace(request, recipe=recipe, pins=tuple(found))


def broken_by(snapshot: Snapshot, request: Request, exchange: Exchange) -> Conflict | None:
    """The error for a reply that was, or may have been, written without an explicit pin."""
    if exchange.outcome != "complete" or not exchange.reply:
        return None
    betas, response = request.recipe.betas, exchange.reply.values
    seen = view.derive(request.outline, request.settings, betas, response, "complete")
    for sighting, reason in presence.missing(seen, request.pins).items():
        if sighting.is_explicit and reason != "no_response":
            why = f"the API edited the context in a way that it was not asked to ({reason})"
            return _not_kept(snapshot, sighting.pin, why)
    return None


async def withdraw_refused(change: Change, request: Request, error: str) -> Conflict | bool:
    """Take back new copies, if the API's refusal names one. An automatic pin then lapses.

    Gives the error for an explicit pin, or else whether there is another request to try.
    """
    if not (copied := ranges.expand(request.recipe.adjustments.get("pin_copied", ()))):
        return False
    named = {each.message.number for each in api_errors.suspects(error, request.sent)}
    said = (each for each in reversed(request.sent) if each.facts.role != "system")
    latest = list(takewhile(lambda each: each.number in copied, said))
    if not (named and named <= set(copied)):
        return False
    refused = {
        sighting.pin
        for sighting in request.pins
        for at in sighting.positions
        if request.sent[bisect_right(request.outline.starts, at) - 1].number in named
    }
    pins = [pin for pin in await stored.active(change) if pin.number in refused]
    why = f"the API refused its copy ({error})"
    if is_last := named <= {each.number for each in latest}:
        change.move_head(await change.window_at(latest[-1].parent))
    else:  # Other messages follow it, so only a branch can do without it.
        why += f". GET /v1/conversations/{change.public_id}/repair may offer a repair"
    for pin in pins:
        if pin.is_explicit:
            return _not_kept(change, pin.number, why)
        stored.end(change, stored.with_loss(change, pin, "refused", 0), "lapsed")
    return is_last and bool(pins)


def _not_kept(snapshot: Snapshot, number: int, why: str) -> Conflict:
    name = ids.pin_id(snapshot.id, number)
    return Conflict(
        f"The pin {name} cannot be kept in view: {why}. To go on without it, remove it"
        f" (DELETE /v1/pins/{name}), then start a run without messages.",
        code="pin_not_kept",
    )


def _within_limit(snapshot: Snapshot, pins: list[Pin]) -> list[Pin]:
    """The pins that fit. The oldest automatic ones lapse, as does one that could never fit."""
    room = MAX_TOKENS - sum(pin.tokens for pin in pins if pin.is_explicit)
    lapsed, taken = set(), 0
    for pin in reversed([pin for pin in pins if not pin.is_explicit]):
        taken += pin.tokens if pin.tokens <= room else 0
        if max(taken, pin.tokens) > room:
            lapsed.add(pin.number)
    if isinstance(snapshot, Change):
        for pin in pins:
            if pin.number in lapsed:
                stored.end(snapshot, stored.with_loss(snapshot, pin, "limit", 0), "lapsed")
    return [pin for pin in pins if pin.number not in lapsed]


def _overflowing(index: BlockIndex, pins: list[Pin], tools: frozenset[str]) -> set[str]:
    """The tools to stop excluding, once their results without a pin take more than pins may."""
    held = {at for pin in pins for at in index.positions(pin)}
    unpinned = [
        result
        for result in index.outline.results
        if result.name in tools
        and result.position > index.outline.summary
        and result.position not in held
    ]
    is_past_limit = sum(each.size for each in unpinned) > MAX_TOKENS * BYTES_PER_TOKEN
    return {each.name for each in unpinned} if is_past_limit else set()


def _unsafe(index: BlockIndex, pins: list[Pin], risky: set[int]) -> list[Pin]:
    """The pins that are nowhere sure to stay in view. Those with the same content count once."""
    found = {
        pin.digest: pin
        for pin in pins
        if not any(at >= index.outline.summary and at not in risky for at in index.positions(pin))
    }
    return list(found.values())


async def _copies(snapshot: Snapshot, window: Window, pins: list[Pin]) -> list[Body]:
    if window.turn.pending or not pins:  # Nothing may come between a call and its result.
        return []
    # Only words from the user's side end a turn that waits for a server tool.
    bodies = [] if window.turn.is_settled else [copies.GO_ON]
    for pin in sorted(pins, key=lambda pin: not pin.tool):
        place = f"{window.branch_state.summary}_{len(window.sent) + len(bodies)}"
        bodies += copies.of(pin, await branch.content(snapshot, pin), place)
    if any(pin.tool for pin in pins):
        bodies += _expiring(window)
    return bodies


def _expiring(window: Window) -> list[Body]:
    """The system messages for this turn alone, which a copied result would end unread."""
    found: list[Body] = []
    for message in reversed(window.sent):
        if message.facts.role != "system":
            break
        if message.facts.expires:
            found.insert(0, Body(message.raw, message.facts))
    return found
