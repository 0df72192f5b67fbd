"""The export of claude.ai. It has what was said, and no requests or usage."""

from collections.abc import Iterable, Iterator
from posixpath import basename
from typing import Literal

import msgspec

from store.context import wire
from store.context.wire import Json
from store.errors import InvalidInput
from store.ingest.readers import values
from store.ingest.readers.reader import (
    IgnoredFields,
    Item,
    LeftOut,
    LoggedRequest,
    Reader,
    Record,
)

_ROOT = "00000000-0000-4000-8000-000000000000"
_OTHER_FILES = ("users.json", "projects.json", "memories.json")
_OF_THE_PAGE = ("start_timestamp", "stop_timestamp", "flags")


class _ExportedAccount(msgspec.Struct):
    uuid: str = ""


class _ExportedAttachment(msgspec.Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _ExportedMessage(msgspec.Struct):
    uuid: str
    sender: Literal["human", "assistant"]
    text: str | None = None
    content: list[Json] | None = None
    created_at: object = None
    attachments: list[_ExportedAttachment] | None = None
    files: list[object] | None = None
    parent_message_uuid: str | None = None
    index: int | None = None


class _ExportedChat(msgspec.Struct):
    uuid: str
    chat_messages: list[_ExportedMessage]
    name: str | None = None
    summary: str | None = None
    account: _ExportedAccount | None = None
    current_leaf_message_uuid: str | None = None


def _accepts(record: Record) -> bool:
    is_beside = basename(record.file) in _OTHER_FILES and any(
        map(record.has, ("uuid", "account_uuid"))
    )
    return record.has("chat_messages") or is_beside


def _read(records: Iterable[Record]) -> Iterator[Item]:
    for record in records:
        chat = record.decode(_ExportedChat) if record.has("chat_messages") else None
        if chat is None or not chat.chat_messages:
            yield LeftOut("not_a_conversation")
            continue
        times = {
            each.uuid: values.moment(each.created_at, "created_at") for each in chat.chat_messages
        }
        # The export names uploaded files, and does not hold them.
        absent = {"files": any(each.files for each in chat.chat_messages), "summary": chat.summary}
        branches = _branches(chat)
        if names := [name for name, is_given in absent.items() if is_given]:
            yield IgnoredFields(names)
        for branch in branches:
            yield LoggedRequest(
                file=record.file,
                line=record.line,
                body=wire.encode({"messages": list(map(_message, branch))}),
                user=chat.account.uuid if chat.account else "",
                conversation=chat.uuid,
                title=chat.name or "",
                started_at=max(filter(None, times.values()), default=None),
                message_times=tuple(times[each.uuid] for each in branch),
            )


def _branches(chat: _ExportedChat) -> list[list[_ExportedMessage]]:
    """The path to each last message, the current one last. Older exports have only one."""
    messages = sorted(chat.chat_messages, key=lambda each: each.index or 0)
    if not any(each.parent_message_uuid for each in messages):
        return [messages]
    by_id = {each.uuid: each for each in messages}
    parents = {each.parent_message_uuid for each in messages}
    leaves = [each for each in messages if each.uuid not in parents]
    found = []
    for leaf in sorted(leaves, key=lambda each: each.uuid == chat.current_leaf_message_uuid):
        path = [leaf]
        while (parent := path[-1].parent_message_uuid) and parent != _ROOT:
            if parent not in by_id or len(path) == len(messages):
                raise InvalidInput(
                    f"message {path[-1].uuid:.80} does not lead back to a first one."
                )
            path.append(by_id[parent])
        found.append(path[::-1])
    if len({each.uuid for path in found for each in path}) < len(messages):
        raise InvalidInput("chat_messages: some share a uuid, or are their own ancestors.")
    return found


def _message(message: _ExportedMessage) -> Json:
    documents = [
        {
            "type": "document",
            "source": {
                "type": "text",
                "media_type": "text/plain",
                "data": each.extracted_content or "",
            },
            "title": each.file_name or None,
        }
        for each in message.attachments or ()
    ]
    blocks = [
        {name: value for name, value in block.items() if name not in _OF_THE_PAGE}
        for block in message.content or [{"type": "text", "text": message.text or ""}]
    ]
    role = "user" if message.sender == "human" else "assistant"
    return {"role": role, "content": documents + blocks}


READER = Reader("the claude.ai export", _accepts, _read)
