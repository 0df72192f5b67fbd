"""A gateway or imported request, split into its messages and the bytes around them.

Splitting is one scan. A message is parsed only when asked for, and history seldom is.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import msgspec
from msgspec.structs import replace

from store.context import claude_code, credentials, headers, wire
from store.context.blocks import Facts, read_facts
from store.context.headers import BETA, read_betas
from store.context.lenient import as_text, dig
from store.context.platforms import PLATFORMS
from store.context.platforms.base import Address
from store.context.requests.recipe import Recipe
from store.context.requests.refusals import MAX_MESSAGES
from store.context.wire import Json
from store.errors import InvalidInput, TooLarge
from store.ingest import matching

_SEPARATOR = re.compile(rb"\s*,\s*")
_MAX_LOOKALIKES = 16
_HELD_BY_THREAD = ("system", "tools")
# These concern one request, or are refused in a conversation's settings.
_NOT_SETTINGS = frozenset(
    {"messages", "betas", "stream", "thread", "compaction", "resumption", "diagnostics"}
    | {"fallback_credit_token", "temperature", "top_p", "top_k", *headers.FIELDS}
)


class UnreadableMessages(InvalidInput):
    """An item of `messages` lacks a message's shape."""


class _MessagesField(msgspec.Struct):
    messages: list[msgspec.Raw] = []


class _RoleField(msgspec.Struct):
    role: str


@dataclass(slots=True)
class Incoming:
    """The request as it is recorded: MCP tokens are masked in all but `tokens`."""

    body: bytes
    digest: bytes
    raws: list[bytes]
    frame: Recipe  # All of the recipe that the bytes alone decide.
    settings: Json
    tokens: list[str] = field(default_factory=list, repr=False)
    _facts: dict[int, Facts] = field(default_factory=dict)
    _words: dict[int, list[str]] = field(default_factory=dict)
    _identities: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        body: bytes,
        sent: Mapping[str, str],
        adjustments: Sequence[str] = (),
        address: Address | None = None,
    ) -> Self:
        """Split a body that came with these headers. InvalidInput unless it is a JSON object."""
        betas = tuple(read_betas(sent.get("anthropic-beta", "")))
        frame = Recipe("", "", (), (), betas=betas, headers=headers.recorded(sent))
        found = cls._split(body, replace(frame, adjustments=dict.fromkeys(adjustments, ())))
        if address:
            found._address(address, sent)
        frame, tokens = found.frame.masked()
        if not tokens:
            return found
        body = frame.join(found.raws)
        return cls(body, hashlib.sha256(body).digest(), found.raws, frame, frame.settings(), tokens)

    @classmethod
    def _split(cls, body: bytes, frame: Recipe) -> Self:
        blank = cls(body, hashlib.sha256(body).digest(), [], frame, {})
        try:
            raws = list(map(bytes, msgspec.json.decode(body, type=_MessagesField).messages))
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            raws = []
        if not raws:
            return blank.unsplit()
        if len(raws) > MAX_MESSAGES:
            raise TooLarge(f"messages: at most {MAX_MESSAGES:,} can be sent at once.")
        start = -1
        # The first message's bytes may also stand earlier, say as an example in a tool's schema.
        for _ in range(_MAX_LOOKALIKES):
            start = body.find(raws[0], start + 1)
            if framed := _frame(frame, body, raws, start):
                return cls(body, blank.digest, raws, *framed)
        raise InvalidInput("body: its first message is repeated too often outside `messages`.")

    def _address(self, address: Address, sent: Mapping[str, str]) -> None:
        """Read the request as the platform at this address does."""
        prefixes = PLATFORMS[address.platform].own_headers
        own = {name: value for name, value in sent.items() if name.startswith(prefixes)}
        meant = address.headers(self.settings, sent)
        betas, recorded = tuple(read_betas(meant.get(BETA, ""))), headers.recorded(meant) | own
        self.frame = replace(self.frame, address=address, betas=betas, headers=recorded)
        self.settings = address.settings(self.settings)

    def unsplit(self) -> Self:
        """The request without splitting, for when its messages cannot be read."""
        settings = wire.decode_object(self.body)
        adjustments = dict(self.frame.adjustments)
        if settings.pop("messages", []) != []:
            adjustments["unreadable_messages"] = ()
        frame = replace(
            self.frame, before=self.body.decode(), after="", separators={}, adjustments=adjustments
        )
        settings = frame.address.settings(settings) if frame.address else settings
        return type(self)(self.body, self.digest, [], frame, settings, self.tokens)

    @property
    def thread_parent(self) -> str | None:
        """The id of the response that this request continues, if it is part of a thread."""
        if dig(self.settings, "thread", "type") != "continue":
            return None
        return as_text(dig(self.settings, "thread", "previous_message_id"))

    def facts(self, position: int) -> Facts:
        if position not in self._facts:
            try:
                self._facts[position] = read_facts(self.raws[position], f"messages.{position}")
            except InvalidInput as error:
                raise UnreadableMessages(str(error)) from None
        return self._facts[position]

    def identity(self, position: int) -> bytes:
        if position not in self._identities:
            self.facts(position)
            self._identities[position] = matching.identity(self.raws[position])
        return self._identities[position]

    def words(self, position: int) -> list[str]:
        if position not in self._words:
            self.facts(position)
            self._words[position] = matching.block_words(self.raws[position])
        return self._words[position]

    def is_reply(self, position: int) -> bool:
        try:
            return wire.decode(self.raws[position], _RoleField).role == "assistant"
        except InvalidInput as error:
            raise UnreadableMessages(str(error)) from None

    def lasting_settings(self, inherited: str = "") -> bytes:
        """The request's settings in the form that a native run can go on from."""
        given = _fields(self.frame, inherited)
        given = self.frame.address.settings(given) if self.frame.address else given
        kept: Json = {name: raw for name, raw in given.items() if name not in _NOT_SETTINGS}
        if claude_code.strips_attribution(self.settings, self.frame.address):
            # It differs in each request, and would make each a new version of the settings.
            kept["system"] = wire.decode(bytes(kept["system"]), list[msgspec.Raw])[1:]
        container = self.settings.get("container")
        kept.pop("container", None)  # Its id expires; BranchState carries the live one.
        if isinstance(container, dict) and container.keys() - {"id"}:
            kept["container"] = {name: item for name, item in container.items() if name != "id"}
        if betas := [beta for beta in self.frame.betas if not beta.startswith("message-threads-")]:
            kept["betas"] = betas
        raw = wire.encode(kept | headers.to_settings(self.frame.headers))
        return credentials.unmask(raw, self.tokens) if self.tokens else raw


