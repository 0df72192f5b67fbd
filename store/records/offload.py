"""Running CPU work in a thread when its input is large, so that streams go on."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sized
from typing import TypeVar

from store.context.message import Body

T = TypeVar("T")

_LARGE_BYTES = 2 << 20  # Some ten milliseconds of parsing, hashing or compressing.
BYTES_PER_BLOCK = 1000
_BYTES_PER_MESSAGE = 2000  # What handling a message costs, however short it is.


async def for_messages(messages: Collection[Sized], work: Callable[[], T]) -> T:
    """Run `work`, in a thread if the messages are large. It must change nothing shared."""
    return await for_size(sum(map(len, messages)) + _BYTES_PER_MESSAGE * len(messages), work)


async def for_bodies(bodies: Iterable[Body], work: Callable[[], T]) -> T:
    """Like `for_messages`, for work on each block."""
    sizes = (len(body.raw) + BYTES_PER_BLOCK * len(body.facts.blocks) for body in bodies)
    return await for_size(sum(sizes), work)


async def for_size(size: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if size > _LARGE_BYTES else work()
