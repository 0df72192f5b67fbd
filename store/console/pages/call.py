"""One call: the transcript beside the view, and all else that is on record about it."""

from typing import Any, Literal

import msgspec
from starlette.responses import Response

from store.audit import phrase_questions
from store.audit.call_views import CallViewLoader
from store.audit.phrase_questions import CallAnswer
from store.audit.visibility import Visibility
from store.calls import call_reports, views
from store.calls.call_reports import StoredCall
from store.console import alignment, attachments, context_map, formats
from store.console.routing import PageContext, page
from store.context import claude_code, text
from store.context.blocks import tool_key
from store.context.lenient import objects
from store.conversations.conversations import summary
from store.records import ids
from store.records.paging import Number

MAX_SHOWN_BYTES = 2 << 20  # Of a request or a response. A larger one is only offered as a file.


class CallQuery(msgspec.Struct, rename={"number": "pass"}):
    tab: Literal["view", "prompt", "reports", "request", "response"] = "view"
    number: Number | None = None
    at: Number = 0  # A message to show.
    reveal: bool = False
    phrase: str = ""
    download: bool = False


@page("GET", "/calls/{call_id}", has_form=True)
async def show_call(ctx: PageContext, call_id: str, query: CallQuery) -> Response:
    call = await call_reports.read(ctx.store, ctx.caller, call_id)
    snapshot, number = call.snapshot, call.row.number
    is_view = query.tab in ("view", "prompt")
    await ctx.log("read_view" if is_view else "read_call", snapshot, call=call_id)
    has_ended = call.row.status != "running"
    values: dict[str, Any]
    if query.tab == "request" or (query.tab == "response" and has_ended):
        body = await (call.request() if query.tab == "request" else call.response())
        if query.download:
            return attachments.download(body, f"{call_id}-{query.tab}.json", "application/json")
        source = formats.indented(body) if len(body) <= MAX_SHOWN_BYTES else None
        values = {"source": source, "size": len(body)}
    else:
        values = await _tab_values(ctx, call, query)
    return ctx.render(
        f"call/{'exchange' if query.tab in ('request', 'response') else query.tab}.html",
        conversation=summary(snapshot.row),
        call=(await call_reports.with_feedback(call.snapshot, [call]))[0],
        earlier=number > 1 and ids.call_id(snapshot.id, number - 1),
        later=number < snapshot.row.calls and ids.call_id(snapshot.id, number + 1),
        on_map=context_map.around(snapshot, number),
        query=query,
        **values,
    )


async def _tab_values(ctx: PageContext, call: StoredCall, query: CallQuery) -> dict[str, Any]:
    view = await views.report(call, query.number) if call.row.status != "running" else None
    (call_view,) = await CallViewLoader(call.snapshot).load([call])
    values: dict[str, Any] = {
        "view": view,
        "passes": call_view.passes,
        "answer": None,
        "found": None,
    }
    if query.tab == "view":
        at = query.at
        if query.phrase:
            await ctx.log("ask", call.snapshot, call=call.public_id, phrase=query.phrase)
            values["answer"] = await phrase_questions.in_call(call, query.phrase, query.number)
            values["found"] = _best_place(values["answer"], at)
            at = at or (values["found"] or [0])[0]
        values["aligned"] = await alignment.align(call, call_view, query.number, at)
    elif query.tab == "prompt":
        sent = call.recipe.settings()
        settings = claude_code.as_read(sent, call.recipe.address)
        values["stripped"] = None if settings is sent else text.readable(sent["system"][0])
        system = settings.pop("system", None)
        blocks = [{"type": "text", "text": system}] if isinstance(system, str) else objects(system)
        values["system"] = [text.readable(block) for block in blocks]
        states = view.tool_states if view else []
        defined = [*objects(settings.pop("tools", None)), *objects(view.tools if view else None)]
        definitions = {tool_key(tool): tool for tool in reversed(defined)}
        values["tools"] = [
            (
                row["name"],
                Visibility(row["state"], row["basis"], row.get("cause")),
                definitions.get(row["name"], {}),
            )
            for row in states
        ]
        values["settings"] = settings
    return values


def _best_place(answer: CallAnswer, at: int) -> tuple[int, int] | None:
    """The message and block that hold the phrase, where the call most surely saw it."""
    found = (
        (formats.ordinal(each.message_id), each.index)
        for each in answer.places
        if each.message_id and each.state != "other_branch"
    )
    return next((each for each in found if at in (0, each[0])), None)
