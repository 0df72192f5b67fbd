"""Watching pins in calls that OnRecord does not build, and flagging any call that lost one."""

from msgspec.structs import replace

from store.context import ranges
from store.context.history.window import Window
from store.context.pins import presence
from store.context.requests.request import Request
from store.context.view import View
from store.conversations import transcript
from store.pins import branch, stored
from store.records.change import Change


async def watch(change: Change, window: Window, request: Request) -> tuple[Window, Request]:
    """Note where a client's request has the pins of its branch. Its bytes stay as they are."""
    tools = await branch.pinned_tools(change, await change.settings())
    is_turn = request.raws and not request.recipe.is_side_request
    if not (is_turn and (tools or change.row.pin_versions)):
        return window, request
    window, pins = await branch.collect(change, window, tools)
    unflagged = [pin for pin in pins if not pin.loss or pin.loss.reason == "no_response"]
    return window, replace(request, pins=presence.sightings(request, unflagged))


async def flag_unanswered(change: Change, call: int, parent: int) -> None:
    """Flag the pins that a gateway call was sent after, when its process has been lost."""
    tools = await branch.pinned_tools(change, await change.settings())
    path = await transcript.path(change, parent)
    for pin in await stored.active(change):
        is_due = pin.kind == "text" or any(ranges.contains(path, at) for at, _ in pin.places)
        if is_due and not pin.loss and branch.status(pin, tools) == "active":
            stored.save(change, stored.with_loss(change, pin, "no_response", call))


async def flag(change: Change, call: int, request: Request, seen: View, run: int) -> list[int]:
    """Flag the pins that this call is the first to have lost, and give their numbers."""
    reasons = {each.pin: why for each, why in presence.missing(seen, request.pins).items()}
    flagged = []
    for pin in await stored.active(change) if reasons else ():
        reason = reasons.get(pin.number)
        # A run's request is known to have held the pin, and the run tries again.
        if reason is None or (reason == "no_response" and (run or pin.loss)):
            continue
        # A call without an answer must not hide the first that answered without the pin.
        if not pin.loss or pin.loss.reason == "no_response":
            stored.save(change, stored.with_loss(change, pin, reason, call))
            flagged.append(pin.number)
    return flagged
