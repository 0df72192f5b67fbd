"""Masking the MCP servers' tokens in a request or in settings. No other byte changes."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from store.context.lenient import objects
from store.context.wire import Json

MASK = "[OnRecord: credential removed]"

# Decoding would lose the formatting, and all but the last of a repeated key.
_LEXEME = re.compile(rb'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}\[\]]')
_ESCAPED_LETTER = re.compile(rb"\\u00[5-7]")  # A key may be spelt with these.
_CONTENT = ("messages", "tools", "output_config")  # What these hold is for the model to read.


def mask(data: bytes) -> tuple[bytes, list[str]]:
    """A JSON object with MASK in the place of each token, and the tokens in their order."""
    tokens = [msgspec.json.decode(found[0]) for found in _tokens(data)]
    return unmask(data, [MASK] * len(tokens)) if tokens else data, tokens


def unmask(data: bytes, tokens: Sequence[str]) -> bytes:
    """A JSON object with these tokens in the places of its own, if it has just as many."""
    places = list(_tokens(data))
    if len(places) != len(tokens):
        return data
    parts, end = [], 0
    for place, token in zip(places, tokens, strict=True):
        parts += [data[end : place.start()], msgspec.json.encode(token)]
        end = place.end()
    return b"".join([*parts, data[end:]])


def servers(settings: Json) -> list[tuple[str, str]]:
    """The name and URL of each server that has a token."""
    return [
        (str(server.get("name")), str(server.get("url")))
        for server in objects(settings.get("mcp_servers"))
        if isinstance(token := server.get("authorization_token"), str) and token
    ]


def _tokens(data: bytes) -> Iterator[re.Match[bytes]]:
    if b"authorization_token" not in data and not _ESCAPED_LETTER.search(data):
        return
    path: list[str] = []  # The key that is being read at each depth.
    for found in _LEXEME.finditer(data):
        if found[2]:
            path[-1] = msgspec.json.decode(found[1])
        elif not found[1]:
            path = [*path, ""] if found[0] in b"{[" else path[:-1]
        elif path[-1] == "authorization_token" and "mcp_servers" in path:
            yield from [found] if found[1] != b'""' and path[0] not in _CONTENT else []
