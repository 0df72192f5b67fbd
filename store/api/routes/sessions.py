"""Sessions of the Agent SDK, which the client's AgentSessionStore keeps here."""

from typing import Annotated

import msgspec

from store.access import disclosures
from store.api.routing import READERS, WRITERS, RequestContext, route
from store.ingest.sessions import batches, transcripts
from store.ingest.sessions.batches import EntryQuery
from store.ingest.sessions.keys import SessionKey
from store.ingest.sessions.transcripts import NewSummary, SessionQuery, SessionReport
from store.records.paging import Page


class NewEntries(SessionKey, kw_only=True):
    # Each is one JSON object, as text: an entry may hold half a character, which a body may not.
    lines: Annotated[list[str], msgspec.Meta(min_length=1, max_length=1000)]


@route("POST", "/v1/agent-sessions/entries", WRITERS, logged_as=None)
async def append_session_entries(ctx: RequestContext, body: NewEntries) -> SessionReport:
    """Add entries to a session, or with `subpath` to a sub-agent. A repeated `uuid` is ignored."""
    return await transcripts.append(ctx.store, ctx.caller, body, body.lines)


@route("GET", "/v1/agent-sessions", READERS)
async def list_agent_sessions(ctx: RequestContext, query: SessionQuery) -> Page[SessionReport]:
    """List a project's sessions, or with `session_id` that session and its sub-agents."""
    return await transcripts.page(ctx.store, ctx.caller, query)


@route(
    "GET",
    "/v1/conversations/{conversation_id}/entries",
    READERS,
    logged_as=disclosures.READ_TRANSCRIPT,
)
async def list_session_entries(
    ctx: RequestContext, conversation_id: str, query: EntryQuery
) -> Page[str]:
    """Read the entries of an agent's session, oldest first, each as the line that it came in."""
    return await batches.page(await ctx.conversation(conversation_id), query)


@route("POST", "/v1/conversations/{conversation_id}/entries/summary", WRITERS, repeatable=False)
async def set_session_summary(
    ctx: RequestContext, conversation_id: str, body: NewSummary
) -> SessionReport:
    """Keep the SDK's summary of a session's first entries, so that a list need not read them."""
    return await ctx.change(conversation_id, lambda change: transcripts.summarise(change, body))
