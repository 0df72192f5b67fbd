"""The files that the model was given, as views and questions need them."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

from store.context import file_ids, wire
from store.context.blocks import HAS_REMOTE, content_blocks, nested_parts, read_facts
from store.context.file_ids import FileRole
from store.context.message import Body, Message
from store.context.text import blocks_of
from store.context.view import Sent
from store.context.view.outline import OPAQUE
from store.files import content, files
from store.files.files import FileReport
from store.records.snapshot import Snapshot

AnyMessage = TypeVar("AnyMessage", Body, Message, Sent)

_TEXT_IN_VIEW_BYTES = 4 << 20  # For all of one view's files.


class GivenFile(FileReport, kw_only=True):
    """A file that a block refers to. The block's own state says whether the model had it."""

    message_id: str
    index: int
    role: FileRole
    text: str | None = None  # Of a text document, unless it is very long.


async def in_messages(snapshot: Snapshot, messages: Iterable[Sent]) -> list[GivenFile]:
    places = [(m.id, each) for m in messages for each in file_ids.in_message(m.raw, m.facts)]
    database, named = snapshot.database, {each.file_id for _, each in places}
    rows = await files.find(database, snapshot.row.tenant, named)
    given, room = [], _TEXT_IN_VIEW_BYTES
    for message_id, (index, file_id, role) in places:
        report = FileReport(file_id=file_id, content="not_on_record", upstream="unknown")
        text = None
        if row := rows.get(file_id):
            report = files.report(row)
            text = await content.text(database, row, room) if role == "document" else None
            room -= len(text or "")
        fields = msgspec.structs.asdict(report)
        given.append(GivenFile(**fields, message_id=message_id, index=index, role=role, text=text))
    return given


def has_unrecorded(messages: Iterable[Sent], given: Iterable[GivenFile]) -> bool:
    """Whether these messages have a URL, or a file whose bytes are not on record."""
    remote = (m for m in messages if any(block.flags & HAS_REMOTE for block in m.facts.blocks))
    return any(each.content != "on_record" and each.role != "output" for each in given) or any(
        part.get("type") == "url" for m in remote for part in nested_parts(blocks_of(m.raw))
    )


async def with_texts(
    snapshot: Snapshot, message: AnyMessage, limit: int = content.MAX_TEXT_BYTES
) -> AnyMessage:
    """A message as if each text document on record had been sent in it, not by its id."""
    if not any(block.flags & HAS_REMOTE for block in message.facts.blocks):
        return message
    whole = wire.decode(message.raw, dict)
    found = [each for block in content_blocks(whole) for each in file_ids.in_block(block)]
    rows = await files.find(snapshot.database, snapshot.row.tenant, {each[1] for each in found})
    for part, file_id, role in found:
        row = rows.get(file_id) if role == "document" else None
        if row and (text := await content.text(snapshot.database, row, limit)) is not None:
            part["source"] = {"type": "text", "data": text, "file_id": file_id}
    return msgspec.structs.replace(message, raw=wire.encode(whole))


async def readable_blocks(snapshot: Snapshot, message: Sent) -> list[int]:
    """The blocks with a file id in which `with_texts` leaves nothing that cannot be searched."""
    if not message.id or (whole := await with_texts(snapshot, message)) is message:
        return []
    pairs = zip(message.facts.blocks, read_facts(whole.raw).blocks, strict=True)
    return [sent.index for sent, read in pairs if not any(read.flags & flag for flag in OPAQUE)]
