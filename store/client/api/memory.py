"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator
from typing import NotRequired, TypedDict, Unpack

from ..connection import Operations
from ..sync_async import iteration


class ListMemoryFilesFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    user: NotRequired[str]
    conversation_id: NotRequired[str]
    path: NotRequired[str]


class MemoryFile(TypedDict):
    path: str
    version: int
    command: str
    text: str | None
    conversation_id: str
    created_at: str


class ListMemoryVersionsFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    user: NotRequired[str]
    conversation_id: NotRequired[str]
    path: NotRequired[str]


class MemoryApi(Operations):
    @iteration
    def list_memory_files(
        self, **fields: Unpack[ListMemoryFilesFields]
    ) -> AsyncGenerator[MemoryFile, None]:
        """Read the memory files of a user or a conversation as they stand, by path."""
        return self._connection.items("GET", "/v1/memory", fields)

    @iteration
    def list_memory_versions(
        self, **fields: Unpack[ListMemoryVersionsFields]
    ) -> AsyncGenerator[MemoryFile, None]:
        """Read every version of those files, oldest first, with the conversation that wrote it."""
        return self._connection.items("GET", "/v1/memory/versions", fields)
