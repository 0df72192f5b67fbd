"""What the documentation says of each model. A model that is not listed has no known traits."""

import re
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class Traits:
    """What a model is documented to do. None means that no source says."""

    keeps_thinking: bool | None = None  # Earlier turns' thinking, when no edit says otherwise.
    binds_thinking: bool | None = None  # Checks that a thinking block's prefix is unchanged.
    compacts: bool | None = None
    system_messages: bool | None = None
    context_tokens: int | None = None


_SHORT = 200_000
_LONG = 1_000_000
_TRAITS = {
    "claude-3-7-sonnet": Traits(False, False, False, False, _SHORT),
    "claude-haiku-4-5": Traits(False, False, None, False, _SHORT),
    "claude-haiku-5-5": Traits(True, True, True, True, _LONG),
    "claude-sonnet-4": Traits(False, False, False, False, _SHORT),
    "claude-sonnet-4-0": Traits(False, False, False, False, _SHORT),
    "claude-sonnet-4-5": Traits(False, False, False, False, _SHORT),
    "claude-sonnet-4-6": Traits(True, False, True, False, _LONG),
    "claude-sonnet-5": Traits(True, False, True, False, _LONG),
    "claude-sonnet-5-5": Traits(True, True, True, True, _LONG),
    "claude-sonnet-5-6": Traits(True, True, None, True, _LONG),
    "claude-opus-4": Traits(False, False, False, False, _SHORT),
    "claude-opus-4-0": Traits(False, False, False, False, _SHORT),
    "claude-opus-4-1": Traits(False, False, False, False, _SHORT),
    "claude-opus-4-5": Traits(True, False, False, False, _SHORT),
    "claude-opus-4-6": Traits(True, False, True, False, _LONG),
    "claude-opus-4-7": Traits(True, False, True, False, _LONG),
    "claude-opus-4-8": Traits(True, False, True, True, _LONG),
    "claude-opus-5": Traits(True, False, True, True, _LONG),
    "claude-opus-5-5": Traits(True, True, True, True, _LONG),
    "claude-opus-5-6": Traits(True, True, None, True, _LONG),
    **{
        f"claude-{family}-{number}": Traits(True, number != "5", True, True, _LONG)
        for family in ("fable", "mythos")
        for number in ("5", "5-1", "5-2")
    },
}
# A model, a geographic profile of it, or the ARN of either.
BEDROCK_ID = re.compile(
    r"(?:arn:aws[\w-]*:bedrock:[\w-]*:\d*:(?:inference-profile|foundation-model)/)?"
    r"(?:(?P<profile>[a-z-]+)\.)?"
    r"(?P<bare>anthropic\.(?P<model>claude-[a-z\d-]{1,80}?)(?:-v\d+)?(?::[\w:]+)?)"
)
VERTEX_ID = re.compile(r"(?P<model>claude-[a-z\d-]{1,80}?)(?:-v\d+)?@(?:(?P<date>\d{8})|[a-z]+)")
_SNAPSHOT = re.compile(r"-(\d{8}|latest)$")
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:-(\d{1,2}))?(?:-|$)")


def first_party_id(model: str) -> str:
    """The id that Anthropic's own API has for a model's id on Bedrock or Vertex."""
    if "." in model and (found := BEDROCK_ID.fullmatch(model)):
        return found["model"]
    if "@" in model and (found := VERTEX_ID.fullmatch(model)):
        return "-".join(filter(None, found.group("model", "date")))
    return model


@lru_cache(maxsize=256)
def base_name(model: str) -> str:
    """A model's name, without its snapshot date or anything that a platform adds."""
    return _SNAPSHOT.sub("", first_party_id(model))


def is_documented(model: str) -> bool:
    """Whether an id says which model it is, and that model's traits are known."""
    return base_name(model) in _TRAITS


def version(model: str) -> tuple[int, int]:
    """The number in a model's id, or (0, 0) if it has none."""
    match = _VERSION.match(first_party_id(model))
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def traits(model: str) -> Traits:
    return _TRAITS.get(model) or _TRAITS.get(base_name(model)) or Traits()
