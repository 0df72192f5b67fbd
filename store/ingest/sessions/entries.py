"""The entries of a Claude Code transcript, and the steps of the conversation that they make up.

A response is written as one entry for each block, and the results of its tool calls may stand
between them. The format is Claude Code's own and changes, so an unknown entry is never an error.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

import msgspec

from store.context import wire
from store.context.blocks import THINKING
from store.context.lenient import as_list, as_object, as_text, dig, objects
from store.context.message import Body
from store.context.wire import Json
from store.errors import InvalidInput

_SURROGATE = re.compile("[\ud800-\udfff]")
_YEARS = range(2000, 3000)  # Any other comes from a broken clock.
_NO_MODEL = "<synthetic>"  # Claude Code wrote the message itself, say to show an error.


@dataclass(slots=True)
class SessionEntry:
    line: bytes
    values: Json
    body: Body | None = None  # The message that it holds.
    fault: str = ""  # Why a message that it should hold cannot be read.
    copy: int = 0  # Without a uuid: which of the equal entries of its file it is, from 1.
    joined: Sequence["SessionEntry"] = ()  # Later entries whose blocks its body holds too.

    @classmethod
    def of(cls, line: bytes, where: str = "entry") -> "SessionEntry":
        """Raises InvalidInput unless the line is a JSON object."""
        data = readable(line)
        entry = cls(line, wire.decode_object(data, where))
        try:
            entry.body = _message(entry.values, data)
        except InvalidInput as error:
            entry.fault = str(error)
        return entry

    def text(self, *path: str) -> str:
        return as_text(dig(self.values, *path))

    @property
    def uuid(self) -> str:
        return self.text("uuid")

    @property
    def content_digest(self) -> bytes:
        return hashlib.sha256(msgspec.json.encode(self.values, order="sorted")).digest()

    @property
    def time(self) -> datetime | None:
        with suppress(msgspec.ValidationError):
            found = msgspec.convert(self.values.get("timestamp"), datetime)
            return found if found.year in _YEARS else None
        return None

    @property
    def is_boundary(self) -> bool:
        """Whether Claude Code replaced the history by a summary here."""
        return (self.text("type"), self.text("subtype")) == ("system", "compact_boundary")

    @property
    def is_summary(self) -> bool:
        return self.values.get("isCompactSummary") is True

    def tool_ids(self, kind: str) -> list[str]:
        blocks = self.body.facts.blocks if self.body else ()
        return [block.tool_use_id for block in blocks if block.type == kind]


@dataclass(slots=True)
class SplitReply:
    """One response, and the results of its tool calls."""

    id: str
    parts: list[SessionEntry] = field(default_factory=list)
    results: list[SessionEntry] = field(default_factory=list)

    def response(self) -> bytes:
        """The message as the API sent it. Only its last part has the final usage."""
        last = max(reversed(self.parts), key=_output_tokens)
        fields: Json = dict(wire.fields(wire.fields(readable(last.line))["message"]))
        if self.stop_reason:
            fields["stop_reason"] = self.stop_reason
        return wire.encode(fields | {"content": wire.array(_blocks(self.parts))})

    def message(self) -> Body:
        return _joined("assistant", self.parts)

    def answer(self) -> Body | None:
        """The results, in one message as the API wants them."""
        return _joined("user", self.results) if self.results else None

    def apart(self) -> list["Step"]:
        """The response and its results as two steps."""
        return [SplitReply(self.id, self.parts), *steps(self.results)]

    @property
    def stop_reason(self) -> str:
        reasons = (part.text("message", "stop_reason") for part in reversed(self.parts))
        return next(filter(None, reasons), "")

    @property
    def model(self) -> str:
        """The model that wrote it, if one did."""
        model = self.parts[-1].text("message", "model")
        return "" if model == _NO_MODEL else model

    @property
    def looks_whole(self) -> bool:
        """Whether it shows its own end. Some releases give every part the final stop reason."""
        calls = {each for part in self.parts for each in part.tool_ids("tool_use")}
        answered = {each for result in self.results for each in result.tool_ids("tool_result")}
        last = objects(dig(self.parts[-1].values, "message", "content"))[-1:]
        return (
            bool(calls or self.stop_reason != "tool_use")
            and bool(self.stop_reason)
            and calls <= answered
            and not any(block["type"] in THINKING for block in last)
        )


Step = SessionEntry | SplitReply


def steps(entries: Sequence[SessionEntry]) -> list[Step]:
    """Gather each response's parts and results at the place of its first part."""
    found: list[Step] = []
    replies: dict[str, SplitReply] = {}
    unanswered: dict[str, SplitReply] = {}
    strays: int | None = None  # The step with results of a reply that is not among the entries.
    for entry in entries:
        results = entry.tool_ids("tool_result")
        if entry.body and entry.body.facts.role == "assistant":
            name, strays = entry.text("message", "id"), None
            if not name or name not in replies:
                replies[name] = SplitReply(name)
                found.append(replies[name])
            replies[name].parts.append(entry)
            unanswered |= dict.fromkeys(entry.tool_ids("tool_use"), replies[name])
        elif asked := [unanswered.pop(each) for each in results if each in unanswered]:
            asked[0].results.append(entry)
        elif results and strays is not None:
            first, *others = *members(found[strays]), entry
            found[strays] = replace(first, body=_joined("user", [first, entry]), joined=others)
        else:
            strays = len(found) if results else strays
            found.append(entry)
    return found


