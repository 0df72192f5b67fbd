"""Work that grows with a request. On a large one it is done in a thread, so that streams go on."""

import asyncio
from collections.abc import Callable, Collection, Sequence, Sized
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

_LARGE_BYTES = 2 << 20  # Some ten milliseconds of parsing, hashing or compressing.
_THREADS = 2
_BYTES_PER_MESSAGE = 2000  # What handling a message costs, however short it is.


async def do(messages: Collection[Sized], work: Callable[[], T]) -> T:
    """`work` must change nothing that another task can see."""
    size = sum(map(len, messages)) + _BYTES_PER_MESSAGE * len(messages)
    return await asyncio.to_thread(work) if size > _LARGE_BYTES else work()


async def each(work: Callable[[Item], T], items: Sequence[Item], size: int) -> list[T]:
    """The results in no set order. Threads share them out, so `work` should release the GIL."""
    if size <= _LARGE_BYTES:
        return list(map(work, items))
    shares = (map(work, items[start::_THREADS]) for start in range(_THREADS))
    done = await asyncio.gather(*(asyncio.to_thread(list, share) for share in shares))
    return [result for results in done for result in results]
