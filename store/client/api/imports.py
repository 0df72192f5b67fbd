"""Written by `python -m scripts.generate_client`. Do not edit."""

from typing import NotRequired, TypedDict, Unpack, cast

from ..connection import Operations
from ..sync_async import operation


class ImportFileFields(TypedDict):
    user: NotRequired[str]
    conversation: NotRequired[str]
    dry_run: NotRequired[bool]


class BadLine(TypedDict):
    file: str | None
    line: int
    message: str


class ImportReport(TypedDict):
    conversations: NotRequired[int]
    messages: NotRequired[int]
    calls: NotRequired[int]
    already_imported: NotRequired[int]
    left_out: NotRequired[dict[str, int]]
    ignored_fields: NotRequired[dict[str, int]]
    bad_lines: NotRequired[list[BadLine]]
    conversation_ids: NotRequired[list[str]]
    dry_run: NotRequired[bool]


class ImportsApi(Operations):
    @operation
    async def import_file(self, data: bytes, **fields: Unpack[ImportFileFields]) -> ImportReport:
        """Import the body: a file of histories or logged calls, which may be compressed or an
        archive."""
        return cast(
            ImportReport,
            await self._connection.json(
                "POST",
                "/v1/imports",
                fields,
                in_query=["user", "conversation", "dry_run"],
                body=data,
            ),
        )
