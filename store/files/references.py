"""Which conversation refers to which file, and whether it may.

An id that no tenant has on record was uploaded directly, and passes. Nothing here reads or writes
a row unless a message holds a file id.
"""

from collections.abc import Collection, Iterable, Iterator

import sqlalchemy as sa

from store.context import file_ids
from store.context.blocks import HAS_REMOTE
from store.context.headers import WORKSPACE
from store.context.message import Body, Message
from store.context.requests.request import Request
from store.context.responses.exchange import Reply
from store.db import Database, encryption
from store.db.statements import (
    Query,
    Write,
    columns,
    guarded,
    insert,
    insert_missing,
    new,
    param,
    table,
)
from store.db.tables.files import FileRow, FileState, FileUse
from store.files import containers, files
from store.records import ids
from store.records.change import Change

_file, _use = columns(FileRow), columns(FileUse)
_COUNT_USE = guarded(
    sa.update(table(FileRow))
    .where(_file.file_hash == param("file"), _file.file_hash != files.NO_HASH)
    .where(_file.tenant == param("owner"))
    .values(uses=_file.uses + 1)
)
_NOTED = Query(sa.select(_use.file_hash).where(_use.conversation == param("conversation")))


class _Uses:
    def __init__(self) -> None:
        self.file_ids: set[str] = set()

    def writes(self, change: Change) -> Iterator[Write]:
        for each in sorted(self.file_ids):  # In one order, so that no two changes deadlock.
            yield insert_missing(new(FileUse, conversation=change.id, file_hash=each))
            yield Write(_COUNT_USE, {"file": each, "owner": change.row.tenant})


def note(change: Change, messages: Iterable[Body | Message]) -> None:
    """Note the files that messages refer to, as they join a conversation."""
    if found := _ids(messages):
        change.part(_Uses).file_ids |= found


async def check(database: Database, tenant: int, named: Collection[str]) -> None:
    """Raise NotFound for another tenant's file, or an erased one that the API still has."""
    rows = await files.of_any_tenant(database, named)
    own = {
        row.file_id
        for row in rows
        if row.tenant == tenant and (row.state, row.upstream) != (FileState.ERASED, "present")
    }
    if refused := {row.file_id for row in rows} - own:
        raise files.missing(min(refused))


async def check_messages(change: Change, messages: Iterable[Body]) -> None:
    if named := _ids(messages):
        await check(change.database, change.row.tenant, named)


async def check_request(change: Change, request: Request) -> None:
    """Check all that a call is about to send, since a history can also be imported or rewritten."""
    if container := request.settings.get("container"):
        await containers.check(change, container)
    if "unreadable_messages" in request.recipe.adjustments:
        named = file_ids.in_bytes(request.body())
    elif HAS_REMOTE in request.outline.last_opaque:
        named = file_ids.in_requested(request.raws)
    else:
        return
    if named:
        database = change.database
        await check(database, change.row.tenant, named)
        noted = {each for (each,) in await database.fetch(_NOTED, conversation=change.id)}
        fresh = {each for each in named if database.encryption.digest(each) not in noted}
        change.part(_Uses).file_ids |= fresh


async def claim_outputs(change: Change, reply: Reply, request: Request) -> None:
    """Give what the API's tools created to the conversation's tenant and user."""
    asked, answered = request.settings.get("container"), reply.values.get("container")
    if asked or answered:
        containers.claim(change, asked, answered)
    found = file_ids.in_message(reply.body.raw, reply.body.facts)
    if not (made := {each.file_id for each in found if each.role == "output"}):
        return
    change.part(_Uses).file_ids |= made
    known = {row.file_id for row in await files.of_any_tenant(change.database, made)}
    for file_id in made - known:
        row = new(
            FileRow,
            key_id=ids.random_id(),
            tenant=change.row.tenant,
            created_at=change.now,
            due_at=change.now,
            state=FileState.CREATED,
            upstream="present",
            workspace=request.recipe.all_headers().get(WORKSPACE, ""),
            file_id=file_id,
            user=change.row.user,
        )
        if change.row.erased_at is None:
            change.writes.append(encryption.new_key(row.key_id))
        else:  # The reply came too late to be kept, and so did its files.
            row.state = FileState.ERASED
        change.writes.append(insert(row))


def _ids(messages: Iterable[Body | Message]) -> set[str]:
    return {found.file_id for m in messages for found in file_ids.in_message(m.raw, m.facts)}
