"""Taking pins along to a fork, and to the branch that a repair writes."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from store.context import ranges, text
from store.context.message import Body, Message
from store.context.pins import copies
from store.context.pins.pin import CHANGED, Pin
from store.context.requests.draft import REMOVED
from store.conversations import transcript
from store.pins import branch, stored
from store.records.change import Change
from store.records.snapshot import Snapshot


async def to_fork(change: Change, origin: Snapshot, head: int) -> None:
    """Give a new fork the pins in force on the path that it has copied."""
    pins = await stored.active(origin)
    path = await transcript.path(origin, head) if pins else ()
    for pin in pins:
        places = tuple(place for place in pin.places if ranges.contains(path, place[0]))
        if places or pin.kind == "text":
            number = stored.next_number(change)
            stored.save(change, replace(pin, number=number, places=places, loss=None))


async def to_repair(
    change: Change, old: Sequence[Message], new: Mapping[int, Sequence[tuple[int, Body]]]
) -> None:
    """Have pins hold on a repair's branch. `new` has what takes each old message's place."""
    pins = await stored.active(change)
    if not pins:
        return
    removed = {
        message.number
        for message in old
        if sum(body.raw.count(REMOVED.encode()) for _, body in new[message.number])
        > message.raw.count(REMOVED.encode())
    }
    refused = {
        digest
        for digest, places in copies.find([message.raw for message in old])
        if old[places[-1]].number in removed
    }
    # The pin of a message that is gone altogether holds from the start of the new branch.
    start = min((number for each in new.values() for number, _ in each), default=change.row.head)
    for before in pins:
        pin = replace(before, is_refused=before.is_refused or before.digest in refused)
        for number, index in before.places:
            if number in new:
                has_removal = number in removed and index != CHANGED
                pin = await _moved(change, pin, new[number], start, has_removal)
        if pin.is_refused and not pin.is_explicit:
            stored.end(change, stored.with_loss(change, pin, "refused", 0), "lapsed")
        elif pin != before:
            stored.save(change, pin)


async def _moved(
    change: Change, pin: Pin, new: Sequence[tuple[int, Body]], start: int, has_removal: bool
) -> Pin:
    block = await branch.content(change, pin)
    for number, body in new:
        if block in (blocks := text.blocks_of(body.raw)):
            return replace(pin, places=(*pin.places, (number, blocks.index(block))))
    is_refused = pin.is_refused or has_removal
    place = (new[0][0] if new else start, CHANGED)
    return replace(pin, places=(*pin.places, place), content=block, is_refused=is_refused)
