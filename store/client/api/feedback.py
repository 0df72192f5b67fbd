"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator
from datetime import date, datetime
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Operations, Write, segment
from ..sync_async import iteration, operation
from .calls import Feedback
from .conversations import ConversationReport


class GiveFeedbackFields(Write):
    message_id: str
    rating: Literal["down", "up"] | None
    comment: NotRequired[str | None]


class DisplayFeedback(TypedDict):
    rating: Literal["down", "up"] | None
    comment: str | None


class ListFeedbackFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    rating: NotRequired[Literal["down", "up"]]
    user: NotRequired[str]
    conversation_id: NotRequired[str]
    since: NotRequired[str | date | datetime]
    until: NotRequired[str | date | datetime]


class FeedbackApi(Operations):
    @operation
    async def give_feedback(
        self, conversation_id: str, **fields: Unpack[GiveFeedbackFields]
    ) -> DisplayFeedback:
        """Rate a reply."""
        return cast(
            DisplayFeedback,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/feedback", fields
            ),
        )

    @operation
    async def write_title(
        self, conversation_id: str, **fields: Unpack[Write]
    ) -> ConversationReport:
        """Have a small model write the title. The call is recorded and billed like any other."""
        return cast(
            ConversationReport,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/title", fields
            ),
        )

    @iteration
    def list_feedback(self, **fields: Unpack[ListFeedbackFields]) -> AsyncGenerator[Feedback, None]:
        """List the feedback on replies, newest first, each with the call that wrote the reply."""
        return self._connection.items("GET", "/v1/feedback", fields)
