"""What of a conversation is the person's own: what they and the assistant said, and attachments.

As with what a user token is shown, it is built up from what is allowed, so a new kind of block
stays out.
"""

import hashlib
import mimetypes
import re
from collections.abc import Collection
from datetime import datetime
from typing import Literal

import msgspec

from store.context import display, text
from store.context.display import DisplayText, Link
from store.context.lenient import as_text, dig
from store.context.wire import Json

# Agents put their own instructions into the user's turn under this tag.
_REMINDER = re.compile(r"<system-reminder>.*?(</system-reminder>|\Z)", re.DOTALL)
_UNSAFE = re.compile(r"[^A-Za-z0-9._-]+")


class OwnText(msgspec.Struct, tag="text", omit_defaults=True):
    text: str
    citations: list[Link] = []


class OwnAttachment(msgspec.Struct, tag="attachment", omit_defaults=True):
    name: str = ""
    media_type: str = ""
    file: str = ""  # Its path in the zip file. Empty if its bytes are not stored.
    url: str = ""
    file_id: str = ""
    data: bytes = b""  # Only until it has been written as `file`.


class OwnFeedback(msgspec.Struct):
    rating: str | None
    comment: str | None


class OwnMessage(msgspec.Struct, omit_defaults=True):
    id: str | None  # None for a message that was sent and never joined the conversation.
    follows: str | None  # The last message before it that is in the export.
    role: str
    status: Literal["current", "earlier_version", "not_delivered"]
    created_at: datetime
    content: list[OwnText | OwnAttachment]
    feedback: OwnFeedback | None = None


class OwnConversation(msgspec.Struct):
    id: str
    title: str | None
    parent_id: str | None
    hidden: bool
    created_at: datetime
    updated_at: datetime


class OwnMemory(msgspec.Struct):
    path: str
    text: str
    conversation_id: str | None  # None in the folder that all the person's conversations share.
    updated_at: datetime


class ExportIndex(msgspec.Struct):
    user: str
    exported_at: datetime
    conversations: list[OwnConversation] = []
    uploads: list[OwnAttachment] = []
    memory_files: int = 0


class ContentFilter:
    """Picks the person's own content out of their messages, which it is given oldest first."""

    def __init__(self) -> None:
        self._said: set[bytes] = set()

    def content(
        self,
        raw: bytes,
        role: str,
        origin: str,
        unsaid: Collection[int] = (),
        is_only_copy: bool = False,
    ) -> list[OwnText | OwnAttachment]:
        found = []
        said = display.said(role, text.blocks_of(raw), origin, unsaid)
        for part in filter(None, (_part(role, block) for block in said)):
            digest = hashlib.sha256(msgspec.msgpack.encode(part)).digest()[:16]
            # Repairs stored by 0.1.0 mark nothing `unsaid`, so the original decides if it is here.
            if origin != "repair" or is_only_copy or digest in self._said:
                self._said.add(digest)
                found.append(part)
        return found


def file_name(number: int, name: str, media_type: str) -> str:
    """A path for an attachment that is safe to unpack anywhere."""
    safe = _UNSAFE.sub("_", name)[-80:].strip("._")
    ending = mimetypes.guess_extension(media_type) or ""
    whole = "-".join(filter(None, (str(number), safe)))
    return f"attachments/{whole}{'' if whole.lower().endswith(ending) else ending}"


def _part(role: str, block: Json) -> OwnText | OwnAttachment | None:
    name = as_text(block.get("title"))
    match display.blocks(role, [block]):
        case [DisplayText() as said]:
            words = _REMINDER.sub("", said.text) if role == "user" else said.text
            return OwnText(words, said.citations) if words.strip() else None
        case [display.InlineImage(source=source) | display.InlineDocument(source=source)]:
            data = source.data.encode() if isinstance(source.data, str) else source.data
            return OwnAttachment(name, source.media_type, data=data)
    if block.get("type") == "container_upload":
        return OwnAttachment(file_id=as_text(block.get("file_id")))
    if block.get("type") not in ("image", "document"):
        return None
    match dig(block, "source", "type"):
        case "url":
            return OwnAttachment(name, url=as_text(dig(block, "source", "url")))
        case "file":
            return OwnAttachment(name, file_id=as_text(dig(block, "source", "file_id")))
        case "text" | "content":
            words = text.readable({"source": block["source"]})
            return OwnAttachment(name, "text/plain", data=words.encode(errors="replace"))
    return OwnAttachment(name)
