"""What an end user may be shown, and what an end user may send.

Both are built up from the fields that are allowed, never pared down from what is there, so a field
or block type that the API adds tomorrow stays out.
"""

import codecs
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal

import msgspec

from store.context import wire
from store.context.lenient import as_text, dig, objects
from store.context.text import joined
from store.context.wire import Json
from store.errors import InvalidInput


class _Part(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class ImageSource(_Part):
    type: Literal["base64"]
    media_type: Literal["image/jpeg", "image/png", "image/gif", "image/webp"]
    data: Annotated[bytes, msgspec.Meta(min_length=1)]


class EncodedSource(_Part, tag="base64"):
    media_type: Literal["application/pdf", "text/plain", "text/csv"]
    data: Annotated[bytes, msgspec.Meta(min_length=1)]


class TextSource(_Part, tag="text"):
    media_type: Literal["text/plain", "text/csv"]
    data: str


class InlineImage(_Part, tag="image"):
    source: ImageSource


class InlineDocument(_Part, tag="document"):
    source: EncodedSource | TextSource
    title: Annotated[str, msgspec.Meta(min_length=1, max_length=500)] | None = None


class UserText(_Part, tag="text"):
    text: str


class UserMessage(_Part):
    """All that a user token may send."""

    role: Literal["user"]
    content: str | list[UserText | InlineImage | InlineDocument]


class Link(_Part):
    url: str
    title: str


class DisplayText(_Part, tag="text"):
    text: str
    citations: list[Link] = []


DisplayBlock = DisplayText | InlineImage | InlineDocument

# OnRecord's own additions speak in the user's role, but the user did not say them.
NOT_SAID = ("note", "pin", "closure", "tool")
_ATTACHMENTS: dict[str, type[InlineImage | InlineDocument]] = {
    "image": InlineImage,
    "document": InlineDocument,
}
# The API takes text as text/plain alone, so a document's `context` keeps its kind. It also tells
# the user's own files from those that the product's server adds, which the user may not see.
_ATTACHED = {
    "text/plain": "A text file that the user attached.",
    "text/csv": "A CSV file that the user attached.",
}


def from_user(raw: bytes | msgspec.Raw, where: str) -> bytes:
    """A user's message, encoded afresh: a repeated key could mean something else to the API."""
    message = wire.decode(raw, UserMessage, where)
    if isinstance(message.content, str):
        return wire.encode(message)
    content = [_for_api(part, f"{where}.content.{n}") for n, part in enumerate(message.content)]
    return wire.encode({"role": message.role, "content": content})


def said(role: str, content: Any, origin: str, unsaid: Collection[int]) -> list[Json]:
    """A user's or the assistant's blocks, but for those at the places `unsaid`."""
    if role not in ("user", "assistant") or origin in NOT_SAID:
        return []
    given = [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)
    return [block for n, block in enumerate(given) if n not in unsaid]


def blocks(
    role: str, content: Any, origin: str = "caller", unsaid: Collection[int] = ()
) -> list[DisplayBlock]:
    """What there is to show of a message."""
    return [shown for block in said(role, content, origin, unsaid) if (shown := _block(block))]


def newly_shown(content: Iterable[Json], before: Iterable[Json]) -> tuple[int, ...]:
    """The places of the blocks that would show words or a file that `before` does not."""
    known = {None, *map(_substance, before)}
    return tuple(n for n, block in enumerate(content) if _substance(block) not in known)


def text_delta(event: Json) -> Json | None:
    """The text that one of the model's events adds to the reply, as a delta."""
    match event.get("type"):
        case "content_block_delta" if dig(event, "delta", "type") == "text_delta":
            text = as_text(event["delta"].get("text"))
        case "content_block_start":
            text = joined([event.get("content_block")])
        case "message_start":
            text = joined(dig(event, "message", "content"))
        case _:
            return None
    delta = {"type": "text_delta", "text": text}
    shown = {"type": "content_block_delta", "index": event.get("index", 0), "delta": delta}
    return shown if text else None


def _for_api(part: UserText | InlineImage | InlineDocument, where: str) -> object:
    if not isinstance(part, InlineDocument) or part.source.media_type not in _ATTACHED:
        return part
    data = part.source.data
    if isinstance(data, bytes):
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            data = data.decode("utf-16" if is_wide else "utf-8")
        except UnicodeDecodeError:
            raise InvalidInput(f"{where}: the file is not UTF-8 text. Save it as that.") from None
    data = data.removeprefix("\ufeff")
    if not data.strip() or "\x00" in data:
        raise InvalidInput(f"{where}: the file is empty, or is not text.")
    document = InlineDocument(TextSource("text/plain", data), part.title)
    return msgspec.to_builtins(document) | {"context": _ATTACHED[part.source.media_type]}


def _substance(block: Json) -> str | bytes | None:
    if shown := _block(block):
        return shown.text if isinstance(shown, DisplayText) else shown.source.data
    # A person's export has the attachments that the display form has no shape for.
    return wire.encode(block["source"]) if "source" in block else None


def _block(block: Json) -> DisplayBlock | None:
    if text := joined([block]):
        # Other citations quote documents and tool results, which the user may not have seen.
        links = [
            Link(as_text(cited.get("url")), as_text(cited.get("title")))
            for cited in objects(block.get("citations"))
            if cited.get("type") == "web_search_result_location"
        ]
        return DisplayText(text, links)
    if shape := _ATTACHMENTS.get(as_text(block.get("type"))):
        known = {name: block[name] for name in shape.__struct_fields__ if name in block}
        if dig(block, "source", "type") == "text":
            kind = next((k for k, said in _ATTACHED.items() if said == block.get("context")), None)
            known["source"] = block["source"] | {"media_type": kind}
        try:
            return msgspec.convert(known, shape)
        except msgspec.ValidationError:  # A URL, a file id or text that the product's server added.
            return None
    return None
