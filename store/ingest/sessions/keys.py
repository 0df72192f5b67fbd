"""Which conversation holds a session's transcript, or a sub-agent's.

It has the name that the gateway gives it, so a session that is both stored and relayed is one
conversation. A hidden one counts as deleted.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Annotated, Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from store.context.settings import Settings
from store.conversations import conversations, family
from store.db import Stale, retry_stale
from store.db.statements import Query, columns, insert, new, param, table
from store.db.tables.conversations import Conversation
from store.db.tables.sessions import AgentSession
from store.errors import Conflict, InvalidInput
from store.ingest.lookup import ConversationFinder
from store.records.callers import ONE_LINE, Caller, User
from store.records.change import Change
from store.records.store import Store

KeyPart = Annotated[str, msgspec.Meta(pattern=ONE_LINE, min_length=1, max_length=1000)]
SessionId = Annotated[str, msgspec.Meta(pattern=ONE_LINE, min_length=1, max_length=200)]

_MAX_NAME = 240  # Leaves room for a number.
_session, _conversation = columns(AgentSession), columns(Conversation)

IS_SHOWN = _conversation.hidden_at.is_(None)
OF_USER = sa.select(table(AgentSession)).where(
    _session.tenant == param("tenant"),
    _conversation.id == _session.conversation,
    _conversation.user_hash == param("user"),
)
_by_session = OF_USER.where(_session.session_hash == param("session"))
_SHOWN = Query(_by_session.where(IS_SHOWN).order_by(_conversation.created_at.desc()))
_HIDDEN = Query(_by_session.where(~IS_SHOWN).order_by(_conversation.created_at.desc()))


class SessionKey(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    project_key: KeyPart
    session_id: SessionId
    subpath: KeyPart | None = None
    user: User | None = None


@dataclass
class SessionFinder:
    store: Store
    caller: Caller
    started: list[Change] = field(default_factory=list)  # The changes that began transcripts.

    async def in_any_project(self, key: SessionKey, *, hidden: bool = False) -> list[AgentSession]:
        """The transcripts with the key's user and session id, the newest first."""
        scope = {"tenant": self.caller.tenant, "user": key.user or "", "session": key.session_id}
        return await self.store.database.rows(AgentSession, _HIDDEN if hidden else _SHOWN, **scope)

    async def conversation(self, key: SessionKey, parent_agent: str = "") -> int:
        """The transcript's conversation, which is made if need be, after its parent."""
        return await retry_stale(
            lambda: self._conversation(key, parent_agent), "Many sessions are being started"
        )

    async def _conversation(self, key: SessionKey, parent_agent: str) -> int:
        store, caller, subpath = self.store, self.caller, key.subpath or ""
        found = reversed(await self.in_any_project(key))
        own = {row.subpath: row.conversation for row in found if row.project == key.project_key}
        if subpath in own and not (subpath and parent_agent):
            return own[subpath]
        if not subpath:
            return await self._start(key, key.session_id, None)
        agent = _agent(subpath)
        main = own.get("") or await self.conversation(replace(key, subpath=None))
        parent = (await store.read(caller, main)).row
        name = f"{parent.name}/{agent}"
        if parent_agent not in ("", agent):
            above = replace(key, subpath=subpath.removesuffix(agent) + parent_agent)
            known = (number for path, number in own.items() if _agent(path) == parent_agent)
            parent = (
                await store.read(caller, next(known, 0) or await self.conversation(above))
            ).row
        if subpath not in own:
            return await self._start(key, name, parent)
        await store.change(caller, own[subpath], lambda change: _adopt(change, parent))
        return own[subpath]

    async def _start(self, key: SessionKey, name: str, parent: Conversation | None) -> int:
        """Give the transcript the conversation of that name, or a new one if that is another's."""
        store, caller, user = self.store, self.caller, key.user or ""
        parts: dict[str, Any] = {"project": key.project_key, "session": key.session_id}
        parts["subpath"] = key.subpath or ""

        async def work(change: Change) -> Change | None:
            if not change.before.revision:
                change.row.source, change.row.user, change.row.name = "import", user, numbered
                await conversations.add_settings(change, Settings(b"{}"), None)
            elif await store.database.get(AgentSession, conversation=change.id):
                return None
            if parent:
                await _adopt(change, parent)
            owner = {"conversation": change.id, "tenant": caller.tenant}
            change.writes.append(insert(new(AgentSession, updated_at=change.now, **owner, **parts)))
            return change

        for number in count(1):
            numbered = name[:_MAX_NAME] + (f" ({number})" if number > 1 else "")
            taken = await ConversationFinder(store, caller.tenant, user).named(numbered)
            if taken is None:
                change = await store.create(caller, work)
                break
            other = await store.database.get(AgentSession, conversation=taken)
            is_free = not other or all(getattr(other, part) == parts[part] for part in parts)
            if is_free and (await store.read(caller, taken)).row.hidden_at is None:
                change = await store.change(caller, taken, work)
                break
        if change is None:
            raise Stale  # Another request has just started it.
        self.started.append(change)
        return change.id


def _agent(subpath: str) -> str:
    return subpath.rpartition("/")[2].removeprefix("agent-")


async def _adopt(change: Change, parent: Conversation) -> None:
    # A parent that the gateway or an earlier entry named stands: entries are never refused for it.
    with suppress(Conflict, InvalidInput):
        await family.set_parent(change, parent)
