"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator, Mapping
from typing import NotRequired, TypedDict, Unpack, cast

from ..connection import Operations, Write, segment
from ..sync_async import iteration, operation
from .conversations import ConversationReport


class ListBranchesFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    head: NotRequired[str]


class Child(TypedDict):
    id: str
    leaf_id: str


class Branching(TypedDict):
    parent_id: str | None
    children: list[Child]
    current: str | None


class ForkConversationFields(Write):
    message_id: NotRequired[str | None]
    title: NotRequired[str | None]
    metadata: NotRequired[Mapping[str, str | int | float | bool | None] | None]


class SearchMessagesFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    q: str
    user: NotRequired[str]
    metadata: NotRequired[str]
    conversation_id: NotRequired[str]
    distinct: NotRequired[bool]
    titles: NotRequired[bool]


class Hit(TypedDict):
    conversation_id: str
    title: str | None
    user: str | None
    message_id: str | None
    role: str | None
    snippet: str
    created_at: str


class ChatApi(Operations):
    @iteration
    def list_branches(
        self, conversation_id: str, **fields: Unpack[ListBranchesFields]
    ) -> AsyncGenerator[Branching, None]:
        """List each message that has several children, with the newest leaf under each child."""
        return self._connection.items(
            "GET", f"/v1/conversations/{segment(conversation_id)}/branches", fields
        )

    @operation
    async def fork_conversation(
        self, conversation_id: str, **fields: Unpack[ForkConversationFields]
    ) -> ConversationReport:
        """Copy the transcript up to a message into a new conversation."""
        return cast(
            ConversationReport,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/fork", fields
            ),
        )

    @iteration
    def search_messages(self, **fields: Unpack[SearchMessagesFields]) -> AsyncGenerator[Hit, None]:
        """Find messages in which the user or the assistant said all the words of `q`."""
        return self._connection.items("GET", "/v1/search", fields)
