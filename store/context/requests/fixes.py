"""Repairs for an API error: it names one place, and every place with that fault is edited."""

import re
from collections.abc import Sequence
from typing import Any

from store.context import wire
from store.context.blocks import CALLS, HAS_MEDIA, HAS_REMOTE, THINKING, content_blocks
from store.context.history.window import Window
from store.context.lenient import as_list, as_text, dig, objects
from store.context.message import Message
from store.context.requests import api_errors, refusals
from store.context.requests.api_errors import Suspect
from store.context.requests.draft import Draft, in_plain_form, text_block
from store.context.wire import Json

_THINKING = re.compile(r"`(redacted_)?thinking`|\.(redacted_)?thinking\.")
_SYSTEM = re.compile(r"""role .?system|system message|"system\"""")
_MISMATCH = re.compile(r"does not match|appears to be")  # The value may be right elsewhere.
_UNKNOWN_FIELD = "Extra inputs are not permitted"
_MESSAGE_FIELDS = frozenset({"role", "content", "clear_at", "output_config"})
# What a block says, or is known by. It can do without any other field.
_ESSENTIAL = frozenset(
    {"type", "text", "content", "source", "id", "name", "input", "tool_use_id", "signature", "tool"}
)
_MEDIA = ("image", "document", "container_upload")
_TOO_LARGE = "(The content that was here was removed, since the conversation was too long.)"
_SMALL_BYTES = 500


def fix_cause(draft: Draft, window: Window, error: str, suspects: Sequence[Suspect]) -> None:
    """Fix the fault that the error's message identifies, if it does."""
    path = error.partition(": ")[0].split(".")
    if _THINKING.search(error) and suspects:
        _leave_out_thinking(draft, suspects)
    elif _SYSTEM.search(error):
        if not refusals.changes_tools(window):
            move_system_messages(draft, only_opening="not supported" not in error)
    elif "cache_control" in error and _UNKNOWN_FIELD not in error and suspects:
        _leave_out_field(draft, None, ["cache_control"])
    elif suspects and suspects[0].field and _UNKNOWN_FIELD in error:
        _leave_out_message_fields(draft, suspects[0].message.facts.role, path[-1])
    else:
        for part, names in (_named(draft, each, path[4:]) for each in suspects if each.block):
            if len(names) > 1 and _UNKNOWN_FIELD in error:
                _leave_out_field(draft, part.get("type"), names)
            elif names and names[0] not in _ESSENTIAL and names[0] in part:
                _leave_out_field(draft, part.get("type"), names[:1])


def replace_refused(draft: Draft, error: str, suspects: Sequence[Suspect]) -> None:
    """Give each suspect, and each block like it, a plain form. Text stays as it is."""
    path = error.partition(": ")[0].split(".")
    named = [_named(draft, each, path[4:]) for each in suspects if each.block]
    refused: dict[tuple[str, ...] | None, set[bytes]] = {}
    for part, names in named:
        is_result = part.get("type") == "tool_result"
        field = _refused_field(error, part, [] if is_result else names)
        refused.setdefault(field, set()).update(
            _match_key(each, field)
            for each in (objects(part.get("content")) if is_result else [part])
            if each.get("type") != "text" and not each.get("tool_changes")
        )

    def edit(_: Json, block: Json) -> list[Json] | None:
        is_alike = any(_match_key(block, field) in found for field, found in refused.items())
        return in_plain_form(block) if is_alike else None

    description = "Put its words, or a marked stand-in, wherever the refused content is."
    draft.edit(description, edit, nested=True)
    if "content cannot be empty" in error:
        draft.edit(
            "Give empty error results a text.",
            lambda _, block: (
                [block | {"content": "(Error)"}]
                if block.get("is_error") and not block.get("content")
                else None
            ),
        )


def new_content(window: Window) -> list[Suspect]:
    """The blocks that the API has never accepted: only the media, if there are any."""
    messages = [each for each in api_errors.unanswered(window.sent) if each.number]
    blocks = [(each, block) for each in messages for block in each.facts.blocks]
    media = [pair for pair in blocks if pair[1].flags & (HAS_MEDIA | HAS_REMOTE)]
    return [Suspect(*pair) for pair in media or blocks]


def move_system_messages(draft: Draft, *, only_opening: bool = False) -> None:
    messages = draft.messages()
    last_input = max((number for number, each in messages if each["role"] == "user"), default=0)
    first_other = min((number for number, each in messages if each["role"] != "system"), default=0)
    for number, message in messages:
        if message["role"] != "system" or (only_opening and number > first_other):
            continue
        if message.get("clear_at") != "next_user_message" or number > last_input:
            texts = (as_text(block.get("text")) for block in content_blocks(message))
            draft.system += [text_block(text) for text in texts if text.strip()]
        draft.places[number].clear()
        draft.done["Move the text of system messages to the end of `settings.system`."] = None


