"""Written by `python -m scripts.generate_client`. Do not edit."""

from datetime import date, datetime
from typing import IO, Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Operations, segment
from ..sync_async import operation


class CheckpointReport(TypedDict):
    origin: str
    size: int
    root: str
    note: str
    key: str
    signed_at: str


class Finding(TypedDict):
    code: Literal[
        "altered",
        "chain",
        "checkpoint",
        "facts",
        "file",
        "missing",
        "request",
        "signature",
        "totals",
        "tree",
        "unaccounted",
        "unfinished",
        "unreadable",
    ]
    subject: str
    message: str


class CheckedTree(TypedDict):
    origin: str
    size: int
    root: str


class Verification(TypedDict):
    ok: NotRequired[bool]
    findings: NotRequired[list[Finding]]
    finding_count: NotRequired[int]
    not_checked: NotRequired[list[str]]
    events: NotRequired[int]
    conversations: NotRequired[int]
    events_not_reread: NotRequired[int]
    conversations_not_reread: NotRequired[int]
    masked_records: NotRequired[int]
    checkpoints: NotRequired[list[CheckedTree]]
    complete_up_to: NotRequired[int | None]


class ExportFields(TypedDict):
    conversation: NotRequired[str]
    user: NotRequired[str]
    since: NotRequired[str | date | datetime]
    until: NotRequired[str | date | datetime]
    from_size: NotRequired[int]


class ExportUserFields(TypedDict):
    user: str


class VerifyTenantFields(TypedDict):
    checkpoint: NotRequired[str | None]
    only_new: NotRequired[bool]


class EvidenceApi(Operations):
    @operation
    async def get_checkpoint(self) -> CheckpointReport:
        """Read a signed checkpoint of everything up to now, to keep elsewhere."""
        return cast(CheckpointReport, await self._connection.json("GET", "/v1/checkpoint", {}))

    @operation
    async def verify_conversation(self, conversation_id: str) -> Verification:
        """Check one conversation against the ledger. Findings are still a 200."""
        return cast(
            Verification,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/verify", {}
            ),
        )

    @operation
    async def export(self, into: IO[bytes], **fields: Unpack[ExportFields]) -> None:
        """Download the records and proofs of a conversation, a user or a period, as one zip
        file."""
        await self._connection.download("GET", "/v1/export", fields, into=into)

    @operation
    async def export_user(self, into: IO[bytes], **fields: Unpack[ExportUserFields]) -> None:
        """Download one person's conversations, attachments and memory, in a zip fit to hand to
        them."""
        await self._connection.download("GET", "/v1/users/export", fields, into=into)

    @operation
    async def verify_tenant(self, **fields: Unpack[VerifyTenantFields]) -> Verification:
        """Check the tenant's records against its ledger. Findings are still a 200."""
        return cast(Verification, await self._connection.json("POST", "/v1/verify", fields))
