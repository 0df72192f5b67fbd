"""Types that requests share, and OpenAPI schemas for the JSON that is kept as raw bytes."""

from typing import Annotated, Literal

import msgspec

_BLOCK = {"type": "object", "required": ["type"], "properties": {"type": {"type": "string"}}}
_MESSAGE = {
    "description": "A message of the Messages API. Unknown fields and block types are kept. A user"
    " token sends only the role `user`, with text, images, PDFs, and text or CSV files.",
    "type": "object",
    "required": ["role"],
    "properties": {
        "role": {"enum": ["user", "assistant", "system"]},
        "content": {"anyOf": [{"type": "string"}, {"type": "array", "items": _BLOCK}]},
    },
    "examples": [{"role": "user", "content": "Hello"}],
}
_SETTINGS = {
    "description": "A Messages request without `messages` and `stream`, plus `betas`.",
    "type": "object",
    "required": ["model", "max_tokens"],
    "properties": {
        "model": {"type": "string"},
        "max_tokens": {"type": "integer", "minimum": 1},
        "betas": {"type": "array", "items": {"type": "string"}},
    },
    "examples": [{"model": "claude-sonnet-5-5", "max_tokens": 1024}],
}

MESSAGES_REQUEST = {
    "description": "A request of the Messages API, in full. It is passed on unchanged.",
    "type": "object",
    "required": ["model", "messages"],
    "properties": {"model": {"type": "string"}, "messages": {"type": "array", "items": _MESSAGE}},
    "examples": [
        {"model": "claude-sonnet-5-5", "max_tokens": 1024, "messages": _MESSAGE["examples"]}
    ],
}

Form = Annotated[
    Literal["full", "display"],
    msgspec.Meta(description="A user token gets the display form, whatever it asks for."),
]
RawMessage = Annotated[msgspec.Raw, msgspec.Meta(extra_json_schema=_MESSAGE)]
RawSettings = Annotated[msgspec.Raw, msgspec.Meta(extra_json_schema=_SETTINGS)]


class Input(msgspec.Struct, forbid_unknown_fields=True):
    """A request body. A field that is not known is refused, since it would do nothing."""
