"""The entry points for audit questions: each checks ownership and writes to the access log."""

from store.access import access_log
from store.audit import block_history, phrase_questions, scans, view_changes
from store.audit.block_history import BlockHistory, HistoryQuery
from store.audit.phrase_questions import CallAnswer, PhraseHistory, PhraseQuery
from store.audit.scans import ScanPage, ScanQuery
from store.audit.view_changes import Changes
from store.calls import call_reports
from store.records import ids
from store.records.callers import Caller
from store.records.paging import Paging
from store.records.store import Store


class ChangesQuery(Paging, kw_only=True):
    since: str


async def about_block(
    store: Store, caller: Caller, message_id: str, query: HistoryQuery
) -> BlockHistory:
    snapshot, number = await store.read_part(caller, "msg", message_id)
    found = await block_history.history(snapshot, number, query)
    detail = {"message": message_id, "index": query.index}
    await access_log.record(store, caller, "ask", detail, conversation=snapshot.id)
    return found


async def about_call(
    store: Store, caller: Caller, call_id: str, phrase: str, pass_number: int | None = None
) -> CallAnswer:
    call = await call_reports.read(store, caller, call_id)
    found = await phrase_questions.in_call(call, phrase, pass_number)
    detail = {"call": call_id, "phrase": phrase}
    await access_log.record(store, caller, "ask", detail, conversation=call.snapshot.id)
    return found


async def about_conversation(
    store: Store, caller: Caller, conversation_id: str, query: PhraseQuery
) -> PhraseHistory:
    snapshot = await store.read(caller, ids.parse_conversation(conversation_id))
    found = await phrase_questions.in_conversation(snapshot, query)
    detail = {"phrase": query.phrase}
    await access_log.record(store, caller, "ask", detail, conversation=snapshot.id)
    return found


async def about_changes(store: Store, caller: Caller, call_id: str, query: ChangesQuery) -> Changes:
    later = await call_reports.read(store, caller, call_id)
    earlier = await call_reports.read(store, caller, query.since)
    found = await view_changes.between(earlier, later, query)
    detail = {"call": call_id, "since": query.since}
    await access_log.record(store, caller, "ask", detail, conversation=later.snapshot.id)
    return found


async def scan(store: Store, caller: Caller, query: ScanQuery) -> ScanPage:
    page = await scans.scan(store, caller, query)
    detail = {"phrase": query.phrase, "since": query.since, "until": query.until}
    found = [each.conversation_id for each in page.data]
    await access_log.record(store, caller, "scan", detail, user=query.user or "", found=found)
    return page
