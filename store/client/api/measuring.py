"""Written by `python -m tests.client.generate`. Do not edit."""

from typing import Unpack, cast

from ..connection import Operations, Write, segment
from ..flavours import operation
from .calls import ViewReport


class MeasuringApi(Operations):
    @operation
    async def measure_call(self, call_id: str, **fields: Unpack[Write]) -> ViewReport:
        """Find out by token counts which tool results were cleared, then give the view."""
        return cast(
            ViewReport,
            await self._connection.json("POST", f"/v1/calls/{segment(call_id)}/measure", fields),
        )
