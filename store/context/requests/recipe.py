"""How to rebuild a request, byte for byte, from the stored bodies of its messages."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from store.context import credentials, ranges, wire
from store.context.headers import BETA
from store.context.history import resend
from store.context.history.resend import Cut
from store.context.message import Body, Message
from store.context.platforms.base import Address
from store.context.ranges import Ranges
from store.context.wire import Json

CLIENT = "client"  # The cause of whatever the application itself removed, changed or put in.
REPLAY = "replay"  # The source of a replay's calls, and the cause of what one left out itself.


class Omission(msgspec.Struct, frozen=True, gc=False):
    """A stretch of the transcript that a request did not carry."""

    first: int
    last: int
    count: int
    reason: str


class Source(msgspec.Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """The blocks of the transcript that one sent block stands for; none for the client's own."""

    message: int = 0
    blocks: tuple[int, ...] = ()
    changed: bool = False  # It only takes their place, as a blanked result does.


class ReplayLink(msgspec.Struct, frozen=True, omit_defaults=True):
    """What ties a sample to its replay, whose calls are the as-was samples, then the restored."""

    of: int  # The original call.
    first: int  # The replay's first call.
    samples: int  # Of each request.
    chosen: tuple[tuple[int, int, str], ...] = ()  # To restore: message, index and type.
    removed: dict[int, tuple[int, ...]] = {}  # The part of `rewritten` that is the replay's doing.


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    before: str  # The request up to its first message.
    after: str  # The request after its last message.
    messages: Ranges  # In the order sent; 0 for one that is not in the transcript.
    bodies: Ranges
    separator: str = ","
    cuts: dict[int, Cut] = {}  # This and `literals` are keyed by position in the request.
    literals: dict[int, str] = {}
    betas: tuple[str, ...] = ()
    adjustments: dict[str, Ranges] = {}  # Name -> the messages that it touched, if any.
    omitted: tuple[Omission, ...] = ()
    summary: int = 0  # The message whose summary stands in for what was compacted.
    held: int = 0  # Leading messages that a server-side thread held: read, but not in the bytes.
    inherited: str = ""  # The settings that such a thread held, as a JSON object.
    separators: dict[int, str] = {}  # Any that differ, by the place in the bytes that they follow.
    headers: dict[str, str] = {}  # Those besides the betas that change what the request means.
    address: Address | None = None  # None for Anthropic's own API, and where a log does not say.
    # What a client rewrote. The keys stay the same from call to call, so little is stored anew.
    sources: dict[int, tuple[Source, ...]] = {}  # By body, for each of its blocks.
    rewritten: dict[int, tuple[int, ...]] = {}  # By message: its blocks that it removed or changed.
    replay: ReplayLink | None = None

    @property
    def is_side_request(self) -> bool:
        return "side_request" in self.adjustments

    @property
    def cleared_by_client(self) -> int:
        """How many blocks the client removed or changed. A message left out counts as one."""
        if self.is_side_request or not (self.rewritten or self.omitted):
            return 0
        trimmed = sum(each.count for each in self.omitted if each.reason == CLIENT)
        # A replay sends the original's summary without the answer that followed it.
        answer = self.rewritten.get(self.summary, ()) if self.replay else ()
        return trimmed + sum(map(len, self.rewritten.values())) - len(answer)

    def remover(self, message: int, index: int) -> str:
        """Who removed or changed a block that `rewritten` lists."""
        return REPLAY if self.replay and index in self.replay.removed.get(message, ()) else CLIENT

    def all_headers(self) -> dict[str, str]:
        return self.headers | ({BETA: ",".join(self.betas)} if self.betas else {})

    def masked(self) -> tuple["Recipe", list[str]]:
        """The recipe with its MCP tokens masked, and those tokens."""
        data, tokens = credentials.mask(self._frame())
        noted = self.adjustments | {"credentials_masked": ()}
        return replace(self._with_frame(data), adjustments=noted) if tokens else self, tokens

    def unmasked(self, tokens: Sequence[str]) -> "Recipe":
        return self._with_frame(credentials.unmask(self._frame(), tokens))

    def settings(self) -> Json:
        """The request as the API read it, without its messages."""
        values: Json = wire.decode((self.before + self.after).encode(), dict)
        values.pop("messages", None)
        values = self.address.settings(values) if self.address else values
        return wire.decode(self.inherited.encode(), dict) | values if self.inherited else values

    def contents(self, bodies: Mapping[int, Body]) -> list[Body]:
        """Each message's bytes and facts as they were sent."""
        contents = [
            bodies[number] if number else Body.of(self.literals[position].encode())
            for position, number in enumerate(ranges.expand(self.bodies))
        ]
        for position, cut in self.cuts.items():
            contents[position] = resend.cut_message(contents[position], cut)
        return contents

    def sent(self, bodies: Mapping[int, Body]) -> list[Message]:
        """The messages as sent. Their places in the tree are not filled in."""
        numbers = ranges.expand(self.messages), ranges.expand(self.bodies)
        return [
            Message(number, 0, 0, body, each.raw, each.facts)
            for number, body, each in zip(*numbers, self.contents(bodies), strict=True)
        ]

    def join(self, raws: Sequence[bytes]) -> bytes:
        """The request's bytes, made with one copy of the messages."""
        parts = list(raws[self.held :]) or [b""]
        parts[0] = self.before.encode() + parts[0]
        parts[-1] += self.after.encode()
        if not self.separators:
            return self.separator.encode().join(parts)
        for place in range(len(parts) - 1):
            parts[place] += self.separators.get(place, self.separator).encode()
        return b"".join(parts)

    def _frame(self) -> bytes:
        """The bytes around the messages. A NUL, which no JSON holds, marks their place."""
        return f"{self.before}\0{self.after}".encode()

    def _with_frame(self, frame: bytes) -> "Recipe":
        before, _, after = frame.decode().partition("\0")
        return replace(self, before=before, after=after)
