"""The figures of all a conversation's calls, read without opening any of them."""

import msgspec
import sqlalchemy as sa

from store.db.statements import Query, columns, param
from store.db.tables.conversations import SIDE_SOURCES, Call
from store.records.snapshot import Snapshot


class Step(msgspec.Struct, gc=False):
    number: int
    status: str
    started_at: int
    context_tokens: int  # 0 unless a model answered.
    cleared: int
    compacted: int
    cost: int
    compaction_cost: int
    lower_bounds: int
    model: str
    parent: int
    reply: int
    source: str
    previous: int = 0  # The last call before it that a model answered.
    cleared_more: bool = False  # More blocks were cleared in it than in that call.

    @property
    def is_answered_turn(self) -> bool:
        return bool(self.context_tokens) and self.source not in SIDE_SOURCES

    @property
    def is_cost_partial(self) -> bool:
        return bool(self.lower_bounds) or self.status == "running"


_call = columns(Call)
_STEPS = Query(
    sa.select(*(_call[name] for name in Step.__struct_fields__ if name in _call))
    .where(_call.conversation == param("conversation"))
    .order_by(_call.number)
)


async def read(snapshot: Snapshot) -> list[Step]:
    """Every call's figures, oldest first, so call n is at n - 1."""
    steps = [Step(*row) for row in await snapshot.database.fetch(_STEPS, conversation=snapshot.id)]
    previous = cleared = 0
    for step in steps:
        if step.is_answered_turn:
            step.previous, step.cleared_more = previous, step.cleared > cleared
            previous, cleared = step.number, step.cleared
    return steps
