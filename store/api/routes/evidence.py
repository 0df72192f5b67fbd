"""Checkpoints, verification, bundles, and a person's own data."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import msgspec
from starlette.responses import Response, StreamingResponse

from store.api.routing import AUDITORS, RequestContext, route
from store.evidence import bundles, sealing, verification
from store.evidence.bundles import Scope
from store.evidence.sealing import CheckpointReport
from store.evidence.verification import Verification
from store.records import ids
from store.records.callers import Caller, User
from store.records.paging import Big
from store.records.store import Store
from store.records.temporary_files import encrypted_file
from store.retention import subjects

_ZIP = "application/zip"
_CHUNK = 1 << 20


class VerifyTenant(msgspec.Struct, forbid_unknown_fields=True):
    checkpoint: str | None = None  # A kept `note`.
    only_new: bool = False  # Check only what is new since that checkpoint.


class ExportQuery(Scope, kw_only=True):
    from_size: Big | None = None  # The size of a kept checkpoint, to prove growth from.


class Subject(msgspec.Struct):
    user: User


@route("GET", "/v1/checkpoint", AUDITORS)
async def get_checkpoint(ctx: RequestContext) -> CheckpointReport:
    """Read a signed checkpoint of everything up to now, to keep elsewhere."""
    return await sealing.latest(ctx.store, ctx.caller.tenant)


@route("POST", "/v1/verify", AUDITORS, repeatable=False)
async def verify_tenant(ctx: RequestContext, body: VerifyTenant) -> Verification:
    """Check the tenant's records against its ledger. Findings are still a 200."""
    return await verification.verify_tenant(
        ctx.store, ctx.caller.tenant, body.checkpoint, only_new=body.only_new
    )


@route(
    "POST", "/v1/conversations/{conversation_id}/verify", AUDITORS, repeatable=False, logged_as=None
)
async def verify_conversation(ctx: RequestContext, conversation_id: str) -> Verification:
    """Check one conversation against the ledger. Findings are still a 200."""
    conversation = ids.parse_conversation(conversation_id)
    return await verification.verify_conversation(ctx.store, ctx.caller, conversation)


@route("GET", "/v1/export", AUDITORS, other_media={_ZIP: "The bundle."})
async def export(ctx: RequestContext, query: ExportQuery) -> Response:
    """Download the records and proofs of a conversation, a user or a period, as one zip file."""
    values = msgspec.structs.asdict(query)
    from_size = values.pop("from_size")
    return await download(ctx.store, ctx.caller, Scope(**values), from_size)


@route("GET", "/v1/users/export", AUDITORS, other_media={_ZIP: "The person's data."})
async def export_user(ctx: RequestContext, query: Subject) -> Response:
    """Download one person's conversations, attachments and memory, in a zip fit to hand to them."""
    parts = await subjects.export(ctx.store, ctx.caller, query.user)
    # The name of a download outlasts erasure in a browser's history, so it holds no user id.
    headers = {
        "content-disposition": 'attachment; filename="personal-data.zip"',
        "cache-control": "no-store",
    }
    return StreamingResponse(parts, headers=headers, media_type=_ZIP)


async def download(
    store: Store, caller: Caller, scope: Scope, from_size: int | None = None
) -> Response:
    """Send a bundle. It is finished first, so that a failure is an error and never half a file."""
    with ExitStack() as stack:
        file = stack.enter_context(encrypted_file())
        await bundles.export(store, caller, scope, file, from_size)
        stack.pop_all()
    headers = {
        "content-length": str(file.tell()),
        "content-disposition": f'attachment; filename="{scope.conversation or "evidence"}.zip"',
        "cache-control": "no-store",
    }
    return StreamingResponse(_chunks(file), headers=headers, media_type=_ZIP)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(_CHUNK):
            yield chunk
