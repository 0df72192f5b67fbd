"""The next request of a conversation: its window inside its envelope."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from store.context import ranges
from store.context.history import resend
from store.context.history.markers import Allowance
from store.context.history.resend import Cut
from store.context.history.summaries import DEFAULT_TRIGGER
from store.context.history.window import FILLER, OPENING, Window
from store.context.lenient import as_text, dig
from store.context.message import BranchState, Message
from store.context.requests.envelope import BETAS, CACHE_LAST_MESSAGE, Needs, envelope
from store.context.requests.pinning import NO_PROTECTION, Protection, Sighting
from store.context.requests.recipe import Omission, Recipe
from store.context.settings import COMPACT, Settings
from store.context.view import Outline
from store.context.wire import Json

# A container that expires while the request is on its way is refused like one long gone.
_CONTAINER_MARGIN_SECONDS = 10
# Search and fetch run code of their own from their 2026 versions on.
_RUNS_CODE = re.compile(r"code_execution_|web_(search|fetch)_(?!2025)")
_FEATURES = frozenset({*BETAS, "compaction"})
_LEAVES_OUT_MESSAGES = (
    "empty_reply",
    "void_reply",
    "superseded_summary",
    "abandoned_server_call",
    "unfinished_block",
    "empty_block",
    "thinking_stripped",
    "declined_before_fallback",
)
_REACHES_BACK = frozenset(
    {
        "abandoned_server_call",
        "declined_before_fallback",
        "empty_block",
        "helper_fields",
        "unfinished_block",
        "void_reply",
    }
)

# What an earlier refusal of bound thinking has shown to be necessary.
Unbinding = Literal["drop", "strip"]


class Account(msgspec.Struct, frozen=True):
    """What is known of the upstream account, beyond the documentation."""

    binding_report: bool = True
    compacts: bool = False


class Request(msgspec.Struct, frozen=True):
    """All that recording a call needs to know of its request."""

    recipe: Recipe
    raws: list[bytes]
    digest: bytes
    size: int
    settings: Json
    outline: Outline
    sent: Sequence[Message] = ()  # Given only by `build`.
    pins: Sequence[Sighting] = ()  # Those that its view is to be checked for.

    @property
    def model(self) -> str:
        """The model that was asked for, by a name that tells which it is if one is known."""
        address = self.recipe.address
        return (address and address.known_as) or as_text(self.settings.get("model"))

    def body(self) -> bytes:
        return self.recipe.join(self.raws)

    def estimated_tokens(self, bytes_per_token: int) -> int:
        """The prompt's size without asking the API: its text by bytes, and its media apart."""
        size = self.size + sum(map(len, self.raws[: self.recipe.held]))
        return (size - self.outline.media_bytes) // bytes_per_token + self.outline.media_tokens

    def unmasked(self, tokens: Sequence[str]) -> "Request":
        """A request that `build` made, as it is sent: with the MCP tokens that the record lacks."""
        if not tokens:
            return self
        recipe = self.recipe.unmasked(tokens)
        growth = len(recipe.after.encode()) - len(self.recipe.after.encode())
        return replace(self, recipe=recipe, size=self.size + growth)

    def parts(self, size: int) -> Iterator[bytes]:
        """The body of a request that `build` made, in parts of about `size` bytes."""
        count = max(1, len(self.raws) * size // self.size)
        yield OPENING
        for start in range(0, len(self.raws), count):
            yield b",".join([b""] * bool(start) + self.raws[start : start + count])
        yield self.recipe.after.encode()


def fit(
    window: Window, settings: Settings, account: Account, unbinding: Unbinding | None = None
) -> Window:
    """Fit a window to the settings: its cache markers, its container, and its bound thinking."""
    state = _unbind(window, settings, account, unbinding)
    if state.container and state.prefix != settings.prefix and not _may_run_code(window, settings):
        # The tools have changed, and the API refuses a container that none of them can use.
        state = replace(state, container="", container_expires=0)
    markers = Allowance.of(settings, state)
    if markers != window.markers:
        return Window.of(window.messages, state, markers, window.relayed)
    return window if state == window.branch_state else window.extended([], state)


def build(
    window: Window,
    settings: Settings,
    account: Account,
    now: float,
    *,
    summarise: bool = False,
    may_pause: bool = True,
    instructions: str | None = None,
    kept: Sequence[Message] = (),
    resumption_token: str = "",
    protection: Protection = NO_PROTECTION,
) -> Request:
    """The request for a window that `fit` has fitted. A summary leaves `kept` messages alone."""
    state = window.branch_state
    container_lives = state.container_expires > now + _CONTAINER_MARGIN_SECONDS
    needs = Needs(
        features=_FEATURES & window.features,
        history_is_marked=bool(window.marked),
        history_was_marked="earlier_cache_marker" in window.adjusted,
        container=state.container if container_lives else "",
        compacts=account.compacts,
        binding_report=account.binding_report,
        on_mismatch=_on_mismatch(window, settings, account),
        summarise=summarise,
        may_pause=may_pause,
        instructions=instructions,
        resumption_token=resumption_token,
        protection=protection,
    )
    wrapping = envelope(settings, needs)
    adjustments = dict.fromkeys(wrapping.adjustments, ()) | window.adjusted
    if state.summary:
        name = "turns_kept" if state.start < state.summary else "starts_at_summary"
        adjustments[name] = ((state.summary, state.summary),)
    recipe = Recipe(
        before=OPENING.decode(),
        after=wrapping.closing.decode(),
        messages=window.numbers,
        bodies=window.bodies,
        cuts=window.cuts,
        literals=dict.fromkeys(window.fillers, FILLER.raw.decode()),
        betas=wrapping.betas,
        adjustments=adjustments,
        omitted=omissions(window) + _kept(kept, state),
        summary=state.summary,
        headers=wrapping.headers,
        address=wrapping.address,
    )
    digest = window.digest(wrapping.closing)
    size = len(OPENING) + max(0, window.size - 1) + len(wrapping.closing)
    outline = window.outline()
    built = Request(recipe, window.raws, digest, size, wrapping.values, outline, window.sent)
    return _with_last_marked(built) if CACHE_LAST_MESSAGE in adjustments else built


def _with_last_marked(built: Request) -> Request:
    """The request with a cache marker on its last block, if that is the user's."""
    recipe, last = built.recipe, len(built.raws) - 1
    if last < 0 or built.sent[last].facts.role != "user":
        others = {name: at for name, at in recipe.adjustments.items() if name != CACHE_LAST_MESSAGE}
        return replace(built, recipe=replace(recipe, adjustments=others))
    cut = replace(recipe.cuts.get(last, Cut()), marks_end=True)
    recipe = replace(recipe, cuts=recipe.cuts | {last: cut})
    raws = [*built.raws[:last], resend.with_end_marked(built.raws[last])]
    body = recipe.join(raws)
    digest = hashlib.sha256(body).digest()
    return replace(built, recipe=recipe, raws=raws, digest=digest, size=len(body))


def compaction_trigger(settings: Settings, account: Account) -> int | None:
    """The context size at which the conversation is summarised, if it ever is."""
    edit = settings.edit(COMPACT)
    if edit is None and not (settings.options.auto_compact and account.compacts):
        return None
    return int(dig(edit, "trigger", "value") or DEFAULT_TRIGGER)


def omissions(window: Window) -> tuple[Omission, ...]:
    found = _compacted(window)
    if len(window.sent) - len(window.fillers) < len(window.messages):
        explained = set(ranges.expand(window.numbers))
        for reason in _LEAVES_OUT_MESSAGES:
            absent = set(ranges.expand(window.adjusted.get(reason, ()))) - explained
            explained |= absent
            found += [Omission(number, number, 1, reason) for number in absent]
    return tuple(sorted(found, key=lambda omission: omission.first))


def _kept(messages: Sequence[Message], state: BranchState) -> tuple[Omission, ...]:
    """The messages that a summary request leaves out, on either side of the previous summary."""
    earlier = [message for message in messages if message.number < state.summary]
    later = [message for message in messages if message.number > state.summary]
    return tuple(
        Omission(part[0].number, part[-1].number, len(part), "kept_verbatim")
        for part in (earlier, later)
        if part
    )


def _compacted(window: Window) -> list[Omission]:
    """The stretches before the window, around any system messages that are carried."""
    found = []
    first, depth = window.branch_state.root, 0
    for message in window.messages[: len(window.branch_state.carried) + 1]:
        if message.depth > depth:
            found.append(Omission(first, message.parent, message.depth - depth, "compacted"))
        first, depth = window.branch_state.carried.get(message.number, 0), message.depth + 1
    return found


def _may_run_code(window: Window, settings: Settings) -> bool:
    if window.features & {"tool_addition", "summary_tool_changes"}:
        return True  # The type of a tool that is defined in a message is not among its facts.
    return any(_RUNS_CODE.match(as_text(tool.get("type"))) for tool in settings.tools)


def _unbind(
    window: Window, settings: Settings, account: Account, unbinding: Unbinding | None
) -> BranchState:
    state = window.branch_state
    if not window.first_thinking:
        return state
    if unbinding or (state.prefix and state.prefix != settings.prefix):
        state = replace(state, unbound_through=window.head)
    if window.first_thinking > state.unbound_through:
        return state
    binds = settings.traits.binds_thinking
    drops = settings.options.on_thinking_mismatch == "drop"
    if drops and (unbinding == "strip" or (binds and not _can_choose(settings, account))):
        return replace(state, stripped_through=window.head)
    return state


def _on_mismatch(
    window: Window, settings: Settings, account: Account
) -> Literal["drop_block", "error"] | None:
    state = window.branch_state
    # Whatever is cut from, or summarised before, a thinking block may change what it is bound to.
    is_altered = state.start < state.summary or not _REACHES_BACK.isdisjoint(window.adjusted)
    is_unbound = window.first_thinking and (
        is_altered or window.first_thinking <= state.unbound_through
    )
    chosen_by_caller = dig(settings.values, "thinking", "block_binding")
    if not is_unbound or chosen_by_caller or not _can_choose(settings, account):
        return None
    if not settings.traits.binds_thinking:
        return None
    return "drop_block" if settings.options.on_thinking_mismatch == "drop" else "error"


def _can_choose(settings: Settings, account: Account) -> bool:
    """Whether the API takes `block_binding` here."""
    thinking = dig(settings.values, "thinking", "type")
    return account.binding_report and thinking not in ("disabled", "between_tools")
