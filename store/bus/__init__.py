"""Wake-ups and live events, in one process or across many.

The database is the truth; the bus only makes it prompt. Anything on it may be lost, so whoever
waits also polls, and nothing on it raises or holds up a publisher.
"""

from store.bus.base import Bus, Signal
from store.bus.local import LocalBus

__all__ = ["Bus", "LocalBus", "Signal", "connect"]


def connect(redis_url: str | None, namespace: str) -> Bus:
    if redis_url is None:
        return LocalBus()
    from store.bus.redis import RedisBus  # Loading it slows every command.

    return RedisBus(redis_url, namespace)
