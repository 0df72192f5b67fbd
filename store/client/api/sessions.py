"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, NotRequired, TypedDict, Unpack, cast

from ..connection import Json, Operations, Write, segment
from ..sync_async import iteration, operation


class ListAgentSessionsFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    project_key: str
    session_id: NotRequired[str]
    user: NotRequired[str]


class SessionReport(TypedDict):
    conversation_id: str
    session_id: str
    subpath: str | None
    entry_count: int
    mtime: int
    summary: Json | None
    summarised: int


class AppendSessionEntriesFields(Write):
    project_key: str
    session_id: str
    subpath: NotRequired[str | None]
    user: NotRequired[str | None]
    lines: Sequence[str]


class ListSessionEntriesFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    skip: NotRequired[int]


class SetSessionSummaryFields(TypedDict):
    summary: Mapping[str, Any]
    summarised: int


class SessionsApi(Operations):
    @iteration
    def list_agent_sessions(
        self, **fields: Unpack[ListAgentSessionsFields]
    ) -> AsyncGenerator[SessionReport, None]:
        """List a project's sessions, or with `session_id` that session and its sub-agents."""
        return self._connection.items("GET", "/v1/agent-sessions", fields)

    @operation
    async def append_session_entries(
        self, **fields: Unpack[AppendSessionEntriesFields]
    ) -> SessionReport:
        """Add entries to a session, or with `subpath` to a sub-agent. A repeated `uuid` is
        ignored."""
        return cast(
            SessionReport, await self._connection.json("POST", "/v1/agent-sessions/entries", fields)
        )

    @iteration
    def list_session_entries(
        self, conversation_id: str, **fields: Unpack[ListSessionEntriesFields]
    ) -> AsyncGenerator[str, None]:
        """Read the entries of an agent's session, oldest first, each as the line that it came
        in."""
        return self._connection.items(
            "GET", f"/v1/conversations/{segment(conversation_id)}/entries", fields
        )

    @operation
    async def set_session_summary(
        self, conversation_id: str, **fields: Unpack[SetSessionSummaryFields]
    ) -> SessionReport:
        """Keep the SDK's summary of a session's first entries, so that a list need not read
        them."""
        return cast(
            SessionReport,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/entries/summary", fields
            ),
        )
