"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Json, Operations, Write, segment
from ..sync_async import iteration, operation


class ListAccessLogFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    kind: NotRequired[str]
    actor: NotRequired[str]
    conversation_id: NotRequired[str]
    user: NotRequired[str]
    since: NotRequired[str]
    until: NotRequired[str]


class LogEntry(TypedDict):
    seq: int
    at: str
    kind: str
    actor: str
    conversation_id: str | None
    user: str | None
    detail: Json | None
    conversations: NotRequired[int]


class EraseConversationFields(TypedDict):
    reason: str
    dry_run: NotRequired[bool]


class ErasedConversation(TypedDict):
    conversation_id: str
    messages: int
    calls: int


class NamedHold(TypedDict):
    id: str
    name: str


class Kept(TypedDict):
    conversation_id: str | None
    why: Literal["legal_hold", "minimum_retention", "started_meanwhile"]
    holds: list[NamedHold]
    until: str | None


class Fork(TypedDict):
    conversation_id: str
    forked_from: str


class Receipt(TypedDict):
    dry_run: bool
    complete: NotRequired[bool]
    nothing_on_record: NotRequired[bool]
    reason: str
    at: str
    actor: str
    ledger_seq: NotRequired[int | None]
    erased: NotRequired[list[ErasedConversation]]
    user_data: NotRequired[dict[str, int]]
    kept: NotRequired[list[Kept]]
    forks: NotRequired[list[Fork]]
    pending: NotRequired[list[str]]
    may_remain: NotRequired[list[str]]


class ListHoldsFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    released: NotRequired[bool]
    conversation_id: NotRequired[str]
    user: NotRequired[str]


class HoldReport(TypedDict):
    id: str
    name: str
    reason: str
    scope: Literal["conversation", "tenant", "user"]
    conversation_id: str | None
    user: str | None
    placed_at: str
    placed_by: str
    released_at: str | None
    released_by: str | None
    conversations: int
    messages: int
    nothing_on_record: bool


class PlaceHoldFields(Write):
    name: str
    reason: NotRequired[str]
    conversation_id: NotRequired[str | None]
    user: NotRequired[str | None]
    tenant: NotRequired[bool]


class ReleaseHoldFields(Write):
    reason: NotRequired[str]


class EraseUserFields(TypedDict):
    reason: str
    dry_run: NotRequired[bool]
    user: str


class RetentionApi(Operations):
    @iteration
    def list_access_log(
        self, **fields: Unpack[ListAccessLogFields]
    ) -> AsyncGenerator[LogEntry, None]:
        """List reads, searches, exports, refusals, holds, erasures and key changes, newest
        first."""
        return self._connection.items("GET", "/v1/access-log", fields)

    @operation
    async def erase_conversation(
        self, conversation_id: str, **fields: Unpack[EraseConversationFields]
    ) -> Receipt:
        """Erase a conversation's content for good. A 409 if it is held or must be retained."""
        return cast(
            Receipt,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/erase", fields
            ),
        )

    @operation
    async def get_receipt(self, conversation_id: str) -> Receipt:
        """Read the receipt of a conversation that was erased or has expired."""
        return cast(
            Receipt,
            await self._connection.json(
                "GET", f"/v1/conversations/{segment(conversation_id)}/receipt", {}
            ),
        )

    @iteration
    def list_holds(self, **fields: Unpack[ListHoldsFields]) -> AsyncGenerator[HoldReport, None]:
        """List the holds in force, or those released, newest first."""
        return self._connection.items("GET", "/v1/holds", fields)

    @operation
    async def place_hold(self, **fields: Unpack[PlaceHoldFields]) -> HoldReport:
        """Place a legal hold on a conversation, a user or the tenant, future data included."""
        return cast(HoldReport, await self._connection.json("POST", "/v1/holds", fields))

    @operation
    async def get_hold(self, hold_id: str) -> HoldReport:
        """Read a hold."""
        return cast(
            HoldReport, await self._connection.json("GET", f"/v1/holds/{segment(hold_id)}", {})
        )

    @operation
    async def release_hold(self, hold_id: str, **fields: Unpack[ReleaseHoldFields]) -> HoldReport:
        """Release one hold. Any other on the same data stays in force."""
        return cast(
            HoldReport,
            await self._connection.json("POST", f"/v1/holds/{segment(hold_id)}/release", fields),
        )

    @operation
    async def erase_user(self, **fields: Unpack[EraseUserFields]) -> Receipt:
        """Erase a user's conversations and other data. The receipt names whatever had to stay."""
        return cast(Receipt, await self._connection.json("POST", "/v1/users/erase", fields))
