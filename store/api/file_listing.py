"""The Files API's list, answered from the record, since the model API's shows every tenant's."""

from typing import Annotated

import msgspec

from store.api.routing import RequestContext, read_fields
from store.context.wire import Json
from store.db.tables.files import FileRow, FileState
from store.errors import InvalidInput
from store.files import files
from store.upstream import files as upstream_files

_MAX_IDS = 100
_CURSOR = "page_"


class _FileQuery(msgspec.Struct):
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 20
    page: str = ""
    after_id: str = ""  # How SDKs from the Files API's beta ask for the next page.
    before_id: str = ""  # And for the one before.
    scope_id: str = ""
    beta: str = ""


class FileList(msgspec.Struct):
    data: list[Json]
    next_page: str | None
    has_more: bool
    first_id: str | None
    last_id: str | None


async def page(ctx: RequestContext, workspace: str) -> FileList:
    database, tenant = ctx.store.database, ctx.caller.tenant
    pairs = ctx.request.query_params.multi_items()
    ids = {value for name, value in pairs if name in ("ids", "ids[]")}
    others = [(name, value) for name, value in pairs if name not in ("ids", "ids[]")]
    query, has_more = read_fields(others, _FileQuery), False
    rows: list[FileRow]
    if query.scope_id:  # Scopes are those of sessions, which OnRecord does not pass on.
        rows = []
    elif ids:
        if len(ids) > _MAX_IDS or {"page", "limit"} & dict(others).keys():
            raise InvalidInput(f"ids: at most {_MAX_IDS}, and not with `page` or `limit`.")
        found = (await files.find(database, tenant, ids)).values()
        rows = sorted(filter(files.is_usable, found), key=lambda row: -row.created_at)
    else:
        start = None
        if named := query.before_id or query.page.removeprefix(_CURSOR) or query.after_id:
            start = (await files.find(database, tenant, [named])).get(named)
            if start is None:
                raise InvalidInput("page: give the `next_page` of an earlier answer.")
        newer = bool(query.before_id)
        rows = await files.present(database, tenant, workspace, start, query.limit + 1, newer=newer)
        has_more, rows = len(rows) > query.limit, rows[: query.limit]
        if newer:
            rows.reverse()
    data = [each for row in rows if (each := await _metadata(ctx, row))]
    ends = (rows[0].file_id, rows[-1].file_id) if rows else (None, None)
    next_page = _CURSOR + rows[-1].file_id if has_more and not query.before_id else None
    return FileList(data, next_page, has_more, *ends)


async def _metadata(ctx: RequestContext, row: FileRow) -> Json | None:
    if row.state == FileState.STORED:
        return files.detail(row).metadata
    return await upstream_files.describe(ctx.service.upstream, row)
