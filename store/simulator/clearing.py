"""Which tool results and thinking blocks an edit removes, under each candidate rule."""

from collections.abc import Container, Iterator
from dataclasses import dataclass

from store.simulator.blocks import BLOCK_TOKENS, CALL_TYPES, THINKING_TYPES, Block, last_summary
from store.simulator.models import Model
from store.simulator.request import ClearThinking, ClearTools, Turns
from store.simulator.rules import Rules


@dataclass(frozen=True)
class Clear:
    """One tool use to clear: its result, perhaps its call too, and the tokens that frees."""

    call: Block
    blocks: tuple[Block, ...]
    tokens: int


def clear_tool_uses(
    blocks: list[Block], absent: Container[Block], head_tokens: int, edit: ClearTools, rules: Rules
) -> list[Clear]:
    """The uses to clear, oldest first. Blocks that are `absent` already take up no room."""
    if not rules.counts_compacted_results:
        blocks = blocks[last_summary(blocks) :]
    calls: dict[str, Block] = {}
    eligible: list[Clear] = []
    freed = [0]  # freed[n] is what clearing the oldest n frees.
    size, cleared = head_tokens, 0
    for segment in _request_segments(blocks):
        found = []
        for block in segment:
            size += 0 if block in absent else block.tokens
            if block.type in CALL_TYPES:
                calls[block.data["id"]] = block
            elif block.is_result:
                call = calls.get(block.data["tool_use_id"])
                if call and _is_eligible(call, block, edit, rules):
                    found.append(_clear(call, block, absent, edit))
        if rules.parallel_order == "use":
            found.sort(key=lambda clear: (clear.call.message, clear.call.index))
        for clear in found:
            eligible.append(clear)
            freed.append(freed[-1] + clear.tokens)
        if not (rules.stepped or segment[-1] is blocks[-1]):
            continue
        by_tokens = edit.trigger.type == "input_tokens"
        load = size - freed[cleared] if by_tokens else len(calls) - cleared
        target = max(cleared, len(eligible) - edit.keep.value)
        at_least = edit.clear_at_least.value if edit.clear_at_least else 0
        if load > edit.trigger.value and freed[target] - freed[cleared] >= at_least:
            cleared = target
    return eligible[:cleared]


def _request_segments(blocks: list[Block]) -> Iterator[list[Block]]:
    """The history, cut at each point where a request was made."""
    start = 0
    for at in range(1, len(blocks)):
        if blocks[at].role == "assistant" and blocks[at - 1].role != "assistant":
            yield blocks[start:at]
            start = at
    if blocks:
        yield blocks[start:]


def _is_eligible(call: Block, result: Block, edit: ClearTools, rules: Rules) -> bool:
    is_plain_text = all(part.get("type") in (result.type, "text") for part in result.parts())
    return not (
        call.data["name"] in (edit.exclude_tools or ())
        or (is_plain_text and len(result.text) < rules.min_result_chars)
        or (call.type == "server_tool_use" and not rules.clears_server_results)
        or (call.type == "mcp_tool_use" and not rules.clears_mcp_results)
        or (result.data.get("is_error") and not rules.clears_error_results)
        or (call.is_from_code and not rules.clears_programmatic_results)
        or (result.data.get("status") == "running" and not rules.clears_running_results)
        or (not rules.clears_reference_results and result.references())
    )


def _clear(call: Block, result: Block, absent: Container[Block], edit: ClearTools) -> Clear:
    inputs = edit.clear_tool_inputs
    with_input = call.data["name"] in inputs if isinstance(inputs, list) else inputs
    blocks = (call, result) if with_input else (result,)
    return Clear(call, blocks, sum(b.tokens - BLOCK_TOKENS for b in blocks if b not in absent))


def clear_thinking(
    blocks: list[Block], edit: ClearThinking | None, model: Model, rules: Rules
) -> list[list[Block]]:
    """The thinking that the edit, or without one the model's default, removes, turn by turn."""
    if not rules.counts_compacted_thinking:
        blocks = blocks[last_summary(blocks) :]
    kinds = THINKING_TYPES if rules.clears_redacted_thinking or not edit else ("thinking",)
    finished: list[list[Block]] = []
    current: list[Block] = []
    for block in blocks:
        if block.type in kinds:
            current.append(block)
        elif current and block.role == "user" and block.type != "tool_result":
            finished.append(current)
            current = []
    if edit is None or (edit.keep is None and rules.missing_keep == "model"):
        return [] if model.keeps_thinking else finished
    if edit.keeps_all:
        return []
    keep = edit.keep.value if isinstance(edit.keep, Turns) else 1
    if current or rules.open_turn_uses_keep:
        keep -= 1
    return finished[: max(0, len(finished) - keep)]
