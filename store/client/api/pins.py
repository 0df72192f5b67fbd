"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Operations, Write, segment
from ..sync_async import iteration, operation


class ListPinsFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]


class PinLoss(TypedDict):
    reason: Literal[
        "cleared", "client", "compacted", "hidden", "limit", "no_response", "refused", "unproven"
    ]
    call_id: str | None


class PinReport(TypedDict):
    id: str
    conversation_id: str
    kind: Literal["block", "text", "tool"]
    text: str | None
    message_id: str | None
    index: int | None
    tool: str | None
    tokens: int
    status: Literal["active", "lapsed", "released", "removed"]
    lost: PinLoss | None
    created_at: str
    ended_at: str | None


class CreatePinFields(Write):
    text: NotRequired[str | None]
    message_id: NotRequired[str | None]
    index: NotRequired[int | None]


class PinsApi(Operations):
    @iteration
    def list_pins(
        self, conversation_id: str, **fields: Unpack[ListPinsFields]
    ) -> AsyncGenerator[PinReport, None]:
        """List a conversation's pins, oldest first, with those that have ended or were lost."""
        return self._connection.items(
            "GET", f"/v1/conversations/{segment(conversation_id)}/pins", fields
        )

    @operation
    async def create_pin(
        self, conversation_id: str, **fields: Unpack[CreatePinFields]
    ) -> PinReport:
        """Pin a text, or a block of the transcript. What is pinned already keeps its pin."""
        return cast(
            PinReport,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/pins", fields
            ),
        )

    @operation
    async def remove_pin(self, pin_id: str, **fields: Unpack[Write]) -> PinReport:
        """Stop keeping a pin in view. It stays on the record."""
        return cast(
            PinReport, await self._connection.json("DELETE", f"/v1/pins/{segment(pin_id)}", fields)
        )