def held_settings(parent: Recipe) -> str:
    """The settings that a thread inherits from the request that it continues."""
    given = _fields(parent, parent.inherited)
    return wire.encode({name: given[name] for name in _HELD_BY_THREAD if name in given}).decode()


def _fields(recipe: Recipe, inherited: str) -> dict[str, msgspec.Raw]:
    own = wire.fields((recipe.before + recipe.after).encode())
    return wire.fields(inherited.encode() or b"{}") | own


def _frame(blank: Recipe, body: bytes, raws: list[bytes], start: int) -> tuple[Recipe, Json] | None:
    """The bytes around the messages, if they are the ones that begin at `start`."""
    gaps, end = [], start + len(raws[0])
    for raw in raws[1:]:
        gap = _SEPARATOR.match(body, end)
        if gap is None or not body.startswith(raw, gap.end()):
            return None
        gaps.append(gap[0])
        end = gap.end() + len(raw)
    before, after = body[:start], body[end:]
    if not (before.rstrip().endswith(b"[") and after.lstrip().startswith(b"]")):
        return None
    settings = wire.decode_object(before + after)
    if settings.pop("messages") != []:
        return None
    usual = gaps[0] if gaps else b","
    unusual = {place: gap.decode() for place, gap in enumerate(gaps) if gap != usual}
    frame = replace(blank, before=before.decode(), after=after.decode())
    return replace(frame, separator=usual.decode(), separators=unusual), settings
