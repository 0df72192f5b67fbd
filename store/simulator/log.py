"""The ground truth: each request that arrived, and what the model saw in each pass over it."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

from store.simulator.blocks import BLOCK_TOKENS, CALL_TYPES, THINKING_TYPES, Block, Json
from store.simulator.request import Request

State = Literal["seen", "cleared", "compacted", "dropped", "hidden"]
PassKind = Literal["compaction", "message"]

PLACEHOLDER = "[cleared]"


@dataclass(repr=False)
class Seen:
    """One reading of the context: the summariser's (`compaction`) or the answerer's (`message`)."""

    kind: PassKind
    model: str
    source: Request
    blocks: list[Block]
    removed: dict[Block, State]
    definitions: dict[str, Block]

    def __repr__(self) -> str:
        return f"Seen({self.kind!r}, {self.model!r}, tokens={self.tokens})"

    @property
    def request(self) -> Json:
        """The request body, with the history of its thread if it has one."""
        return self.source.json

    @property
    def tools(self) -> list[str]:
        return list(self.definitions)

    @cached_property
    def states(self) -> dict[tuple[int, int], State]:
        """The state of each block of the request, by message and block index."""
        return {
            (block.message, block.index): self.removed.get(block, "seen")
            for block in self.source.blocks
            if block.message >= 0
        }

    @cached_property
    def shown(self) -> list[Block]:
        """The blocks that take up room: those seen, and cleared calls and results."""
        return [
            block
            for block in self.blocks
            if (state := self.removed.get(block)) is None
            or (state == "cleared" and block.type not in THINKING_TYPES)
        ]

    @cached_property
    def prompt(self) -> list[Block]:
        return [*self.definitions.values(), *self.source.system, *self.shown]

    def size_of(self, block: Block) -> int:
        return BLOCK_TOKENS if block in self.removed else block.tokens

    @cached_property
    def tokens(self) -> int:
        return sum(map(self.size_of, self.prompt))

    @cached_property
    def text(self) -> str:
        """The system prompt and the messages, as the model read them."""
        blocks = (*self.source.system, *self.shown)
        return "\n".join(PLACEHOLDER if block in self.removed else block.text for block in blocks)

    @cached_property
    def messages(self) -> list[Json]:
        """The turns as the model read them, for a responder to act on."""
        return [
            {"role": role, "content": [self._render(block) for block in blocks]}
            for role, blocks in groupby(self.shown, lambda block: block.role)
        ]

    def _render(self, block: Block) -> Json:
        if block not in self.removed:
            return block.data
        stand_in: Json = {"input": {}} if block.type in CALL_TYPES else {"content": PLACEHOLDER}
        return block.data | stand_in


@dataclass
class Received:
    """A request and its outcome. `completed` says that the whole response went out.

    `json`, `betas`, `version` and `route` are as Anthropic's own API would have had them.
    """

    path: str
    headers: dict[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    sha256: str = field(init=False)
    betas: list[str] = field(init=False)
    version: str = field(init=False)
    route: str = field(init=False)
    platform: str = "anthropic"
    request_id: str = ""
    json: Any = field(default=None, repr=False)
    status: int | None = None
    error: str | None = None
    fault: str | None = None
    completed: bool = False
    passes: list[Seen] = field(default_factory=list)
    response: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.sha256 = hashlib.sha256(self.body).hexdigest()
        names = (name.strip() for name in self.headers.get("anthropic-beta", "").split(","))
        self.betas = [name for name in names if name]
        self.version = self.headers.get("anthropic-version", "2023-06-01")
        self.route = self.path

    def forget_content(self) -> None:
        self.body, self.json, self.response, self.passes, self.headers = b"", None, None, [], {}
