"""Reading pins, and writing their versions with a change."""

from collections.abc import Iterator

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from store.context import wire
from store.context.pins.pin import Loss, Pin, Status
from store.context.requests.pinning import LossReason
from store.db.statements import (
    Query,
    Write,
    changed,
    columns,
    insert,
    new,
    param,
    table,
    update,
)
from store.db.tables.pins import PinVersion
from store.records import ids
from store.records.change import Change
from store.records.snapshot import Snapshot

_NO_MESSAGE = 2**31 - 1
_pin = columns(PinVersion)
_CURRENT = sa.select(table(PinVersion)).where(
    _pin.conversation == param("id"), _pin.is_current == 1
)
_ACTIVE = Query(_CURRENT.where((_pin.is_active == 1) | (_pin.message >= param("since"))))
_PAGE = Query(
    _CURRENT.where(_pin.number >= param("start")).order_by(_pin.number).limit(param("count"))
)
_later = table(PinVersion).alias("later").c
IS_MISLABELLED = (_pin.is_current == sa.literal_column("1")) == sa.exists().where(
    _later.conversation == _pin.conversation,
    _later.number == _pin.number,
    _later.version > _pin.version,
)
decode = msgspec.json.Decoder(Pin).decode


class PinWrites:
    """The pins that a change has read, and the versions that it adds."""

    def __init__(self) -> None:
        self.stored: dict[int, PinVersion] = {}
        self.added: list[tuple[int, Pin, bytes]] = []

    def writes(self, change: Change) -> Iterator[Write]:
        newest = {pin.number: version for version, pin, _ in self.added}
        for number in newest.keys() & self.stored.keys():
            yield update(self.stored[number], changed(self.stored[number], is_current=0))
        for version, pin, data in self.added:
            number, is_active, message = _columns(pin)
            yield insert(
                new(
                    PinVersion,
                    conversation=change.id,
                    version=version,
                    number=number,
                    is_current=int(version == newest[pin.number]),
                    is_active=is_active,
                    message=message,
                    data=data,
                )
            )


async def active(snapshot: Snapshot, ended_since: int = _NO_MESSAGE) -> list[Pin]:
    """The pins in force, oldest first, with any ended ones of messages from `ended_since` on."""
    if not snapshot.row.pin_versions:
        return []
    pins = await _read(snapshot, _ACTIVE, since=ended_since)
    if isinstance(snapshot, Change):
        pins |= {pin.number: pin for _, pin, _ in snapshot.part(PinWrites).added}
    return [
        pin
        for _, pin in sorted(pins.items())
        if pin.status == "active" or (pin.places and pin.places[-1][0] >= ended_since)
    ]


async def page(snapshot: Snapshot, start: int, count: int) -> list[Pin]:
    """Up to `count` stored pins, ended ones too, from the number `start` on."""
    if not snapshot.row.pin_versions:
        return []
    return list((await _read(snapshot, _PAGE, start=start, count=count)).values())


async def committed(snapshot: Snapshot, version: int) -> bytes | None:
    """A version as the ledger committed to it. None if its row is gone, or contradicts it."""
    row = await snapshot.database.get(PinVersion, conversation=snapshot.id, version=version)
    if row is None or _columns(decode(row.data)) != (row.number, row.is_active, row.message):
        return None
    return row.data


def next_number(snapshot: Snapshot) -> int:
    return snapshot.row.pin_versions + 1


def save(change: Change, pin: Pin) -> Pin:
    """Add a version of a pin that this change has read, or of one with the `next_number`."""
    change.row.pin_versions += 1
    data = wire.encode(pin)
    change.part(PinWrites).added.append((change.row.pin_versions, pin, data))
    change.record("pin", change.row.pin_versions, data)
    return pin


def end(change: Change, pin: Pin, status: Status) -> Pin:
    return save(change, replace(pin, status=status, ended_at=change.now))


def with_loss(change: Change, pin: Pin, reason: LossReason, call: int) -> Pin:
    """Raise `pin.lost`, and give the pin as it is to be saved."""
    change.row.lost_pins += pin.loss is None
    figures = {"call_id": ids.call_id(change.id, call)} if call else {}
    change.announce("pin.lost", pin.number, **figures)
    return replace(pin, loss=Loss(reason, call))


def _columns(pin: Pin) -> tuple[int, int, int]:
    return pin.number, int(pin.status == "active"), pin.places[-1][0] if pin.places else 0


async def _read(snapshot: Snapshot, query: Query, **params: int) -> dict[int, Pin]:
    rows = await snapshot.database.rows(PinVersion, query, id=snapshot.id, **params)
    if isinstance(snapshot, Change):
        snapshot.part(PinWrites).stored |= {row.number: row for row in rows}
    return {row.number: decode(row.data) for row in rows}
