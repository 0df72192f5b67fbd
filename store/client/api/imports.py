"""Written by `python -m scripts.generate_client`. Do not edit."""

from typing import NotRequired, TypedDict, Unpack, cast

from ..connection import Operations
from ..sync_async import operation


class ImportFileFields(TypedDict):
    user: NotRequired[str]
    conversation: NotRequired[str]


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
    bad_lines: NotRequired[list[BadLine]]
    conversation_ids: NotRequired[list[str]]


class ImportsApi(Operations):
    @operation
    async def import_file(self, data: bytes, **fields: Unpack[ImportFileFields]) -> ImportReport:
        """Import the body: messages, request bodies or logged calls, as JSON or JSON Lines."""
        return cast(
            ImportReport,
            await self._connection.json(
                "POST", "/v1/imports", fields, in_query=["user", "conversation"], body=data
            ),
        )
