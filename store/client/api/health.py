"""Written by `python -m scripts.generate_client`. Do not edit."""

from typing import Literal, TypedDict, cast

from ..connection import Operations
from ..sync_async import operation


class Readiness(TypedDict):
    status: Literal["degraded", "ok"]


class HealthApi(Operations):
    @operation
    async def health(self) -> dict[str, str]:
        """Answers as long as the process does."""
        return cast(dict[str, str], await self._connection.json("GET", "/healthz", {}))

    @operation
    async def readiness(self) -> Readiness:
        """A 503 while nothing can be stored or the process is stopping. Without Redis, degraded."""
        return cast(Readiness, await self._connection.json("GET", "/readyz", {}))
