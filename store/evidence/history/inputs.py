"""The input that was waiting on a conversation's runs when its row was read."""

from collections.abc import Collection

import sqlalchemy as sa

from store.context.blocks import read_facts
from store.db import Database
from store.db.statements import Query, among, columns, param, table
from store.db.tables.conversations import Conversation, RunInput, Span
from store.evidence.findings import Verification
from store.records import committed, ids, offload, packs

_input, _span = columns(RunInput), columns(Span)
_JOINED_SINCE = (
    _span.conversation == param("conversation"),
    _span.last > param("messages"),
    _span.origin == "caller",
    among(_span.run, "runs"),
)
_WAITING = Query(
    sa.union(
        sa.select(_input.run).where(
            _input.conversation == param("conversation"), among(_input.run, "runs")
        ),
        sa.select(_span.run).where(*_JOINED_SINCE),
    )
)
_SPANS = Query(sa.select(table(Span)).where(*_JOINED_SINCE).order_by(_span.last))


class StoredInputs:
    """Reads runs' waiting input, or the messages that it became if the run started meanwhile."""

    def __init__(self, database: Database, row: Conversation, result: Verification) -> None:
        self._database = database
        self._id = row.id
        self._scope = {"conversation": row.id, "messages": row.messages}
        self._result = result
        self._waiting: set[int] = set()

    async def load(self, runs: Collection[int]) -> None:
        found = await self._database.fetch(_WAITING, **self._scope, runs=list(runs)) if runs else ()
        self._waiting = {run for (run,) in found}

    async def record(self, run: int) -> bytes | None:
        if run not in self._waiting:
            return None
        if row := await self._database.get(RunInput, conversation=self._id, run=run):
            bodies = await packs.waiting_input(self._database, row)
            differ = (read_facts(body.raw) != body.facts for body in bodies)
            if await offload.for_bodies(bodies, lambda: any(differ)):
                message = "The facts stored with its input are not those of its bytes."
                self._result.fail("facts", ids.run_id(self._id, run), message)
        else:
            spans = await self._database.rows(Span, _SPANS, **self._scope, runs=[run])
            numbers = [number for span in spans for number in committed.bodies_of(span)]
            found = await packs.read(self._database, self._id, numbers)
            bodies = [found[number] for number in numbers]
        return committed.run_input(run, [body.raw for body in bodies])
