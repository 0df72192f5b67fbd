"""Printing a conversation's transcript and settings, and one call's view."""

from functools import partial

from rich.console import RenderableType

from store.access import access_log
from store.calls import call_reports, client_edits, views
from store.calls.call_reports import StoredCall
from store.calls.calls import last_turn_call
from store.calls.views import ViewReport
from store.cli import rendering, terminal
from store.cli.shared import print_json
from store.context import ranges
from store.conversations import settings_history, transcript
from store.conversations.settings_history import SettingsQuery
from store.conversations.transcript import TranscriptQuery
from store.errors import NotFound
from store.records import ids, paging
from store.records.callers import COMMAND_LINE
from store.records.paging import Page
from store.records.store import Store


async def print_transcript(
    store: Store, conversation: str, head: str | None, *, as_json: bool
) -> None:
    snapshot = await store.read(COMMAND_LINE, ids.parse_conversation(conversation))
    await access_log.record(store, COMMAND_LINE, "read_transcript", {}, conversation=snapshot.id)
    pages = paging.pages(partial(transcript.page, snapshot), TranscriptQuery(head=head, limit=1000))
    if as_json:
        print_json(Page([message async for page in pages for message in page.data]))
        return
    console = terminal.console()
    if snapshot.row.simulated_calls:
        console.print(rendering.SIMULATED, end="\n\n")
    async for page in pages:
        console.print(rendering.transcript(page.data), soft_wrap=True)


async def print_settings(store: Store, conversation: str, *, as_json: bool) -> None:
    snapshot = await store.read(COMMAND_LINE, ids.parse_conversation(conversation))
    detail = {"part": "settings"}
    await access_log.record(
        store, COMMAND_LINE, "read_conversation", detail, conversation=snapshot.id
    )
    pages = paging.pages(partial(settings_history.page, snapshot), SettingsQuery())
    versions = [version async for page in pages for version in page.data]
    if as_json:
        print_json(Page(versions))
        return
    console, colours = terminal.console(), {"+": "green", "-": "red", "@": "dim"}
    for each in versions:
        made = f"{each.created_at:%Y-%m-%d %H:%M:%S} UTC, by {each.actor or 'unknown'}"
        console.print(terminal.plain(f"Version {each.version}, {made}", "bold"))
        for change in each.changes:
            console.print(terminal.plain(f"{change.field} ({change.kind})", "underline"))
            for line in change.diff:
                console.print(terminal.plain(line, colours.get(line[0], "")), soft_wrap=True)
        console.print()


async def print_view(store: Store, call_id: str, number: int | None, *, as_json: bool) -> None:
    if call_id.startswith("conv_"):
        row = (await store.read(COMMAND_LINE, ids.parse_conversation(call_id))).row
        if not (last := last_turn_call(row)):
            raise NotFound(f"Conversation {call_id} has no calls yet.")
        call_id = ids.call_id(row.id, last)
    call = await call_reports.read(store, COMMAND_LINE, call_id)
    detail = {"call": call_id}
    await access_log.record(store, COMMAND_LINE, "read_view", detail, conversation=call.snapshot.id)
    report = await views.report(call, number)
    if as_json:
        print_json(report)
    else:
        console = terminal.console()
        console.print(await side_by_side(call, report, console.width), crop=False)


async def side_by_side(call: StoredCall, report: ViewReport, width: int) -> RenderableType:
    recipe = call.recipe
    shown = {*ranges.expand(recipe.messages), *recipe.rewritten, call.row.reply} - {0}
    messages = await transcript.reports(call.snapshot, sorted(shown))
    return rendering.view(report, messages, width, await client_edits.own_blocks(call))
