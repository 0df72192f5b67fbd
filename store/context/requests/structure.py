"""Making a draft follow the API's rules for roles, ids and tool results, losing no text."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain, count, groupby

from store.context.blocks import (
    CALLS,
    SERVER_CALLS,
    THINKING,
    TOOL_CHANGES,
    content_blocks,
    tool_key,
)
from store.context.lenient import as_text
from store.context.requests.draft import Draft, in_plain_form
from store.context.wire import Json

CLOSED = "This tool call was closed without a result. Whether it took effect is unknown."
NOT_IN_AN_ID = re.compile(r"[^a-zA-Z0-9_-]")
_ROLE_OF_TYPE = {
    "tool_result": "user",
    **dict.fromkeys(TOOL_CHANGES, "system"),
    **dict.fromkeys((*CALLS, *THINKING, "compaction"), "assistant"),
}


def fix(draft: Draft, undeclared: Collection[str], *, has_first_version: bool) -> None:
    """Fix every fault that shows without asking the API."""
    _leave_out_references(draft, undeclared)
    _fix_roles(draft)
    if not has_first_version:
        _fix_for_current_version(draft)
    _rename_calls(draft)
    _pair_results(draft)


def closing_results(calls: Iterable[str]) -> list[Json]:
    result = {"type": "tool_result", "is_error": True, "content": CLOSED}
    return [result | {"tool_use_id": call} for call in calls]


def _leave_out_references(draft: Draft, names: Collection[str]) -> None:
    def edit(_: Json, block: Json) -> list[Json] | None:
        if block.get("type") == "tool_reference":
            return [] if as_text(block.get("tool_name")) in names else None
        is_change = as_text(block.get("type")) in TOOL_CHANGES
        return [] if is_change and tool_key(block.get("tool")) in names else None

    draft.edit("Leave out the references to tools that are not declared.", edit, nested=True)


def _fix_roles(draft: Draft) -> None:
    first = next(draft.parts(), None)

    def misplaced(message: Json, block: Json) -> list[Json] | None:
        opens = block is first and block["type"] == "compaction" and block.get("signature")
        usual = "assistant" if block["type"].endswith("_tool_result") else message["role"]
        fits = _ROLE_OF_TYPE.get(block["type"], usual) == message["role"]
        return None if fits or opens else in_plain_form(block)

    def blank(message: Json, block: Json) -> list[Json] | None:
        is_blank = block["type"] == "text" and not as_text(block.get("text")).strip()
        return [] if is_blank and message["role"] != "assistant" else None

    draft.edit("Turn blocks that their role cannot send into text.", misplaced)
    draft.edit("Leave out what is blank.", blank)
    if len(draft.messages()) < len(draft.places) and not draft.done:
        draft.done["Leave out what is blank."] = None


def _fix_for_current_version(draft: Draft) -> None:
    for number, message in draft.messages():
        blocks = content_blocks(message)
        if message["role"] != "assistant":
            for block in blocks:
                inner = block.get("content") if block["type"] == "tool_result" else None
                # A result that turns out to answer no call gives up its blocks to the message.
                for each in [block, *(inner if isinstance(inner, list) else ())]:
                    if isinstance(each, dict) and each.get("text") and each.get("citations"):
                        del each["citations"]
                        draft.done["Leave out the citations on a user's text."] = None
        elif documents := [block for block in blocks if block["type"] == "document"]:
            message["content"] = [block for block in blocks if block["type"] != "document"]
            draft.places[number].append({"role": "user", "content": documents})
            draft.done["Move the assistant's documents to a user message."] = None


def _rename_calls(draft: Draft) -> None:
    taken = {as_text(block.get("id")) for block in draft.parts()}
    used: set[str] = set()
    latest: dict[str, str] = {}
    waiting: dict[str, list[str]] = defaultdict(list)  # Calls of one turn may share an id.
    for is_reply, messages in _turns(draft):
        if is_reply:
            waiting.clear()
        for block in _blocks(messages):
            name = "id" if block["type"] in CALLS else "tool_use_id"
            new = old = as_text(block.get(name))
            if name == "id":
                if not old or old in used or NOT_IN_AN_ID.search(old):
                    stem = NOT_IN_AN_ID.sub("_", old) or "call"
                    names = chain([stem], (f"{stem}_{number}" for number in count(2)))
                    new = next(each for each in names if each not in taken)
                taken.add(new)
                used.add(new)
                waiting[old].append(new)
                latest[old] = new
            elif name in block or block["type"] == "tool_result":
                new = waiting[old].pop(0) if waiting[old] else latest.get(old, old)
            if new != old:
                block[name] = new
                draft.done["Give tool calls valid ids of their own, in their results too."] = None


def _pair_results(draft: Draft) -> None:
    """Put each call's result first in the next turn. Turn one that answers no call into text."""
    turns, orphans = _turns(draft), set()
    running: set[str] = set()
    server_calls: set[str] = set()
    asked: list[str] = []
    for place, (is_reply, messages) in enumerate(turns):
        blocks = _blocks(messages)
        if is_reply:
            asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                if block["type"] in SERVER_CALLS:
                    server_calls.add(block["id"])
                elif "tool_use_id" in block and as_text(block["tool_use_id"]) not in server_calls:
                    orphans.add(id(block))
            continue
        missing, answers = dict.fromkeys(asked), []
        for block in (block for block in blocks if block["type"] == "tool_result"):
            call = as_text(block.get("tool_use_id"))
            if call not in missing and call not in running:
                orphans.add(id(block))
                continue
            missing.pop(call, None)
            answers.append(block)
            (running.add if block.get("status") == "running" else running.discard)(call)
        is_still_open = place == len(turns) - 1 and len(answers) == len(blocks)
        is_in_order = answers == blocks[: len(answers)] and not missing
        if asked and not (is_still_open or is_in_order):
            _put_first(draft, turns[place - 1][1][-1], messages, answers, list(missing))
    draft.edit(
        "Turn results that answer no call into text.",
        lambda _, block: in_plain_form(block) if id(block) in orphans else None,
    )


def _put_first(
    draft: Draft,
    reply: tuple[int, Json],
    turn: list[tuple[int, Json]],
    answers: list[Json],
    missing: list[str],
) -> None:
    added = []
    if missing:
        added.append({"role": "user", "content": closing_results(missing)})
        draft.done["Close calls that have no result with marked errors."] = None
    if answers != _blocks(turn)[: len(answers)]:
        moved = set(map(id, answers))
        for _, message in turn:
            if any(id(block) in moved for block in content_blocks(message)):
                message["content"] = [b for b in message["content"] if id(b) not in moved]
        added.append({"role": "user", "content": answers})
        draft.done["Put results before the rest of their turn."] = None
    draft.places[reply[0]][1:1] = added


def _turns(draft: Draft) -> list[tuple[bool, list[tuple[int, Json]]]]:
    groups = groupby(draft.messages(), key=lambda each: bool(each[1]["role"] == "assistant"))
    return [(is_reply, list(messages)) for is_reply, messages in groups]


def _blocks(messages: list[tuple[int, Json]]) -> list[Json]:
    return [block for _, message in messages for block in content_blocks(message)]