def summaries_to_text(draft: Draft) -> None:
    draft.edit(
        "Turn the summary into text.",
        lambda _, block: in_plain_form(block) if block["type"] == "compaction" else None,
    )


def remove_oversized(draft: Draft, sent: Sequence[Message], limit: float) -> int:
    """Take the largest blocks out of each message of over `limit` bytes. Gives the bytes saved."""
    saved = 0
    for message in (each for each in sent if len(each.raw) > limit and each.number):
        values = draft.places[message.number][0]
        blocks = values["content"] = content_blocks(values)
        largest = sorted(blocks, key=lambda block: -len(wire.encode(block)))
        description = "Put a marked stand-in for what is too large to be sent at all."
        saved += _remove(draft, description, largest, len(message.raw) - limit)
    return saved


def remove_oldest(draft: Draft, excess: float) -> int:
    """Take out the oldest tool results and media, up to `excess` bytes. Gives the bytes saved."""
    blocks = [block for _, message in draft.messages() for block in content_blocks(message)]
    oldest = [block for block in blocks if block["type"] in ("tool_result", *_MEDIA)]
    description = "Put marked stand-ins for the oldest tool results and media."
    return _remove(draft, description, oldest, excess)


def _remove(draft: Draft, description: str, blocks: list[Json], excess: float) -> int:
    saved = 0
    for block in blocks:
        if saved < excess and (size := len(wire.encode(block))) > _SMALL_BYTES:
            stand_in = text_block(_TOO_LARGE)
            if block["type"] == "tool_result":
                stand_in = block | {"content": _TOO_LARGE}
            elif block["type"] in CALLS:
                stand_in = block | {"input": {"removed": _TOO_LARGE}}
            block.clear()
            block.update(stand_in)
            saved += size - len(wire.encode(block))
            draft.done[description] = None
    return saved


def _leave_out_thinking(draft: Draft, suspects: Sequence[Suspect]) -> None:
    """Remove the refused thinking and all that is bound to it. The API took earlier thinking."""
    named = [each.message.number for each in suspects if each.block and each.block.type in THINKING]
    later = {id(each) for number, each in draft.messages() if number >= min(named, default=0)}
    draft.edit(
        "Leave out the refused thinking, and all thinking after it.",
        lambda message, block: [] if block["type"] in THINKING and id(message) in later else None,
    )


def _leave_out_message_fields(draft: Draft, role: str, named: str) -> None:
    for _, message in draft.messages():
        refused = {named} - {"role", "content"} if message["role"] == role else set()
        for name in message.keys() - (_MESSAGE_FIELDS - refused):
            del message[name]
            draft.done["Leave out the fields of messages that the API does not know."] = None


def _leave_out_field(draft: Draft, kind: object, names: list[str]) -> None:
    """Remove a field from every block of a type. `names` lead to it from the block."""
    holders: list[Any] = [part for part in draft.parts() if kind in (None, part.get("type"))]
    for name in names[:-1]:
        inner = (each if name.isdigit() else [dig(each, name)] for each in holders)
        holders = [each for items in inner for each in as_list(items)]
    for holder in holders:
        if isinstance(holder, dict) and names[-1] in holder:
            del holder[names[-1]]
            draft.done[f"Leave out `{names[-1]}` wherever it is refused."] = None


def _named(draft: Draft, suspect: Suspect, path: list[str]) -> tuple[Json, list[str]]:
    """The innermost block on an error's path, and the names that lead on from there."""
    position = suspect.message.facts.blocks.index(suspect.block)
    value = part = content_blocks(draft.places[suspect.message.number][0])[position]
    names: list[str] = []
    is_new = True  # The API puts an object's type in front of its fields.
    for name in path:
        if is_new and name == dig(value, "type"):
            is_new = False
            continue
        items: list[Any] = as_list(value)
        value = items[int(name)] if name.isdigit() and int(name) < len(items) else dig(value, name)
        is_new = True
        names.append(name)
        if names[-2:-1] == ["content"] and items and isinstance(value, dict):
            part, names = value, []
    return part, names


def _refused_field(error: str, part: Json, names: list[str]) -> tuple[str, ...] | None:
    """The path to the field of a block whose value the error refuses, if it names one."""
    field = (*names, "type") if "Input tag" in error else tuple(names)
    return field if field and dig(part, *field) and not _MISMATCH.search(error) else None


def _match_key(block: Json, field: tuple[str, ...] | None) -> bytes:
    """What blocks with the same fault share: the refused value, or else all that they hold."""
    if field or block.get("source"):
        return wire.encode([block.get("type"), dig(block, *field or ["source"])])
    return wire.encode([block[name] for name in sorted(block.keys() - {"cache_control"})])
