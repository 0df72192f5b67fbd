"""A session store for the Claude Agent SDK, so that an agent can resume on any host."""

import importlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from .api import SessionReport
from .clients import AsyncClient
from .connection import Json
from .errors import Erased, Forbidden

_ENTRIES_AT_A_TIME = 1000
_BYTES_AT_A_TIME = 16 << 20


class AgentSessionStore:
    """Give it to `ClaudeAgentOptions(session_store=...)`. It sees only the sessions of `user`."""

    def __init__(self, client: AsyncClient, user: str | None = None) -> None:
        if not isinstance(client, AsyncClient):
            raise TypeError("AgentSessionStore needs an AsyncClient.")
        self._client = client
        self._owner: Json = {} if user is None else {"user": user}

    async def append(self, key: Mapping[str, Any], entries: Sequence[Mapping[str, Any]]) -> None:
        """Add entries in order. One whose `uuid` the transcript has already is ignored."""
        batches: list[list[str]] = []
        size = 0
        for line in map(_line, entries):
            size += len(line)
            if not batches or len(batches[-1]) == _ENTRIES_AT_A_TIME or size > _BYTES_AT_A_TIME:
                batches.append([])
                size = len(line)
            batches[-1].append(line)
        for lines in batches:
            await self._client.append_session_entries(**key, **self._owner, lines=lines)

    async def load(self, key: Mapping[str, Any]) -> list[Any] | None:
        """The transcript's entries, or None if it was never written, or is deleted or erased."""
        for each in await self._transcripts(key):
            if each["subpath"] == key.get("subpath"):
                with suppress(Erased):
                    return await self._entries(each) or None
        return None

    async def list_sessions(self, project_key: str) -> list[Any]:
        return [_listed(each) for each in await self._sessions(project_key)]

    async def list_session_summaries(self, project_key: str) -> list[Any]:
        """Each session with the SDK's summary. Only entries that are new to a summary are read."""
        found = []
        for each in await self._sessions(project_key):
            with suppress(Erased):
                found.append(_listed(each) | {"data": await self._summary(project_key, each)})
        return found

    async def list_subkeys(self, key: Mapping[str, Any]) -> list[str]:
        found = await self._transcripts(key)
        return [each["subpath"] for each in found if each["subpath"] and each["entry_count"]]

    async def delete(self, key: Mapping[str, Any]) -> None:
        """Hide a session with its sub-agents, or one sub-agent. Only erasure destroys a record."""
        found = await self._transcripts(key)
        # The main transcript goes last, so that an interrupted delete still shows the session.
        for each in sorted(found, key=lambda each: each["subpath"] is None):
            if key.get("subpath") in (None, each["subpath"]):
                with suppress(Erased):
                    await self._client.hide_conversation(each["conversation_id"])

    async def _summary(self, project_key: str, session: SessionReport) -> Json:
        data: Json = session["summary"] or {}
        if (done := session["summarised"]) == session["entry_count"]:
            return data
        fold = importlib.import_module("claude_agent_sdk").fold_session_summary
        key = {"project_key": project_key, "session_id": session["session_id"]}
        entries = await self._entries(session, done)
        folded = fold(_listed(session) | {"data": data}, key, entries)["data"]
        # A request cannot carry half a character, which a shortened prompt may end in.
        data = dict(json.loads(json.dumps(folded, ensure_ascii=False).encode(errors="replace")))
        with suppress(Forbidden):  # An auditor's key can list, but cannot save the work.
            await self._client.set_session_summary(
                session["conversation_id"], summary=data, summarised=done + len(entries)
            )
        return data

    async def _entries(self, session: SessionReport, skip: int = 0) -> list[Any]:
        lines = self._client.list_session_entries(
            session["conversation_id"], skip=skip, limit=_ENTRIES_AT_A_TIME
        )
        return [json.loads(line) async for line in lines]

    async def _sessions(self, project_key: str) -> list[SessionReport]:
        found = self._client.list_agent_sessions(project_key=project_key, **self._owner)
        return [each async for each in found if each["entry_count"]]

    async def _transcripts(self, key: Mapping[str, Any]) -> list[SessionReport]:
        found = self._client.list_agent_sessions(
            project_key=key["project_key"], session_id=key["session_id"], **self._owner
        )
        return [each async for each in found]


def _listed(session: SessionReport) -> Json:
    return {"session_id": session["session_id"], "mtime": session["mtime"]}


def _line(entry: Mapping[str, Any]) -> str:
    """An entry as JSON, with an escape for any half of a character that it holds."""
    text = json.dumps(entry, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode()
