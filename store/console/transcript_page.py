"""A page of one branch of the transcript, with its versions and the calls that failed."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import msgspec

from store.audit import timeline
from store.audit.call_views import CallViewLoader
from store.audit.timeline import Step
from store.calls.call_reports import CallReport
from store.console import content, forms
from store.console.content import ShownBlock
from store.console.formats import ordinal
from store.context import ranges
from store.conversations import branches, transcript
from store.conversations.branches import Branching, BranchQuery
from store.conversations.transcript import MessageReport
from store.db.tables.conversations import SIDE_SOURCES
from store.errors import NotFound
from store.files import given
from store.records import paging, spans
from store.records.paging import Number
from store.records.snapshot import Snapshot

PAGE_MESSAGES = 100
_LEAD = 10  # Messages that are shown before the one that is asked for.
_FAILURES_SHOWN = 5  # After one message.
_LANDMARKS = 12


class TranscriptPageQuery(msgspec.Struct):
    start: Number = 0
    head: Number = 0  # The last message of the branch; by default, of the current one.
    at: Number = 0  # A message to show, on whichever branch it is.
    phrase: str = ""


@dataclass(frozen=True, slots=True)
class TranscriptEntry:
    message: MessageReport
    pieces: list[ShownBlock]
    versions: Branching | None
    call_status: str  # Of the call that wrote it.
    unanswered: list[CallReport]  # The latest calls that were to answer it, and left no reply.
    unanswered_count: int


@dataclass(frozen=True, slots=True)
class TranscriptPage:
    entries: list[TranscriptEntry]
    head: int  # 0 on the current branch.
    start: int
    total: int
    landmarks: list[tuple[int, str]]  # Messages of the branch that are worth a jump.
    size: int


async def read(snapshot: Snapshot, query: TranscriptPageQuery) -> TranscriptPage:
    head = await _head(snapshot, query)
    numbers = ranges.expand(await transcript.path(snapshot, head))
    start = query.start
    if query.at and len(numbers) > PAGE_MESSAGES:
        start = max(min(bisect_left(numbers, query.at) - _LEAD, len(numbers) - PAGE_MESSAGES), 0)
    shown = numbers[start : start + PAGE_MESSAGES]
    versions = {ordinal(b.current): b for b in await _branchings(snapshot, head) if b.current}
    steps = [step for step in await timeline.read(snapshot) if step.source not in SIDE_SOURCES]
    statuses = {step.reply: step.status for step in steps}
    unanswered: defaultdict[int, list[int]] = defaultdict(list)
    for step in steps:
        if step.status != "completed" and not step.reply:
            unanswered[step.parent].append(step.number)
    wanted = [call for number in shown for call in unanswered[number][-_FAILURES_SHOWN:]]
    reports = {c.row.number: c.report() for c in await CallViewLoader(snapshot).calls(wanted)}
    tools: dict[str, str] = {}
    entries = [
        TranscriptEntry(
            transcript.report(snapshot, node, message),
            content.shown_blocks(
                (await given.with_texts(snapshot, message, content.FILE_TEXT_BYTES)).raw,
                tools,
                message.facts.role,
                node.span.origin,
            ),
            versions.get(node.number),
            statuses.get(node.number, "completed"),
            [reports[call] for call in unanswered[node.number][-_FAILURES_SHOWN:]],
            len(unanswered[node.number]),
        )
        async for node, message in transcript.scan(snapshot, shown)
    ]
    head = 0 if head == snapshot.row.head else head
    landmarks = _landmarks(set(numbers), steps, versions)
    return TranscriptPage(entries, head, start, len(numbers), landmarks, PAGE_MESSAGES)


async def _head(snapshot: Snapshot, query: TranscriptPageQuery) -> int:
    """The branch that is asked for, or else the newest one that has the message `at`."""
    head = query.head or snapshot.row.head
    if not query.at or ranges.contains(await transcript.path(snapshot, head), query.at):
        return head
    with forms.about("at"):
        try:
            await snapshot.nodes([query.at])
        except NotFound:
            raise NotFound(f"there is no message {query.at:,}.") from None
    forks = await spans.forks(snapshot.database, snapshot.id)
    leaves = {
        ordinal(c.leaf_id) for each in await _branchings(snapshot, head) for c in each.children
    }
    heads = (snapshot.row.head, *sorted(leaves, reverse=True), query.at)
    return next(each for each in heads if ranges.contains(spans.path(forks, each), query.at))


async def _branchings(snapshot: Snapshot, head: int) -> list[Branching]:
    asked = BranchQuery(head=snapshot.message_id(head) if head else None)
    pages = paging.pages(partial(branches.page, snapshot), asked)
    return [each async for page in pages for each in page.data]


def _landmarks(
    on_branch: set[int], steps: list[Step], versions: dict[int, Branching]
) -> list[tuple[int, str]]:
    found = {step.parent: "Failed call" for step in steps if step.status == "failed"}
    found |= dict.fromkeys(versions, "Versions")
    found |= {step.reply: "Summary" for step in steps if step.compacted}
    return sorted(each for each in found.items() if each[0] in on_branch)[-_LANDMARKS:]
