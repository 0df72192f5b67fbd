"""Written by `python -m scripts.generate_client`. Do not edit."""

from typing import TypedDict, Unpack, cast

from ..connection import Operations, segment
from ..sync_async import operation
from .conversations import ConversationReport


class AssignUserFields(TypedDict):
    user: str


class OwnersApi(Operations):
    @operation
    async def assign_user(
        self, conversation_id: str, **fields: Unpack[AssignUserFields]
    ) -> ConversationReport:
        """Give a conversation that has no user, and its children, their user. It cannot be
        undone."""
        return cast(
            ConversationReport,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/user", fields
            ),
        )
