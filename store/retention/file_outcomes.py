"""What a receipt says of files. It is read from their rows, so it is true whenever it is given."""

from collections.abc import Collection
from typing import Literal

import msgspec

from store.db import Database
from store.db.tables.conversations import Conversation
from store.db.tables.files import FileLife, FileRow, FileState
from store.db.tables.tenants import Tenant
from store.files import files
from store.files.files import UpstreamCopy
from store.retention import obstacles
from store.retention.obstacles import Kept

_REMAINS = {
    "in_use": "{} stays, here and at the model API, since another conversation refers to it.",
    "kept_by_application": "{} stays, here and at the model API, since it was uploaded to be kept.",
    "not_found": "{} was not found at the model API. If the upstream key is of another workspace"
    " than at its upload, it is still there.",
    "unknown": "{} was sent to the model API, which never gave its id. If it arrived, it could not"
    " be deleted there.",
}
PENDING = "{} has not been deleted at the model API yet."
_DIRECT = "Files that were not uploaded through OnRecord have not been deleted at the model API."


class FileOutcome(msgspec.Struct):
    """What an erasure did with a file. `upstream` is about the model API's copy."""

    file_id: str | None
    outcome: Literal["erased", "in_use", "kept_by_application", "no_owner", "kept"]
    upstream: UpstreamCopy


class FileOutcomes(msgspec.Struct):
    files: list[FileOutcome] = []
    kept: list[Kept] = []
    pending: list[str] = []
    may_remain: list[str] = []


async def find(
    database: Database, erased: Collection[Conversation], asked: Collection[int], *, dry_run: bool
) -> FileOutcomes:
    """What became of each file, or would. `asked` are the keys of those that go even if in use."""
    found, gone = FileOutcomes(), {row.id for row in erased}
    rows = {row.key_id: row for key in asked for row in await database.find(FileRow, key_id=key)}
    for tenant in {row.tenant for row in erased}:
        used = await files.of_conversations(database, tenant, gone)
        rows |= {row.key_id: row for row in used}
        if await files.count_ids(database, gone) > len(used):
            found.may_remain.append(_DIRECT)
    for row in rows.values():
        result = FileOutcome(row.file_id or None, "erased", files.report(row).upstream)
        found.files.append(result)
        if row.state != FileState.ERASED:
            (tenant_row,) = await database.find(Tenant, id=row.tenant)
            others = {each.id for each in await files.referring(database, row)} - gone
            life = row.keep if row.key_id not in asked and row.upstream == "present" else None
            if row.key_id not in asked and others:
                result.outcome = "in_use"
            elif life == FileLife.KEPT:
                result.outcome = "kept_by_application"
            elif life == FileLife.NO_OWNER:
                result.outcome = "no_owner"
                found.kept.append(Kept(None, "no_owner", [], None, row.file_id))
            elif (kept := await obstacles.for_file(database, tenant_row, row)) or not dry_run:
                result.outcome = "kept"
                found.kept.append(kept or Kept(None, "file_remains", [], None, row.file_id))
        name = f"The file {row.file_id}" if row.file_id else "A file"
        if sentence := _REMAINS.get(
            result.upstream if result.outcome == "erased" else result.outcome
        ):
            found.may_remain.append(sentence.format(name))
        elif (row.state, row.upstream) == (FileState.ERASED, "present"):
            found.pending.append(PENDING.format(name))
    return found
