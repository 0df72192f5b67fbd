"""Stored messages, and the state that a branch carries from one request to the next."""

from typing import Literal

import msgspec

from store.context import wire
from store.context.blocks import Facts, read_facts

# Who put a message into the transcript. OnRecord itself writes the last five.
Origin = Literal["caller", "model", "gateway", "import", "note", "closure", "tool", "repair", "pin"]


class Body(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A message's bytes as they arrived. Several places in the tree can share one body."""

    raw: bytes
    facts: Facts

    @classmethod
    def of(cls, raw: bytes, where: str = "message") -> "Body":
        return cls(raw, read_facts(raw, where))


class Ending(msgspec.Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """How a reply stopped. `cancelled` is OnRecord's own reason; the rest are the API's."""

    stop_reason: str = ""
    unfinished: tuple[int, ...] = ()  # Blocks that the stop cut short.


NO_ENDING = Ending()


class Message(msgspec.Struct, frozen=True, gc=False):
    number: int  # Rises along every path, with gaps where other branches took numbers.
    parent: int  # 0 for a root.
    depth: int  # How many messages precede it on its path.
    body: int
    raw: bytes
    facts: Facts
    ending: Ending = NO_ENDING

    @property
    def output_config(self) -> object:
        """What a system message sets for the turns after it, such as the effort; else None."""
        is_system = self.facts.role == "system"
        return wire.decode(self.raw, dict).get("output_config") if is_system else None


class BranchState(msgspec.Struct, array_like=True, frozen=True, omit_defaults=True):
    """All that the next request needs to know of a path, so that nothing older has to be read.

    It is stored with the messages, so a branch inherits only what came before its own fork.
    """

    root: int = 0
    start: int = 0  # The oldest message of the unbroken run that is still sent.
    prefix: int = 0  # The settings version whose system prompt and tools the last reply had.
    context_tokens: int = 0  # As the last reply reported them, its own output included.
    summary: int = 0
    # System messages before `start` that are still in force, each with the message after it.
    carried: dict[int, int] = {}
    unbound_through: int = 0  # Thinking up to this message may fail its binding check.
    stripped_through: int = 0  # Thinking up to this message is left out of requests.
    container: str = ""
    container_expires: float = 0
    tool_changes_through: int = 0  # A signed summary stands in for those up to this message.
    relayed_through: int = 0  # The last message with markers from somebody else's request.
    rewritten_by: int = 0  # The last call on the path, if its client rewrote the history.
    pin_tools: int = 0  # A checksum of the names of the tools whose results are pinned.
    pinned_through: int = 0  # Their results up to this message have been given pins.

    def frames_like(self, other: "BranchState") -> bool:
        """Whether both send the same older messages in the same form."""
        return (
            self.start == other.start
            and self.summary == other.summary
            and self.carried == other.carried
            and self.stripped_through == other.stripped_through
        )
