"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator
from datetime import date, datetime
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Operations, Write, segment
from ..sync_async import iteration, operation
from .calls import ViewReport


class AskCallFields(TypedDict):
    phrase: str
    pass_: NotRequired[int]


PassAnswer = TypedDict(
    "PassAnswer",
    {
        "pass": int,
        "kind": str,
        "answer": Literal["cannot_tell", "not_in_readable_text", "seen", "summary_only"],
        "basis": str,
    },
)


class Place(TypedDict):
    state: str
    basis: str
    cause: str | None
    summary_id: str | None
    summary_index: int
    where: str
    message_id: str | None
    index: int
    type: str
    name: str | None
    excerpt: str
    counts: bool


class Unreadable(TypedDict):
    message_id: str | None
    index: int
    type: str
    kind: str
    state: str
    basis: str


class CallAnswer(TypedDict):
    answer: Literal["cannot_tell", "not_in_readable_text", "seen", "summary_only"]
    basis: str
    certain: bool
    explanation: str
    cause: str | None
    summary_id: str | None
    summary_index: int
    other_reader: str | None
    call_id: str
    simulated: bool
    passes: list[PassAnswer]
    places: list[Place]
    place_count: int
    unreadable: list[Unreadable]
    unreadable_count: int


class GetChangesFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    since: str


class FateReport(TypedDict):
    state: str
    basis: str
    cause: str | None
    summary_id: str | None
    summary_index: int


class Moved(TypedDict):
    change: Literal["cannot_tell", "entered", "left"]
    basis: str
    first_message_id: str
    first_index: int
    last_message_id: str
    last_index: int
    blocks: int
    before: FateReport
    after: FateReport


class Changes(TypedDict):
    since_call_id: str
    call_id: str
    model_changed: bool
    system_changed: bool
    tools_added: list[str]
    tools_removed: list[str]
    tools_redefined: list[str]
    uncertain_blocks: int
    data: list[Moved]
    next_page: str | None


class AskConversationFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    phrase: str


class PhraseRange(TypedDict):
    answer: Literal["cannot_tell", "not_in_readable_text", "seen", "summary_only"]
    basis: str
    certain: bool
    explanation: str
    cause: str | None
    summary_id: str | None
    summary_index: int
    other_reader: str | None
    first_call_id: str
    last_call_id: str
    calls: int
    left: bool


class TransitionReport(TypedDict):
    call_id: str
    state: Literal["cannot_tell", "gone", "seen", "summary_only"]
    basis: str
    cause: str | None
    summary_id: str | None
    summary_index: int
    explanation: str
    on_latest_branch: bool


class Written(TypedDict):
    message_id: str
    index: int
    type: str
    excerpt: str


class StoredPlace(TypedDict):
    where: Literal[
        "entry",
        "feedback",
        "memory",
        "message",
        "metadata",
        "pin",
        "reply",
        "request",
        "response",
        "run",
        "run_input",
        "settings",
        "system",
        "title",
        "tool",
    ]
    label: str
    name: NotRequired[str | None]
    message_id: NotRequired[str | None]
    call_id: NotRequired[str | None]
    run_id: NotRequired[str | None]
    settings_version: NotRequired[int | None]
    role: NotRequired[str | None]
    index: NotRequired[int]
    type: str
    excerpt: str
    created_at: str
    imported_at: NotRequired[str | None]


class PhraseHistory(TypedDict):
    headline: str
    transitions: list[TransitionReport]
    data: list[PhraseRange]
    places: list[Written]
    place_count: int
    elsewhere: list[StoredPlace]
    elsewhere_count: int
    not_searched: list[str]
    next_page: str | None


class GetBlockHistoryFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    index: NotRequired[int]


class FateRange(TypedDict):
    state: str
    basis: str
    cause: str | None
    summary_id: str | None
    summary_index: int
    first_call_id: str
    last_call_id: str
    calls: int
    left: bool
    other_reader: str | None
    other_reader_fate: FateReport | None
    identical_message_id: str | None


class BlockHistory(TypedDict):
    message_id: str
    index: int
    type: str
    headline: str
    transitions: list[TransitionReport]
    data: list[FateRange]
    next_page: str | None


class ScanFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    phrase: str
    user: NotRequired[str]
    since: NotRequired[str | date | datetime]
    until: NotRequired[str | date | datetime]


