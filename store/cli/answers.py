"""Answers to questions, followed to their last page and laid out for a terminal."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.text import Text

from store.audit import questions
from store.audit.block_history import BlockHistory, FateRange, FateReport, HistoryQuery
from store.audit.call_views import headline_omits_some
from store.audit.phrase_questions import CallAnswer, PhraseHistory, PhraseQuery, PhraseRange
from store.audit.questions import ChangesQuery
from store.audit.scans import ScanPage, ScanQuery
from store.audit.view_changes import Changes
from store.cli import rendering, terminal
from store.cli.shared import operator_of, print_json
from store.cli.terminal import plain, table
from store.errors import InvalidInput
from store.records import paging
from store.records.callers import COMMAND_LINE
from store.records.paging import P, Q
from store.records.store import Store

T = TypeVar("T")

_PAGE = 1000


async def ask(
    store: Store,
    about: str,
    phrase: str | None,
    index: int,
    since: str | None,
    pass_number: int | None = None,
    *,
    as_json: bool,
) -> None:
    asker = (store, COMMAND_LINE, about)
    match about.partition("_")[0], phrase, since:
        case "call", str(words), None:
            _show(await questions.about_call(*asker, words, pass_number), _call_answer, as_json)
        case "call", None, str(earlier):
            changes = partial(questions.about_changes, *asker)
            _show(await _merged_pages(changes, ChangesQuery(since=earlier)), _changes, as_json)
        case "conv", str(words), None:
            calls = partial(questions.about_conversation, *asker)
            _show(await _merged_pages(calls, PhraseQuery(phrase=words)), _phrase_history, as_json)
        case "msg", None, None:
            block = partial(questions.about_block, *asker)
            _show(await _merged_pages(block, HistoryQuery(index=index)), _block_history, as_json)
        case _:
            raise InvalidInput(
                "Give a call or a conversation with a phrase, a call with --since, or a message"
                " alone. See `onrecord ask --help`."
            )


async def scan(store: Store, tenant: str, query: ScanQuery, *, as_json: bool) -> None:
    caller = await operator_of(store, tenant)
    found, read, query.limit = [], 0, _PAGE
    line = "Scanning: {:,} of {:,} conversations".format
    with terminal.progress("Scanning", line) as progress:
        async for page in paging.pages(partial(questions.scan, store, caller), query):
            found += page.data
            read += page.messages_read
            progress(page.conversations_done, page.conversations)
    page.data, page.messages_read = found, read
    _show(page, _scan_results, as_json)


async def _merged_pages(fetch: Callable[[Q], Awaitable[P]], query: Q) -> P:
    query.limit = _PAGE
    first, *rest = [page async for page in paging.pages(fetch, query)]
    first.data += [each for page in rest for each in page.data]
    first.next_page = None
    return first


def _show(answer: T, render: Callable[[T], RenderableType], as_json: bool) -> None:
    if as_json:
        print_json(answer)
    else:
        terminal.console().print(render(answer))


def _call_answer(answer: CallAnswer) -> RenderableType:
    parts: list[RenderableType] = [Text(answer.explanation, "bold"), Text(f"Basis: {answer.basis}")]
    parts += [rendering.SIMULATED] * answer.simulated
    if answer.places:
        grid = table("Where", "In this call", "Text")
        for place in answer.places:
            where = _block(place.message_id, place.index) or place.name or place.where
            grid.add_row(plain(f"{where} ({place.type})"), _fate(place), plain(place.excerpt))
        parts += [Text(), grid]
    parts += _more(answer.place_count - len(answer.places), "places")
    for each in answer.unreadable:
        where = _block(each.message_id, each.index) or each.type
        parts.append(plain(f"Cannot be searched: {where}, {_words(each.kind)}", "dim"))
    return Group(*parts, *_more(answer.unreadable_count - len(answer.unreadable), "such blocks"))


def _phrase_history(history: PhraseHistory) -> RenderableType:
    grid = table("Calls", "Answer", "Basis", "Why")
    for each in history.data:
        notes = filter(None, ["Left here" * each.left, _why(each.cause, each.summary_id)])
        grid.add_row(_calls(each), each.explanation, each.basis, ": ".join(notes))
    places = [plain(f"{_block(p.message_id, p.index)}: {p.excerpt}", "dim") for p in history.places]
    places += [plain(f"{each.label}: {each.excerpt}", "dim") for each in history.elsewhere]
    more = _more(history.place_count + history.elsewhere_count - len(places), "places")
    return Group(_headline(history), grid, *places, *more, _not_searched(history))


def _headline(history: PhraseHistory | BlockHistory) -> RenderableType:
    lines = [
        Text(f"  {each.explanation}" + " (On another branch.)" * (not each.on_latest_branch))
        for each in history.transitions
    ]
    return Group(
        Text(history.headline, "bold"),
        *(lines if headline_omits_some(history.transitions) else ()),
    )


def _not_searched(answer: PhraseHistory | ScanPage) -> Text:
    return Text(f"Not searched: {', '.join(answer.not_searched)}.", "dim")


def _block_history(history: BlockHistory) -> RenderableType:
    grid = table("Calls", "This block", "Note")
    for each in history.data:
        notes = ["Left here."] * each.left
        if other := each.other_reader_fate:
            notes.append(f"In the {each.other_reader} pass: {_fate(other)}.")
        if each.identical_message_id:
            notes.append(f"The same content was sent as {each.identical_message_id}.")
        grid.add_row(_calls(each), _fate(each), " ".join(notes))
    title = plain(f"{history.message_id}, block {history.index} ({history.type})", "bold")
    return Group(title, _headline(history), grid)


def _changes(changes: Changes) -> RenderableType:
    grid = table("Change", "From", "To", "Before", "After")
    for each in changes.data:
        first = _block(each.first_message_id, each.first_index)
        last = _block(each.last_message_id, each.last_index)
        grid.add_row(_words(each.change), first, last, _fate(each.before), _fate(each.after))
    notes = {
        "The model changed.": changes.model_changed,
        "The system prompt changed.": changes.system_changed,
        f"Tools added: {', '.join(changes.tools_added)}": changes.tools_added,
        f"Tools removed: {', '.join(changes.tools_removed)}": changes.tools_removed,
        f"Tools redefined: {', '.join(changes.tools_redefined)}": changes.tools_redefined,
        f"Uncertain, and probably unchanged: {changes.uncertain_blocks}": changes.uncertain_blocks,
    }
    return Group(grid, *(plain(note) for note, holds in notes.items() if holds))


def _scan_results(page: ScanPage) -> RenderableType:
    lines = []
    for each in page.data:
        holder = each.message_id or each.call_id or each.run_id or each.conversation_id
        kind = each.type if each.message_id else each.label
        title = plain(f" (in {each.title})" if each.title else "", "dim")
        lines.append(
            Text.assemble((f"{holder} ", "bold"), plain(f"[{kind}] {each.excerpt}"), title)
        )
    others = sum(each.where != "message" for each in page.data)
    total = f"Found in {len(lines) - others:,} of {page.messages_read:,} messages"
    total += f", and in {others:,} other place{'s' * (others != 1)}."
    return Group(*lines, Text(total), _not_searched(page))


def _fate(fate: FateReport) -> Text:
    why = _why(fate.cause, fate.summary_id) if fate.state != "seen" else ""
    return rendering.state(_words(fate.state), fate.basis).append(f": {why}" if why else "")


def _why(cause: str | None, summary_id: str | None) -> str:
    return (
        f"replaced by the summary in message {_number(summary_id)}" if summary_id else cause or ""
    )


def _calls(calls: FateRange | PhraseRange) -> str:
    first, last = _number(calls.first_call_id), _number(calls.last_call_id)
    return first if first == last else f"{first}-{last}"


def _block(message_id: str | None, index: int) -> str:
    """A block's name. Empty if it is not in the transcript, and so has no message id."""
    number = rendering.message_number(message_id or "")
    return number and f"message {number}.{index}"


def _more(count: int, what: str) -> list[Text]:
    return [Text(f"And {count:,} more {what}.", "dim")] if count else []


def _number(public_id: str) -> str:
    return public_id.rpartition("_")[2]


def _words(name: str) -> str:
    return name.replace("_", " ")
