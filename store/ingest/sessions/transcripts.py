"""Adding entries to a session's transcripts, and listing those."""

import logging
from collections.abc import Sequence

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from store.access import disclosures
from store.context import wire
from store.context.wire import Json
from store.conversations import conversations
from store.db.statements import Query, changed, columns, param, update
from store.db.tables.sessions import AgentSession
from store.errors import InvalidInput, NotFound, OnRecordError, Unavailable
from store.ingest.destination import Destination
from store.ingest.sessions import batches, keys
from store.ingest.sessions.entries import SessionEntry
from store.ingest.sessions.keys import KeyPart, SessionFinder, SessionId, SessionKey
from store.ingest.sessions.marks import EntryMarks
from store.ingest.sessions.placing import More, Placer
from store.records import clock, ids, offload, paging
from store.records.callers import WORKER, Caller, User
from store.records.change import Change
from store.records.paging import Page, Paging
from store.records.snapshot import Snapshot
from store.records.store import Store

logger = logging.getLogger("onrecord.service")

# One block can take minutes to write. After this long without an entry, no more is expected.
WAIT_SECONDS = 600
_MAX_SUMMARY_BYTES = 1 << 20

_session = columns(AgentSession)
_DUE = Query(
    sa.select(_session.tenant, _session.conversation).where(_session.due_at < param("now"))
)


class SessionQuery(Paging, kw_only=True):
    project_key: KeyPart
    session_id: SessionId | None = None
    user: User | None = None


class SessionReport(msgspec.Struct):
    conversation_id: str
    session_id: str
    subpath: str | None
    entry_count: int
    mtime: int  # When entries were last added, in milliseconds since 1970.
    summary: Json | None
    summarised: int  # How many entries the summary covers.


class NewSummary(msgspec.Struct, forbid_unknown_fields=True):
    summary: Json
    summarised: paging.Number


async def page(store: Store, caller: Caller, query: SessionQuery) -> Page[SessionReport]:
    """A project's main transcripts, or all transcripts of one session."""
    rows = keys.OF_USER.where(
        keys.IS_SHOWN,
        _session.project_hash == query.project_key,
        _session.conversation > query.position(paging.Big, 0),
        _session.session_hash == query.session_id
        if query.session_id
        else sa.func.length(_session.subpath) == 0,
    )
    statement = rows.order_by(_session.conversation).limit(query.limit + 1)
    scope = {"tenant": caller.tenant, "user": query.user or ""}
    found = await store.database.rows(AgentSession, Query(statement), **scope)
    shown = found[: query.limit]
    disclosures.listed(row.conversation for row in shown)
    next_page = paging.token(shown[-1].conversation) if len(found) > len(shown) else None
    return Page(list(map(_report, shown)), next_page)


async def append(
    store: Store, caller: Caller, key: SessionKey, lines: Sequence[str]
) -> SessionReport:
    """Add a live session's entries, all in one commit."""
    given = await _parsed([line.encode() for line in lines])
    finder = SessionFinder(store, replace(caller, repeatable=None))
    conversation = await finder.conversation(key, parent_agent(given))

    async def work(change: Change) -> SessionReport:
        session, _ = await add(Destination(store, caller), change, given, "maybe")
        return _report(session)

    return await store.change(caller, conversation, work)


async def add(
    into: Destination, change: Change, given: Sequence[SessionEntry], more: More | None
) -> tuple[AgentSession, int]:
    """Store the new entries, and place what can be placed. Also gives how many were new.

    With `more` as None they end a file, and their age says whether that is still being written.
    """
    before = await _stored(change)
    session, fresh = changed(before), await change.part(EntryMarks).mark_new(change, given)
    waiting = await unplaced(change, session) + fresh
    if fresh:
        conversations.check_writable(change)
        await batches.add(change, session, [entry.line for entry in fresh])
        session.updated_at = change.now
        if more == "maybe":
            session.due_at = clock.after(WAIT_SECONDS, change.now)
    if more is None:
        last = max((clock.stored(each.time) for each in waiting if each.time), default=0)
        more = "maybe" if abs(change.now - last) < WAIT_SECONDS * clock.SECOND else "no"
    newest = next((each for each in reversed(given) if each.uuid), None)
    fills_gap = any(each.uuid for each in fresh) and not any(each is newest for each in fresh)
    session.placed += await Placer(into, change, session).place(waiting, more, fills_gap=fills_gap)
    if session.placed == session.entries:
        session.due_at = None
    if session != before:
        change.writes.append(update(before, session))
    return session, len(fresh)


async def unplaced(snapshot: Snapshot, session: AgentSession) -> list[SessionEntry]:
    return await _parsed(await batches.read(snapshot, session.placed, session.entries))


async def _parsed(lines: Sequence[bytes]) -> list[SessionEntry]:
    parsed = (SessionEntry.of(line, f"lines.{number}") for number, line in enumerate(lines))
    return await offload.for_messages(lines, lambda: list(parsed))


def parent_agent(given: Sequence[SessionEntry]) -> str:
    """The sub-agent that started this one, if the entries name one."""
    named = (each.text("parentAgentId") for each in given if each.text("type") == "agent_metadata")
    return next(filter(None, named), "")


async def summarise(change: Change, given: NewSummary) -> SessionReport:
    """Keep the SDK's summary of a session, unless one of more entries is kept."""
    before, data = await _stored(change), wire.encode(given.summary)
    if given.summarised > before.entries:
        raise InvalidInput(f"summarised: the session has only {before.entries} entries.")
    if len(data) > _MAX_SUMMARY_BYTES:
        raise InvalidInput(f"summary: has at most {_MAX_SUMMARY_BYTES:,} bytes.")
    if given.summarised <= before.summarised:
        return _report(before)
    session = changed(before, summary=data, summarised=given.summarised)
    change.writes.append(update(before, session))
    return _report(session)


async def place_overdue(store: Store) -> None:
    """Place the entries that waited for more, where no more has come."""
    for tenant, conversation in await store.database.fetch(_DUE, now=clock.now()):
        into = Destination(store, replace(WORKER, tenant=tenant))

        async def work(change: Change, into: Destination = into) -> None:
            due_at = (await _stored(change)).due_at
            if due_at and due_at < change.now:
                await add(into, change, [], "no")

        try:
            await store.change(WORKER, conversation, work)
        except Unavailable:
            raise
        except OnRecordError as error:
            name = ids.conversation_id(conversation)
            logger.error("The last entries of %s cannot be placed: %s", name, error)


async def _stored(change: Change) -> AgentSession:
    session = await change.database.get(AgentSession, conversation=change.id)
    if session is None:
        raise NotFound(f"Conversation {change.public_id} is not an agent's session.")
    return session


def _report(row: AgentSession) -> SessionReport:
    return SessionReport(
        conversation_id=ids.conversation_id(row.conversation),
        session_id=row.session,
        subpath=row.subpath or None,
        entry_count=row.entries,
        mtime=row.updated_at // 1000,
        summary=msgspec.json.decode(row.summary) if row.summary else None,
        summarised=row.summarised,
    )
