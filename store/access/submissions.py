"""Carrying out a console form once, however often and to whichever process it is sent.

The first copy claims a row, and leaves its answer there for the others. The answer is encrypted
under a key made from the browser's cookie, which is not stored, so erasure need not find it.
"""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import sqlalchemy as sa

from store.access.sessions import SESSION_SECONDS
from store.db import Stale
from store.db.statements import (
    Write,
    changed,
    columns,
    delete,
    guarded,
    insert_missing,
    new,
    param,
    table,
    update,
)
from store.db.tables.access import FormSubmission
from store.errors import Conflict, OnRecordError, Unavailable
from store.keyring import Keyring
from store.records import clock
from store.records.store import Store

WAIT_SECONDS = 30.0  # For the first copy's answer. A proxy would not wait much longer.

_POLL_SECONDS = 0.05
_CONTEXT = "form answer"
_UNFINISHED = (
    "This form was sent before, and that is still being carried out or was interrupted. It was not"
    " done again. Reload to go on waiting, or open its page to see whether it took effect."
)
_INTERRUPTED = (
    "This form was sent before, and that failed midway. It was not done again. Open its page to see"
    " whether it took effect, and fill it in again if not."
)
_EXPIRED = guarded(
    sa.delete(table(FormSubmission)).where(columns(FormSubmission).expires_at < param("now"))
)


async def once(store: Store, keys: Keyring, act: Callable[[], Awaitable[str]]) -> str:
    """Give what `act` answered for the submission that `keys` stand for, calling it at most once.

    If it refuses the form, it has done nothing, so the form may be sent again.
    """
    database, now = store.database, clock.now()
    digest = hashlib.sha256(keys.encryption).digest()
    row = new(FormSubmission, digest=digest, expires_at=clock.after(SESSION_SECONDS, now))
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        earlier = await database.get(FormSubmission, digest=digest)
        if earlier is None:
            with suppress(Stale):
                await database.commit([Write(_EXPIRED, {"now": now})], insert_missing(row))
                break
        elif earlier.answer is not None:
            if answer := earlier.answer and keys.decrypt(earlier.answer, _CONTEXT):
                return answer
            raise Conflict(_INTERRUPTED, code="sent_before")
        elif time.monotonic() >= deadline:
            raise Conflict(_UNFINISHED, code="sent_before")
        await asyncio.sleep(_POLL_SECONDS)
    ending = update(row, changed(row, answer=b""))
    try:
        answered = await act()
        ending = update(row, changed(row, answer=keys.encrypt(answered, _CONTEXT)))
        return answered
    except OnRecordError as error:
        if error.status < 500:
            ending = delete(FormSubmission, digest=digest)
        raise
    finally:
        with suppress(Unavailable):  # The claim alone still stops a second copy.
            await database.commit([ending])
