"""Where a history may be cut, and how a summary changes what is sent after it."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from store.context.blocks import SIGNED, THINKING, TOOL_CHANGES, is_summary
from store.context.history.turns import TurnState
from store.context.history.window import Window
from store.context.message import Body, BranchState, Message

MAX_INSTRUCTIONS = 16_384
DEFAULT_TRIGGER = 150_000
MIN_TRIGGER = 50_000
BYTES_PER_TOKEN = 3  # On the low side, which errs towards keeping less.


def compose_instructions(preserve: list[str]) -> str:
    """A whole summarising prompt, since custom instructions replace the API's own."""
    items = "\n".join(f"- {item}" for item in preserve)
    return (
        "Summarise the conversation so far. The summary will replace it, so whoever continues will"
        " have nothing else to go on. State the goal, what has been done and found, the decisions"
        " taken and why, the constraints and preferences given, and what remains to be done,"
        " including any request that has not been answered yet.\n\n"
        "Keep every instance of the following exactly as it appears, whether it came from a"
        f" message, a tool result or an earlier summary:\n{items}\n\n"
        "Do not call any tool. Reply with the summary alone, inside <summary></summary> tags."
    )


def cut_points(window: Window) -> Iterator[Message]:
    """The messages, oldest first, at which turns kept after a summary could begin."""
    turn = TurnState()
    has_content = False
    for message in window.sent:
        role = message.facts.role
        is_plain = (
            message.number >= window.branch_state.start
            and message.number != window.branch_state.summary
        )
        if is_plain and has_content and turn.is_settled and role not in (turn.role, "system"):
            yield message
        turn.take(message.number, message.facts)
        has_content |= is_plain and bool(message.facts.blocks)


def start_of_last_turns(window: Window, turns: int, trigger: int | None) -> int:
    """The message that opens the last `turns` user turns, or 0 if none can be kept.

    Fewer are kept where they would leave nothing to summarise, or set off the trigger again.
    """
    room = trigger * BYTES_PER_TOKEN if trigger else window.size
    oldest = 0
    for message in reversed(window.sent):
        room -= len(message.raw)
        if room < 0:
            break
        oldest = message.number or oldest
    starts = [
        message.number
        for message in cut_points(window)
        if 0 < oldest <= message.number
        and message.facts.role == "user"
        and not any(block.type == "tool_result" for block in message.facts.blocks)
    ]
    return starts[-turns:][0] if starts and turns else 0


def before(window: Window, keep_from: int) -> Window:
    """The part of a window that a summary covers when messages from `keep_from` on are kept."""
    if not keep_from:
        return window
    summary = window.branch_state.summary
    covered = [m for m in window.messages if m.number < keep_from or m.number == summary]
    return Window.of(covered, window.branch_state, window.markers, window.relayed)


def state_after_summary(
    window: Window, state: BranchState, summary: Message, keep_from: int
) -> BranchState:
    """The branch state once `summary` follows `window`, keeping messages from `keep_from` on."""
    blocks = summary.facts.blocks
    signed = any(block.flags & SIGNED for block in blocks)
    if not signed and not keep_from and (not window.turn.is_settled or window.turn.running):
        # An open call is still needed. The API skips to the block by itself.
        return state
    start = keep_from or summary.number
    # The API records tool changes in a signed block only under some betas. If it did the last
    # time, a block without any says that they have cancelled out.
    has_tool_changes = signed and (
        "summary_tool_changes" in window.features
        or any(block.tools for block in blocks if is_summary(block))
    )
    if has_tool_changes:
        state = replace(state, tool_changes_through=start - 1)
    carried = {
        message.number: state.carried.get(message.number, following.number)
        for message, following in pairwise([*window.messages, summary])
        if message.number < start and _stays_in_force(message, has_tool_changes)
    }
    state = replace(state, start=start, summary=summary.number, carried=carried, context_tokens=0)
    if window.relayed and start > window.relayed.through:
        state = replace(state, rewritten_by=0)
    keeps_thinking = any(
        block.type in THINKING
        for message in window.messages
        if message.number >= start
        for block in message.facts.blocks
    )
    # Only a signed block, with the kept turns directly behind it, leaves their thinking valid.
    if keeps_thinking and (not signed or carried):
        return replace(state, stripped_through=summary.number - 1)
    return state


def holds_summary(message: Message | Body) -> bool:
    return message.facts.role == "assistant" and any(map(is_summary, message.facts.blocks))


def _stays_in_force(message: Message, summary_has_tool_changes: bool) -> bool:
    """Whether a system message is resent after a summary, which can keep only tool changes."""
    facts = message.facts
    if facts.role != "system" or facts.expires:
        return False
    only_tool_changes = all(block.type in TOOL_CHANGES for block in facts.blocks)
    return bool(message.output_config) or not (summary_has_tool_changes and only_tool_changes)
