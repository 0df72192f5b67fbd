"""Estimating the tokens of images and PDFs, which the API does not read as text."""

from store.context import wire
from store.context.blocks import HAS_MEDIA, HAS_REMOTE, Facts, nested_parts
from store.context.lenient import as_text, dig

_IMAGE_TOKENS = 4_800  # The API scales a larger image down to about this.
_PAGE_TOKENS = 3_000  # A page's text and its picture.
_PAGE_BYTES = 64_000  # A guess, in base64: pages of text take less, and scans more.
_REMOTE_PAGES = 10  # A guess for a document given by URL or file id.


def measure(raw: bytes, facts: Facts) -> tuple[int, int]:
    """The bytes that a message's media take up, and about how many tokens they are."""
    size = tokens = 0
    if any(block.flags & (HAS_MEDIA | HAS_REMOTE) for block in facts.blocks):
        for part in nested_parts(wire.decode_object(raw).get("content")):
            if dig(part, "source", "type") in ("base64", "url", "file"):
                data = len(as_text(part["source"].get("data")))
                pages = 1 + data // _PAGE_BYTES if data else _REMOTE_PAGES
                size += data
                tokens += _IMAGE_TOKENS if part.get("type") == "image" else pages * _PAGE_TOKENS
    return size, tokens
