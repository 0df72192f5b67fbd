"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import date, datetime
from typing import Any, Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Json, Operations, Write, segment
from ..sync_async import iteration, operation
from .runs import MessageReport, Notice, RunReport


class ListConversationsFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    user: NotRequired[str]
    metadata: NotRequired[str]
    model: NotRequired[str]
    parent_conversation_id: NotRequired[str]
    hidden: NotRequired[bool]
    since: NotRequired[str | date | datetime]
    until: NotRequired[str | date | datetime]
    ownerless: NotRequired[bool]
    was_cleared: NotRequired[bool]
    was_compacted: NotRequired[bool]
    has_uncertain_blocks: NotRequired[bool]
    has_lost_pins: NotRequired[bool]
    feedback: NotRequired[Literal["down", "up"] | Literal["any"] | None]


class Origin(TypedDict):
    conversation_id: str
    message_id: str | None


class ConversationSummary(TypedDict):
    id: str
    user: str | None
    name: str | None
    title: str | None
    metadata: dict[str, str | int | float | bool | None]
    head: str | None
    waiting_run: str | None
    message_count: int
    call_count: int
    model: str | None
    source: str
    forked_from: Origin | None
    parent_conversation_id: str | None
    has_children: bool
    cost_usd: str
    was_cleared: bool
    was_compacted: bool
    has_uncertain_blocks: bool
    has_lost_pins: bool
    simulated: bool
    hidden: bool
    erased: bool
    created_at: str
    updated_at: str
    imported_at: str | None


class Options(TypedDict):
    auto_compact: NotRequired[bool]
    auto_cache: NotRequired[bool]
    keep_last_turns: NotRequired[int]
    note_after_summary: NotRequired[str | None]
    preserve: NotRequired[list[str]]
    on_thinking_mismatch: NotRequired[Literal["drop", "error"]]
    memory: NotRequired[Literal["conversation", "user"] | None]
    recall: NotRequired[bool]
    show_tools: NotRequired[list[str]]
    approve_tools: NotRequired[list[str]]
    pin_tools: NotRequired[list[str]]
    title_model: NotRequired[str]


class CreateConversationFields(Write):
    settings: NotRequired[Mapping[str, Any]]
    user: NotRequired[str | None]
    parent_conversation_id: NotRequired[str | None]
    title: NotRequired[str | None]
    metadata: NotRequired[Mapping[str, str | int | float | bool | None] | None]
    options: NotRequired[Options | None]
    messages: NotRequired[Sequence[Mapping[str, Any]]]


class ConversationReport(TypedDict):
    id: str
    user: str | None
    name: str | None
    title: str | None
    metadata: dict[str, str | int | float | bool | None]
    head: str | None
    waiting_run: str | None
    message_count: int
    call_count: int
    model: str | None
    source: str
    forked_from: Origin | None
    parent_conversation_id: str | None
    has_children: bool
    cost_usd: str
    was_cleared: bool
    was_compacted: bool
    has_uncertain_blocks: bool
    has_lost_pins: bool
    simulated: bool
    hidden: bool
    erased: bool
    created_at: str
    updated_at: str
    imported_at: str | None
    cost_with_children_usd: str
    settings: Any
    settings_version: int
    options: Options
    active_run: str | None
    last_run: str | None
    warnings: NotRequired[list[Notice]]


class UpdateConversationFields(Write):
    settings: NotRequired[Mapping[str, Any]]
    options: NotRequired[Options | None]
    title: NotRequired[str | None]
    metadata: NotRequired[Mapping[str, str | int | float | bool | None] | None]
    hidden: NotRequired[bool | None]
    head: NotRequired[str]


class Adjustment(TypedDict):
    type: str
    message: str
    message_ids: list[str]


class Context(TypedDict):
    request: Any
    betas: list[str]
    headers: dict[str, str]
    adjustments: list[Adjustment]
    head: str | None
    pending_tool_uses: list[Json]
    active_run: RunReport | None
    warnings: list[Notice]


class ListMessagesFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    head: NotRequired[str]
    order: NotRequired[Literal["asc", "desc"]]
    form: NotRequired[Literal["display", "full"]]


class AppendMessagesFields(Write):
    messages: NotRequired[Sequence[Mapping[str, Any]]]
    expected_head: NotRequired[str | None]
    parent_id: NotRequired[str | None]
    close_tool_calls: NotRequired[bool]


class Appended(TypedDict):
    head: str | None
    data: list[MessageReport]


class ListSettingsFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    order: NotRequired[Literal["asc", "desc"]]


class SettingChange(TypedDict):
    field: str
    kind: Literal["added", "changed", "removed"]
    diff: list[str]


class SettingsReport(TypedDict):
    version: int
    created_at: str
    actor: str | None
    settings: Any
    options: Options
    changes: list[SettingChange]


class ConversationsApi(Operations):
    @iteration
    def list_conversations(
        self, **fields: Unpack[ListConversationsFields]
    ) -> AsyncGenerator[ConversationSummary, None]:
        """List conversations, most recently changed first."""
        return self._connection.items("GET", "/v1/conversations", fields)

    @operation
    async def create_conversation(
        self, **fields: Unpack[CreateConversationFields]
    ) -> ConversationReport:
        """Create a conversation, with any history that it starts from."""
        return cast(
            ConversationReport, await self._connection.json("POST", "/v1/conversations", fields)
        )

    @operation
    async def hide_conversation(
        self, conversation_id: str, **fields: Unpack[Write]
    ) -> ConversationReport:
        """Hide a conversation from lists. Nothing is erased."""
        return cast(
            ConversationReport,
            await self._connection.json(
                "DELETE", f"/v1/conversations/{segment(conversation_id)}", fields
            ),
        )

    @operation
    async def get_conversation(self, conversation_id: str) -> ConversationReport:
        """Read a conversation's settings and details."""
        return cast(
            ConversationReport,
            await self._connection.json("GET", f"/v1/conversations/{segment(conversation_id)}", {}),
        )

    @operation
    async def update_conversation(
        self, conversation_id: str, **fields: Unpack[UpdateConversationFields]
    ) -> ConversationReport:
        """Change the settings (as a new version), the details or the branch, or hide or restore."""
        return cast(
            ConversationReport,
            await self._connection.json(
                "PATCH", f"/v1/conversations/{segment(conversation_id)}", fields
            ),
        )

    @operation
    async def get_context(self, conversation_id: str) -> Context:
        """Read all that resuming needs: the next request, pending tool calls and the active run."""
        return cast(
            Context,
            await self._connection.json(
                "GET", f"/v1/conversations/{segment(conversation_id)}/context", {}
            ),
        )

    @iteration
    def list_messages(
        self, conversation_id: str, **fields: Unpack[ListMessagesFields]
    ) -> AsyncGenerator[MessageReport, None]:
        """Read the transcript, oldest first. `head` chooses another branch."""
        return self._connection.items(
            "GET", f"/v1/conversations/{segment(conversation_id)}/messages", fields
        )

    @operation
    async def append_messages(
        self, conversation_id: str, **fields: Unpack[AppendMessagesFields]
    ) -> Appended:
        """Add messages without calling the model."""
        return cast(
            Appended,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/messages", fields
            ),
        )

    @iteration
    def list_settings(
        self, conversation_id: str, **fields: Unpack[ListSettingsFields]
    ) -> AsyncGenerator[SettingsReport, None]:
        """List each version of the settings, with who made it, when, and what it changed."""
        return self._connection.items(
            "GET", f"/v1/conversations/{segment(conversation_id)}/settings", fields
        )
