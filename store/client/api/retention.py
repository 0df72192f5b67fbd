"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator
from datetime import date, datetime
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Json, Operations, Write, segment
from ..sync_async import iteration, operation
from .access import Retention


class ListAccessLogFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    kind: NotRequired[str]
    actor: NotRequired[str]
    conversation_id: NotRequired[str]
    user: NotRequired[str]
    since: NotRequired[str | date | datetime]
    until: NotRequired[str | date | datetime]


class LogEntry(TypedDict):
    seq: int
    at: str
    kind: str
    actor: str
    conversation_id: str | None
    user: str | None
    detail: Json | None
    conversations: NotRequired[int]
    actor_name: NotRequired[str | None]


class EraseConversationFields(TypedDict):
    reason: str
    dry_run: NotRequired[bool]
    preview: NotRequired[str | None]


class ErasedConversation(TypedDict):
    conversation_id: str
    messages: int
    calls: int


class FileOutcome(TypedDict):
    file_id: str | None
    outcome: Literal["erased", "in_use", "kept", "kept_by_application", "no_owner"]
    upstream: Literal["deleted", "never_sent", "not_found", "present", "unknown"]


class NamedHold(TypedDict):
    id: str
    name: str


class Kept(TypedDict):
    conversation_id: str | None
    why: Literal[
        "changed_meanwhile",
        "child_remains",
        "file_remains",
        "legal_hold",
        "minimum_retention",
        "no_owner",
        "started_meanwhile",
    ]
    holds: list[NamedHold]
    until: str | None
    file_id: NotRequired[str | None]


class Fork(TypedDict):
    conversation_id: str
    forked_from: str


class Receipt(TypedDict):
    id: NotRequired[str | None]
    dry_run: bool
    preview: NotRequired[str | None]
    complete: NotRequired[bool]
    nothing_on_record: NotRequired[bool]
    reason: str
    at: str
    actor: str
    ledger_seq: NotRequired[int | None]
    erased: NotRequired[list[ErasedConversation]]
    user_data: NotRequired[dict[str, int]]
    files: NotRequired[list[FileOutcome]]
    kept: NotRequired[list[Kept]]
    forks: NotRequired[list[Fork]]
    pending: NotRequired[list[str]]
    may_remain: NotRequired[list[str]]


class EraseFileFields(TypedDict):
    reason: str
    dry_run: NotRequired[bool]
    preview: NotRequired[str | None]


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


class IdleConversation(TypedDict):
    conversation_id: str
    updated_at: str
    messages: int


class DueToExpire(TypedDict):
    by: str
    conversations: NotRequired[int]
    messages: NotRequired[int]
    held: NotRequired[int]
    unused_files: NotRequired[int]
    oldest: NotRequired[list[IdleConversation]]


class RetentionReport(TypedDict):
    dry_run: bool
    periods: Retention
    in_force: Retention
    waits_until: str | None
    due: DueToExpire
    changes: list[str]


class SetRetentionFields(TypedDict):
    minimum_days: NotRequired[int | None]
    expire_after_days: NotRequired[int | None]
    dry_run: NotRequired[bool]


class EraseUserFields(TypedDict):
    reason: str
    dry_run: NotRequired[bool]
    preview: NotRequired[str | None]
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

    @operation
    async def erase_file(self, file_id: str, **fields: Unpack[EraseFileFields]) -> Receipt:
        """Erase a file, here and at the model API. A 409 if it is held or must be retained."""
        return cast(
            Receipt,
            await self._connection.json("POST", f"/v1/files/{segment(file_id)}/erase", fields),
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
    async def read_receipt(self, receipt_id: str) -> Receipt:
        """Read the receipt of a user's or a conversation's erasure again."""
        return cast(
            Receipt, await self._connection.json("GET", f"/v1/receipts/{segment(receipt_id)}", {})
        )

    @operation
    async def get_retention(self) -> RetentionReport:
        """Read the retention periods, what is in force, and what is due to expire."""
        return cast(RetentionReport, await self._connection.json("GET", "/v1/retention", {}))

    @operation
    async def set_retention(self, **fields: Unpack[SetRetentionFields]) -> RetentionReport:
        """Set the retention retention_periods. A new or shorter one erases nothing for a day."""
        return cast(RetentionReport, await self._connection.json("POST", "/v1/retention", fields))

    @operation
    async def take_back_retention(self) -> RetentionReport:
        """Take back a new or shorter period that is still waiting. A 409 if none is."""
        return cast(
            RetentionReport, await self._connection.json("POST", "/v1/retention/take-back", {})
        )

    @operation
    async def erase_user(self, **fields: Unpack[EraseUserFields]) -> Receipt:
        """Erase a user's conversations and other data. The receipt names whatever had to stay."""
        return cast(Receipt, await self._connection.json("POST", "/v1/users/erase", fields))
