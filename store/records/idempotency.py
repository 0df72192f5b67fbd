"""A request with an Idempotency-Key takes effect once. Its record commits with its effect."""

import hashlib
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from store.db import Database
from store.db.encryption import is_damaged
from store.db.statements import Write, columns, guarded, insert, new, param, table
from store.db.tables.tenants import Idempotency
from store.errors import Conflict, Erased, InvalidInput
from store.records import clock
from store.records.callers import Caller, IdempotentRequest

KEPT_SECONDS = 24 * 3600
_MAX_KEY = 255
_DIGEST_BYTES = 16
_EXPIRED = guarded(
    sa.delete(table(Idempotency)).where(columns(Idempotency).created_at < param("before"))
)


class EarlierResult(NamedTuple):
    result: Any


def repeatable(key: str, user: str | None, route: str, body: bytes) -> IdempotentRequest:
    if not 0 < len(key) <= _MAX_KEY:
        raise InvalidInput(f"Idempotency-Key: must have 1 to {_MAX_KEY} characters.")
    request = hashlib.sha256(f"{route}\n".encode())
    request.update(body)
    name = hashlib.sha256(msgspec.json.encode([user, key]))
    return IdempotentRequest(name.digest()[:_DIGEST_BYTES], request.digest()[:_DIGEST_BYTES])


def remember(
    caller: Caller, conversation: int, result: object, *, key_id: int, user: str = ""
) -> list[Write]:
    """The write that records the request, with its result encrypted under the data key given."""
    if caller.repeatable is None:
        return []
    row = new(
        Idempotency,
        tenant=caller.tenant,
        key=_in_tenant(caller, caller.repeatable.key),
        request=_in_tenant(caller, caller.repeatable.request),
        created_at=clock.now(),
        conversation=conversation,
        key_id=key_id,
        user=user,
        result=msgspec.json.encode(result),
    )
    return [insert(row)]


async def earlier_result(database: Database, caller: Caller) -> EarlierResult | None:
    """The result of this very request, if it has been carried out before."""
    if caller.repeatable is None:
        return None
    row = await database.get(
        Idempotency, tenant=caller.tenant, key=_in_tenant(caller, caller.repeatable.key)
    )
    if row is None:
        return None
    if row.request != database.encryption.digest(_in_tenant(caller, caller.repeatable.request)):
        message = "This Idempotency-Key was used for a different request. Use a new key for each."
        raise Conflict(message, code="idempotency_key_reused")
    if is_damaged(row.result):
        raise Erased("This request was carried out before, and its result has been erased.")
    return EarlierResult(msgspec.json.decode(row.result))


def _in_tenant(caller: Caller, digest: bytes) -> str:
    """What is hashed for a digest, so that the same request in two tenants does not look alike."""
    return f"{caller.tenant} {digest.hex()}"


async def expire(database: Database) -> None:
    await database.commit([Write(_EXPIRED, {"before": clock.after(-KEPT_SECONDS, clock.now())})])
