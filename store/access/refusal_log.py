"""Which refusals go into the access log, and how many of them one caller can cause.

A refusal is logged on the chain of the caller's own tenant, whoever's id it asked for. Past an
allowance, only a caller's 32nd, 64th, 128th... refusal of the minute is logged, with that count.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from store.access import access_log
from store.context.wire import Json
from store.errors import Erased, Forbidden, LimitReached, NotFound, OnRecordError, Unavailable
from store.records import ids
from store.records.callers import Caller
from store.records.store import Store

ALLOWANCE = 32

logger = logging.getLogger("onrecord.api")


async def record(
    store: Store, caller: Caller, error: OnRecordError, request: str, named: Iterable[str]
) -> None:
    """Log a refusal of `request`, which `named` these ids. A malformed request is no refusal."""
    is_refusal = isinstance(error, Forbidden | NotFound | Erased | LimitReached)
    if not is_refusal and error.code not in ("legal_hold", "minimum_retention"):
        return
    counts = _counts(int(time.monotonic() // 60))
    who = hash((caller.tenant, caller.actor, caller.user))  # So that no user id lingers here.
    count = counts[who] = counts[who] + 1
    if count > ALLOWANCE and count.bit_count() > 1:
        return
    detail: Json = {"request": request, "status": error.status, "code": error.code or error.kind}
    if count >= ALLOWANCE:
        detail["count"] = count
    conversation = 0
    if found := ids.find_all(named):
        conversation, detail["id"] = found[-1]
    try:
        await access_log.record(store, caller, "refusal", detail, conversation=conversation)
    except Unavailable as failure:
        logger.warning("A refusal could not be logged: %s", failure)


@lru_cache(maxsize=1)
def _counts(minute: int) -> Counter[int]:
    return Counter()