class Found(TypedDict):
    where: Literal[
        "entry",
        "feedback",
        "memory",
        "message",
        "metadata",
        "pin",
        "reply",
        "request",
        "response",
        "run",
        "run_input",
        "settings",
        "system",
        "title",
        "tool",
    ]
    label: str
    name: NotRequired[str | None]
    message_id: NotRequired[str | None]
    call_id: NotRequired[str | None]
    run_id: NotRequired[str | None]
    settings_version: NotRequired[int | None]
    role: NotRequired[str | None]
    index: NotRequired[int]
    type: str
    excerpt: str
    created_at: str
    imported_at: NotRequired[str | None]
    conversation_id: str
    title: str | None
    user: str | None


class ScanPage(TypedDict):
    data: list[Found]
    messages_read: int
    next_page: str | None
    not_searched: list[str]
    conversations_done: NotRequired[int]
    conversations: NotRequired[int]


class AuditApi(Operations):
    @operation
    async def ask_call(self, call_id: str, **fields: Unpack[AskCallFields]) -> CallAnswer:
        """Ask whether the model had a phrase in front of it during a call."""
        return cast(
            CallAnswer,
            await self._connection.json("GET", f"/v1/calls/{segment(call_id)}/ask", fields),
        )

    @iteration
    def iter_get_changes(
        self, call_id: str, **fields: Unpack[GetChangesFields]
    ) -> AsyncGenerator[Moved, None]:
        """The `data` of every page of `get_changes`."""
        return self._connection.items("GET", f"/v1/calls/{segment(call_id)}/changes", fields)

    @operation
    async def get_changes(self, call_id: str, **fields: Unpack[GetChangesFields]) -> Changes:
        """Read what came into view, and what left it, since another call of the conversation."""
        return cast(
            Changes,
            await self._connection.json("GET", f"/v1/calls/{segment(call_id)}/changes", fields),
        )

    @operation
    async def measure_call(self, call_id: str, **fields: Unpack[Write]) -> ViewReport:
        """Find out by token counts which tool results were cleared, then give the view."""
        return cast(
            ViewReport,
            await self._connection.json("POST", f"/v1/calls/{segment(call_id)}/measure", fields),
        )

    @iteration
    def iter_ask_conversation(
        self, conversation_id: str, **fields: Unpack[AskConversationFields]
    ) -> AsyncGenerator[PhraseRange, None]:
        """The `data` of every page of `ask_conversation`."""
        return self._connection.items(
            "GET", f"/v1/conversations/{segment(conversation_id)}/ask", fields
        )

    @operation
    async def ask_conversation(
        self, conversation_id: str, **fields: Unpack[AskConversationFields]
    ) -> PhraseHistory:
        """Ask which calls had a phrase in view, and where it left."""
        return cast(
            PhraseHistory,
            await self._connection.json(
                "GET", f"/v1/conversations/{segment(conversation_id)}/ask", fields
            ),
        )

    @iteration
    def iter_get_block_history(
        self, conversation_id: str, message_id: str, **fields: Unpack[GetBlockHistoryFields]
    ) -> AsyncGenerator[FateRange, None]:
        """The `data` of every page of `get_block_history`."""
        return self._connection.items(
            "GET",
            f"/v1/conversations/{segment(conversation_id)}/messages/{segment(message_id)}/history",
            fields,
        )

    @operation
    async def get_block_history(
        self, conversation_id: str, message_id: str, **fields: Unpack[GetBlockHistoryFields]
    ) -> BlockHistory:
        """Read which calls saw a block, when it left, why, and which summary replaced it."""
        return cast(
            BlockHistory,
            await self._connection.json(
                "GET",
                f"/v1/conversations/{segment(conversation_id)}/messages/{segment(message_id)}/history",
                fields,
            ),
        )

    @iteration
    def iter_scan(self, **fields: Unpack[ScanFields]) -> AsyncGenerator[Found, None]:
        """The `data` of every page of `scan`."""
        return self._connection.items("GET", "/v1/scan", fields)

    @operation
    async def scan(self, **fields: Unpack[ScanFields]) -> ScanPage:
        """Find a phrase in all that is stored for the tenant, a user or a period."""
        return cast(ScanPage, await self._connection.json("GET", "/v1/scan", fields))
