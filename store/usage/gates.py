"""Admission counters, which enforce a limit across processes without a lock.

A gate counts all that it has ever let in. A change reads that count at the same moment as it finds
how much room there is, and so knows how high the count may go whatever has ended since. Its write
raises the count by its own size, or makes the change Stale if the room has been taken. While there
is room, nobody is Stale, and nothing has to be given back when work ends or a process dies.
"""

from typing import Literal

import sqlalchemy as sa

from store.db.statements import Write, columns, guarded, insert, new, param, table
from store.db.tables.usage import Gate
from store.records.change import Change

Kind = Literal["budget", "tokens", "concurrency"]

_gate = columns(Gate)
_OPEN = (_gate.tenant == param("of"), _gate.user == param("whom"), _gate.shut == 0)
# Each gate has a shut twin. Past the ceiling the row is given the twin's key, which is taken.
_PASS = guarded(
    sa.update(table(Gate))
    .where(*_OPEN, _gate.kind == param("counting"))
    .values(
        admitted=_gate.admitted + param("size"),
        shut=sa.case((_gate.admitted < param("ceiling"), 0), else_=1),
    )
)


def count(kind: Kind) -> sa.ScalarSelect[int]:
    """How much a gate has ever let in; NULL before its first use."""
    return sa.select(_gate.admitted).where(*_OPEN, _gate.kind == kind).scalar_subquery()


def named(change: Change, user: str) -> dict[str, int | str]:
    """The parameters of `count`, for the change's tenant or for one of its users."""
    return {"of": change.row.tenant, "whom": user}


def enter(
    change: Change, user: str, kind: Kind, admitted: int | None, room: int, size: int = 1
) -> None:
    """Let the change pass only if less than `room` has passed since the count was `admitted`."""
    gate = named(change, user) | {"counting": kind}
    row = {"tenant": change.row.tenant, "user": user, "kind": kind}
    # A batch writes a row once, and a change that both submits a run and starts it asks twice.
    if any(key.items() <= each.params.items() for each in change.writes for key in (gate, row)):
        return
    if admitted is None:
        change.writes += [insert(new(Gate, **row, shut=shut, admitted=size)) for shut in (0, 1)]
    else:
        change.writes.append(Write(_PASS, gate | {"ceiling": admitted + room, "size": size}))
