"""What a step gives back when its writes must be committed together with its progress."""

from typing import NamedTuple

from store.db.statements import Write


class Batch(NamedTuple):
    """Writes that are made only if no other process has moved on from the place given."""

    place: str
    writes: list[Write]
    new_keys: tuple[int, ...] = ()  # The ids of the data keys that `writes` make.
