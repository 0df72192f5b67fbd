"""What the model has saved with the memory tool."""

from store.api.routing import READERS, RequestContext, route
from store.errors import InvalidInput
from store.memory import memory, memory_reports
from store.memory.memory import FolderKey
from store.memory.memory_reports import MemoryFile, MemoryQuery
from store.records.paging import Page


@route("GET", "/v1/memory", READERS)
async def list_memory_files(ctx: RequestContext, query: MemoryQuery) -> Page[MemoryFile]:
    """Read the memory files of a user or a conversation as they stand, by path."""
    return await memory_reports.files(ctx.store, ctx.caller, await _folder_key(ctx, query), query)


@route("GET", "/v1/memory/versions", READERS)
async def list_memory_versions(ctx: RequestContext, query: MemoryQuery) -> Page[MemoryFile]:
    """Read every version of those files, oldest first, with the conversation that wrote it."""
    return await memory_reports.versions(
        ctx.store, ctx.caller, await _folder_key(ctx, query), query
    )


async def _folder_key(ctx: RequestContext, query: MemoryQuery) -> FolderKey:
    if query.user is not None and query.conversation_id is None:
        return FolderKey(ctx.caller.tenant, user=query.user)
    if query.conversation_id is not None and query.user is None:
        return await memory.folder_key(await ctx.conversation(query.conversation_id))
    raise InvalidInput("query: give either `user` or `conversation_id`.")