def last_reply(found: Sequence[Step]) -> int | None:
    """The index of the reply that more parts could follow, since nobody has spoken after it."""
    for index in reversed(range(len(found))):
        step = found[index]
        if isinstance(step, SplitReply):
            return index
        is_prompt = step.body and step.text("type") == "user" and not step.values.get("isMeta")
        if step.is_boundary or (is_prompt and not step.tool_ids("tool_result")):
            break
    return None


def members(step: Step) -> list[SessionEntry]:
    return [*step.parts, *step.results] if isinstance(step, SplitReply) else [step, *step.joined]


def kept_by(boundary: SessionEntry) -> tuple[list[str], bool]:
    """The uuids that a compaction kept, and whether they are only the two ends of a stretch."""
    metadata = as_object(boundary.values.get("compactMetadata"))
    if listed := as_list(dig(metadata, "preservedMessages", "uuids")):
        return list(map(as_text, listed)), False
    ends = [as_text(dig(metadata, "preservedSegment", end)) for end in ("headUuid", "tailUuid")]
    return (ends, True) if all(ends) else ([], False)


def anchor_of(boundary: SessionEntry) -> str:
    """The uuid of the entry that the kept ones follow: the summary, or the boundary itself."""
    forms = ("preservedMessages", "preservedSegment")
    return next(
        filter(None, (boundary.text("compactMetadata", n, "anchorUuid") for n in forms)), ""
    )


def readable(line: bytes) -> bytes:
    """The line with U+FFFD for each half of a character, as JavaScript leaves in a cut string."""
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        with suppress(ValueError, RecursionError):
            text = json.dumps(json.loads(line), ensure_ascii=False, separators=(",", ":"))
            return _SURROGATE.sub("\ufffd", text).encode()
    return line


def _message(values: Json, data: bytes) -> Body | None:
    role, content = values.get("type"), None
    if role in ("user", "assistant"):
        if "content" not in as_object(values.get("message")):
            raise InvalidInput("message: must be an object with `content`.")
        content = wire.fields(wire.fields(data)["message"])["content"]
    elif dig(values, "attachment", "type") == "queued_command":  # Typed while the agent worked.
        role, content = "user", dig(values, "attachment", "prompt")
    return None if content is None else Body.of(wire.encode({"role": role, "content": content}))


def _joined(role: str, entries: Sequence[SessionEntry]) -> Body:
    return Body.of(wire.encode({"role": role, "content": wire.array(_blocks(entries))}))


def _blocks(entries: Sequence[SessionEntry]) -> list[bytes]:
    """The entries' blocks in order. An entry that repeats all before it stands in their place."""
    found: list[bytes] = []
    for body in filter(None, (entry.body for entry in entries)):
        content = wire.fields(body.raw)["content"]
        if bytes(content).startswith(b'"'):
            blocks = [wire.encode({"type": "text", "text": content})]
        else:
            blocks = list(map(bytes, wire.items(content)))
        found = blocks if blocks[: len(found)] == found else found + blocks
    return found


def _output_tokens(part: SessionEntry) -> int:
    count = dig(part.values, "message", "usage", "output_tokens")
    return count if isinstance(count, int) else 0
