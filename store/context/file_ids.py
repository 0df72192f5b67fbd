"""Finding the ids of files in messages."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from store.context.blocks import HAS_REMOTE, Facts, nested_parts
from store.context.lenient import as_text, dig
from store.context.text import blocks_of
from store.context.wire import Json

# The model reads a document or an image. Of the others it sees only what its code prints.
FileRole = Literal["document", "image", "container_upload", "output"]

_WITH_OUTPUTS = frozenset({"code_execution_tool_result", "bash_code_execution_tool_result"})
_ESCAPED_ASCII = re.compile(rb"\\u00([0-7][0-9a-fA-F])")
_FIELD = re.compile(rb'"file_id"\s*:\s*"([!#-~]+)"')


class FileReference(NamedTuple):
    block: int
    file_id: str
    role: FileRole


def in_message(raw: bytes, facts: Facts) -> list[FileReference]:
    """The files that a message refers to. One whose facts rule them out is not parsed."""
    for each in facts.blocks:  # A plain loop, since every message of a view passes through it.
        if each.flags & HAS_REMOTE or each.type in _WITH_OUTPUTS:
            break
    else:
        return []
    return [
        FileReference(block.index, file_id, role)
        for block, content in zip(facts.blocks, blocks_of(raw), strict=False)
        for _, file_id, role in in_block(content)
    ]


def in_block(block: Json) -> Iterator[tuple[Json, str, FileRole]]:
    """Each part of a block that refers to a file, with the file's id and role."""
    for part in nested_parts(block):
        kind = as_text(part.get("type"))
        if file_id := as_text(dig(part, "source", "file_id")):
            yield part, file_id, "image" if kind == "image" else "document"
        elif kind != "file" and (file_id := as_text(part.get("file_id"))):
            yield part, file_id, "output" if kind.endswith("_output") else "container_upload"


def in_bytes(data: bytes) -> set[str]:
    """Every value of a field `file_id`, for a request that may not be readable as messages."""
    if b"\\u00" in data:
        data = _ESCAPED_ASCII.sub(lambda found: bytes([int(found[1], 16)]), data)
    return {each.decode() for each in _FIELD.findall(data)}


def in_requested(raws: Iterable[bytes]) -> set[str]:
    """The ids in the messages of a request. A field of that name in a tool's input is not one."""
    suspects = (raw for raw in raws if b"file_id" in raw or b"\\u00" in raw)
    return {found[1] for raw in suspects for block in blocks_of(raw) for found in in_block(block)}
