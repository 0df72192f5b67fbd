"""How a step says how far it has got: to the database, and to whoever is watching."""

import logging
import time
from typing import NamedTuple

from store.db.statements import Write
from store.records.store import Store

logger = logging.getLogger("onrecord.upgrade")

QUIET_SECONDS = 5


class Batch(NamedTuple):
    """Writes that are made only if no other process has moved on from the place given."""

    place: str
    writes: list[Write]
    new_keys: tuple[int, ...] = ()  # The ids of the data keys that `writes` make.


class _LastReport:
    def __init__(self, _: object) -> None:
        self.step, self.at = "", 0.0


def start(store: Store, step: str) -> None:
    """Log the step that this process is working on, unless it already has."""
    last = store.shared(_LastReport)
    if step != last.step:
        last.step, last.at = step, time.monotonic()
        logger.info("Upgrading the stored data: %s.", step)


def report(store: Store, position: str) -> None:
    """Log where the present step is, every few seconds."""
    last = store.shared(_LastReport)
    if time.monotonic() >= last.at + QUIET_SECONDS:
        last.at = time.monotonic()
        logger.info("Upgrading the stored data: %s, at %s.", last.step, position)
