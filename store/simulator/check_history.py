"""The refusals that concern a request's messages.

Positions in errors about tool calls count merged turns, as the API's do.
"""

from collections.abc import Container, Iterator
from itertools import chain, groupby

from store.simulator.blocks import CALL_TYPES, THINKING_TYPES, TOOL_CHANGE_TYPES, Block, as_blocks
from store.simulator.errors import ApiError
from store.simulator.request import API_VERSION, Request
from store.simulator.signatures import read_summary

_HELPER_FIELDS = frozenset({"parsed", "parsed_output", "partial_json", "__json_buf"})
_ROLE_OF_TYPE = {
    "tool_result": "user",
    **dict.fromkeys(TOOL_CHANGE_TYPES, "system"),
    **dict.fromkeys((*CALL_TYPES, *THINKING_TYPES), "assistant"),
}


def check_history(request: Request, paused: Container[bytes]) -> None:
    """Refuse invalid messages. `paused` has the digests of blocks on which a turn was paused."""
    _check_signed_summary(request)
    turns = [list(blocks) for _, blocks in groupby(request.blocks, lambda block: block.role)]
    checks = (
        _messages(request),
        _blocks(request),
        _system_messages(request, turns),
        _tool_calls(turns),
        _ending(request, paused),
    )
    for problem in chain(*checks):
        raise ApiError(problem)


def _check_signed_summary(request: Request) -> None:
    blocks = request.blocks
    signed = [b for b in blocks if b.type == "compaction" and b.data.get("signature")]
    if len(signed) > 1:
        raise ApiError("Send exactly one `compaction` block.", code="compaction_block_ambiguous")
    for block in signed:
        if block is not blocks[0]:
            message = f"{block.path}: a signed `compaction` block must come first."
            raise ApiError(message, code="compaction_block_misplaced")
        read_summary(block)
    if request.fields.compaction and not request.counting:
        if len(blocks) == len(signed):
            raise ApiError("There is nothing to summarize.", code="compaction_nothing_to_summarize")
        calls = {b.data["id"] for b in blocks if b.type == "tool_use"}
        if calls - {b.data["tool_use_id"] for b in blocks if b.is_result}:
            raise ApiError("A tool call has no result yet.", code="compaction_incomplete_turn")


def _messages(request: Request) -> Iterator[str]:
    messages = request.fields.messages
    if not messages:
        yield "messages: at least one message is required"
    for at, message in enumerate(messages):
        is_final_assistant = message.role == "assistant" and at == len(messages) - 1
        sets_effort = message.role == "system" and message.output_config
        if not (message.content or is_final_assistant or sets_effort):
            yield (
                f"messages.{at}: all messages must have non-empty content "
                "except for the optional final assistant message"
            )
        if message.clear_at and message.role != "system":
            yield f"messages.{at}.clear_at: Extra inputs are not permitted"
        if message.clear_at == "next_user_message" and any(
            block["type"] != "text" for block in as_blocks(message.content)
        ):
            yield f"messages.{at}: a message with `clear_at` may hold only text"


def _blocks(request: Request) -> Iterator[str]:
    for block in request.blocks:
        for name in _HELPER_FIELDS.intersection(block.data):
            yield f"{block.path}.{block.type}.{name}: Extra inputs are not permitted"
        if (role := _ROLE_OF_TYPE.get(block.type, block.role)) != block.role:
            yield f"{block.path}: `{block.type}` blocks can only be in `{role}` messages"
        if block.type == "text" and not block.text:
            yield "messages: text content blocks must be non-empty"
        # The model itself writes blocks of white space between cited passages.
        if block.type == "text" and block.text.isspace() and _is_all_blank(request, block):
            yield "messages: text content blocks must contain non-whitespace text"
        if block.type == "compaction" and block.data.get("content") == "":
            yield f"{block.path}.compaction.content: String should have at least 1 character"
        if request.version >= API_VERSION:
            if block.type == "document" and block.role == "assistant":
                yield f"{block.path}: `document` blocks are not allowed in assistant messages"
            if block.type == "text" and block.role == "user" and block.data.get("citations"):
                yield f"{block.path}.text.citations: not allowed in user messages"


def _is_all_blank(request: Request, block: Block) -> bool:
    siblings = as_blocks(request.message_of(block).content)
    return block.role != "assistant" or all(
        data["type"] == "text" and not data["text"].strip() for data in siblings
    )


def _system_messages(request: Request, turns: list[list[Block]]) -> Iterator[str]:
    for at, turn in enumerate(turns):
        if turn[0].role != "system":
            continue
        path = f"messages.{turn[0].message}"
        if not request.model.takes_system_messages:
            yield f"{path}: role 'system' is not supported on this model"
        before = turns[at - 1][-1]
        if at == 0 or not (before.role == "user" or before.is_server_result):
            yield f"{path}: a system message must follow a user message or a server tool result"
        if at + 1 < len(turns) and turns[at + 1][0].role != "assistant":
            yield f"{path}: a system message must precede an assistant message or end the list"


def _tool_calls(turns: list[list[Block]]) -> Iterator[str]:
    used: set[str] = set()
    running: set[str] = set()
    waiting: dict[str, None] = {}
    for at, turn in enumerate(turns):
        asked, waiting = waiting, {}
        answered: set[str] = set()
        results_are_over = False
        for index, block in enumerate(turn):
            path = f"messages.{at}.content.{index}"
            if block.type in CALL_TYPES:
                if block.data["id"] in used:
                    yield f"{path}: `tool_use` ids must be unique"
                used.add(block.data["id"])
                if block.type == "tool_use":
                    waiting[block.data["id"]] = None
            if block.is_server_result and block.data["tool_use_id"] not in used:
                yield _orphan(path, block)
            if block.type != "tool_result":
                results_are_over = True
                continue
            call = block.data["tool_use_id"]
            if call not in running:
                if call not in asked:
                    yield _orphan(path, block)
                if call in answered:
                    yield f"{path}: each tool_use must have a single result. Found several: {call}"
                if results_are_over:
                    yield _unanswered(at - 1, [call])
            answered.add(call)
            (running.add if block.data.get("status") == "running" else running.discard)(call)
        if missing := [call for call in asked if call not in answered]:
            yield _unanswered(at - 1, missing)
    if waiting:
        yield _unanswered(len(turns) - 1, list(waiting))


def _orphan(path: str, result: Block) -> str:
    return (
        f"{path}: unexpected `tool_use_id` found in `{result.type}` blocks: "
        f"{result.data['tool_use_id']}. Each `{result.type}` block must have a corresponding "
        "`tool_use` block in the previous message."
    )


def _unanswered(turn: int, calls: list[str]) -> str:
    return (
        f"messages.{turn}: `tool_use` ids were found without `tool_result` blocks immediately "
        f"after: {', '.join(calls)}. Each `tool_use` block must have a corresponding "
        "`tool_result` block in the next message."
    )


def _ending(request: Request, paused: Container[bytes]) -> Iterator[str]:
    if request.counting or request.fields.compaction or not request.blocks:
        return
    last = request.blocks[-1]
    if last.role != "assistant" or not request.model.is_modern:
        return
    resumes = last.type in (*CALL_TYPES, "compaction") or last.is_server_result
    if not (resumes or last.digest in paused):
        yield (
            "This model does not support assistant message prefill. "
            "The conversation must end with a user message."
        )
