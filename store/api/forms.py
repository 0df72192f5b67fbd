"""Where a request meets the display form: what a user token sends, and who is answered in it."""

from collections.abc import Sequence

import msgspec

from store.api import displayed
from store.api.displayed import DisplayConversation, DisplayRun
from store.api.routing import RequestContext
from store.api.shapes import Form
from store.context import display
from store.context.message import Body
from store.context.settings import Notice
from store.conversations import appending, conversations
from store.conversations.conversations import ConversationReport
from store.errors import TooLarge
from store.runs.run_reports import RunReport

MAX_USER_MESSAGES = 100


def is_display(ctx: RequestContext, form: Form) -> bool:
    return ctx.is_user or form == "display"


async def read_messages(ctx: RequestContext, messages: Sequence[msgspec.Raw]) -> list[Body]:
    if not ctx.is_user:
        return await appending.read_bodies(messages)
    if len(messages) > MAX_USER_MESSAGES:
        raise TooLarge(f"messages: a user token sends at most {MAX_USER_MESSAGES} at once.")
    checked = [display.from_user(raw, f"messages.{index}") for index, raw in enumerate(messages)]
    return await appending.read_bodies(checked)


async def conversation(
    ctx: RequestContext, conversation_id: str, notices: Sequence[Notice] = ()
) -> ConversationReport | DisplayConversation:
    report = await conversations.report(await ctx.conversation(conversation_id), notices)
    return displayed.conversation(report) if ctx.is_user else report


def run(ctx: RequestContext, report: RunReport, form: Form) -> RunReport | DisplayRun:
    return displayed.run(report) if is_display(ctx, form) else report
