"""Written by `python -m scripts.generate_client`. Do not edit."""

from typing import IO, Literal, NotRequired, TypedDict, cast

from ..connection import Operations, segment
from ..sync_async import operation


class FileReport(TypedDict):
    file_id: str | None
    content: Literal["being_copied", "erased", "not_on_record", "on_record"]
    upstream: Literal["deleted", "never_sent", "not_found", "present", "unknown"]
    created_at: NotRequired[str | None]
    user: NotRequired[str | None]
    filename: NotRequired[str | None]
    mime_type: NotRequired[str | None]
    size_bytes: NotRequired[int | None]
    sha256: NotRequired[str | None]


class FilesApi(Operations):
    @operation
    async def get_file_record(self, file_id: str) -> FileReport:
        """Read what is on record of a file, even one that has been deleted or erased."""
        return cast(
            FileReport,
            await self._connection.json("GET", f"/v1/files/{segment(file_id)}/record", {}),
        )

    @operation
    async def read_file_record(self, file_id: str, into: IO[bytes]) -> None:
        """Download the bytes that are on record."""
        await self._connection.download(
            "GET", f"/v1/files/{segment(file_id)}/record/content", {}, into=into
        )
