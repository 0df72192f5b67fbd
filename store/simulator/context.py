"""The context of one call: the request, what has been written since, and the edits to both.

Edits apply in the API's order: thinking is cleared, what is left of it is checked against its
binding, tool results are cleared, and last the governing summary hides all before it.
"""

from functools import cached_property

from store.simulator.blocks import CALL_TYPES, THINKING_TYPES, Block, Json, last_summary
from store.simulator.clearing import Clear, clear_thinking, clear_tool_uses
from store.simulator.errors import ApiError
from store.simulator.log import PassKind, Seen, State
from store.simulator.models import Model
from store.simulator.request import CLEAR_THINKING, CLEAR_TOOLS, Request, tool_name
from store.simulator.rules import Rules
from store.simulator.signatures import Prefix, SignatureCheck


class Prompt:
    def __init__(self, request: Request, rules: Rules) -> None:
        self.request = request
        self.rules = rules
        self.blocks = list(request.blocks)
        self._verdicts: dict[Block, SignatureCheck] = {}
        self._prefix: Prefix | None = None
        self._prefix_length = last_summary(self.blocks)
        self._clears: dict[Block, Clear] = {}
        self._clear_steps: list[list[Clear]] = []
        if any(block.type in THINKING_TYPES for block in self.blocks):
            self.prefix()
        self.use_model(request.model)
        self._clear_tool_uses()

    def prefix(self) -> Prefix:
        """The binding of everything so far. Hashing waits until a signature needs it."""
        self._prefix = self._prefix or Prefix(self.request)
        for block in self.blocks[self._prefix_length :]:
            if verdict := self._prefix.add(block):
                self._verdicts[block] = verdict
        self._prefix_length = len(self.blocks)
        return self._prefix

    def use_model(self, model: Model) -> None:
        """Decide which of the request's thinking this model gets to read."""
        request = self.request
        self.model = model
        self._thinking_turns = clear_thinking(
            request.blocks, request.clear_thinking, model, self.rules
        )
        self._thinking: dict[Block, State] = {
            block: "cleared" for turn in self._thinking_turns for block in turn
        }
        self.transformations: list[Json] = []
        for block in request.blocks:
            verdict = self._verdicts.get(block)
            if verdict and block not in self._thinking:
                self._check_binding(block, verdict)

    def hand_over(self, model: Model) -> None:
        """Switch to a fallback model, which gets only partial text and finished server calls."""
        sent = len(self.request.blocks)
        written = self.blocks[sent:]
        finished = {block.data["tool_use_id"] for block in written if block.is_result}
        self.blocks[sent:] = [
            block
            for block in written
            if block.type not in (*THINKING_TYPES, "connector_text")
            and (block.type not in CALL_TYPES or block.data["id"] in finished)
        ]
        self._prefix, self._prefix_length = None, last_summary(self.blocks)
        self.use_model(model)

    def write(self, data: Json) -> Block:
        block = Block(data, "assistant", self.request.sent_messages, len(self.blocks))
        self.blocks.append(block)
        return block

    def next_iteration(self) -> None:
        if self.rules.clears_each_iteration:
            self._clear_tool_uses()

    def look(self, kind: PassKind, *extra: Block) -> Seen:
        """What the model would see now, with `extra` written first."""
        blocks = [*self.blocks, *extra]
        removed: dict[Block, State] = {
            block: "cleared" for clear in self._clears.values() for block in clear.blocks
        }
        compact = self.request.compact
        if kind == "compaction" and compact and compact.instructions and self.model.checks_prefix:
            removed |= {block: "cleared" for block in blocks if block.type in THINKING_TYPES}
        removed |= self._absent(blocks)
        for block in blocks[: last_summary(blocks)]:
            if not (block.role == "system" and self.rules.system_survives_compaction):
                removed[block] = "compacted"
        tools = self._tools([block for block in blocks if block not in removed])
        return Seen(kind, self.model.id, self.request, blocks, removed, tools)

    def original_tokens(self) -> int:
        """The size of the prompt before any edit that the request asks for."""
        absent = self._absent(self.blocks)
        restored = self._thinking_turns if self.request.clear_thinking else []
        kept = [block for block in self.blocks if block not in absent]
        parts = (self._tools(kept).values(), self.request.system, kept, *restored)
        return sum(block.tokens for part in parts for block in part)

    def applied_edits(self) -> list[Json]:
        edits: list[Json] = []
        turns = self._thinking_turns
        if turns and (self.request.clear_thinking or self.rules.reports_default_thinking):
            tokens = sum(block.tokens for turn in turns for block in turn)
            edits.append(_report(CLEAR_THINKING, "cleared_thinking_turns", len(turns), tokens))
        several = self.rules.reports_each_iteration
        for clears in self._clear_steps if several else [list(self._clears.values())]:
            if uses := len({clear.call for clear in clears}):
                tokens = sum(clear.tokens for clear in clears)
                edits.append(_report(CLEAR_TOOLS, "cleared_tool_uses", uses, tokens))
        return edits

    def tool_changes(self) -> list[Json]:
        """The last change to each tool, for a summary to carry."""
        changes = (change for block in self.blocks for change in block.tool_changes())
        return list({tool_name(_changed_tool(change)): change for change in changes}.values())

    def _check_binding(self, block: Block, verdict: SignatureCheck) -> None:
        kind, reason = "thinking_dropped", "prefix_binding_mismatch"
        thinking = self.request.fields.thinking
        binding = thinking.block_binding if thinking else None
        behavior = binding.prefix_mismatch_behavior if binding else None
        is_lenient = self.rules.allows_prefix_mismatch and not self.model.always_enforces_prefix
        if not self.model.reads_thinking_of(verdict.writer):
            reason = "model_binding_mismatch"
        elif verdict.fits_prefix or not (self.model.checks_prefix and verdict.writer.checks_prefix):
            return
        elif behavior is None and is_lenient:
            kind = "thinking_mismatch_allowed"
        elif behavior != "drop_block":
            raise ApiError(
                f"{block.path}: Invalid `signature` in `{block.type}` block. The block is bound "
                "to a different conversation. Remove the block, or set "
                '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
            )
        if kind == "thinking_dropped":
            self._thinking[block] = "dropped"
        self.transformations.append({"type": kind, "path": block.path, "reason": reason})

    def _clear_tool_uses(self) -> None:
        request = self.request
        if edit := request.clear_tools:
            head = sum(block.tokens for block in (*request.system, *request.eager_tools))
            found = clear_tool_uses(self.blocks, self._absent(self.blocks), head, edit, self.rules)
            fresh = {c.blocks[-1]: c for c in found if c.blocks[-1] not in self._clears}
            self._clears |= fresh
            self._clear_steps.append(list(fresh.values()))

    @cached_property
    def _expired(self) -> set[Block]:
        blocks = self.request.blocks
        last_user = max((b.message for b in blocks if b.role == "user"), default=-len(blocks))
        return {
            block
            for block in blocks
            if block.role == "system"
            and block.message < last_user
            and self.request.message_of(block).clear_at == "next_user_message"
        }

    def _absent(self, blocks: list[Block]) -> dict[Block, State]:
        """The blocks that leave no trace in the prompt, compaction aside."""
        absent = dict(self._thinking)
        from_code = {b.data["id"] for b in blocks if b.type in CALL_TYPES and b.is_from_code}
        for block in blocks:
            if (
                block in self._expired
                or block.type == "fallback"
                or (block.type == "compaction" and not block.is_summary)
                or block.data.get("tool_use_id") in from_code
            ):
                absent[block] = "hidden"
        return absent

    def _tools(self, seen: list[Block]) -> dict[str, Block]:
        declared = self.request.tools_by_name
        tools = {tool_name(tool.data): tool for tool in self.request.eager_tools}
        for block in seen:
            if block.is_result:
                tools |= {name: declared[name] for name in block.references() if name in declared}
            for change in block.tool_changes():
                tool = _changed_tool(change)
                name = tool_name(tool)
                if change["type"] == "tool_removal":
                    tools.pop(name, None)
                elif "definition" in change["tool"] or name not in declared:
                    tools[name] = Block(tool, "tool")
                else:
                    tools[name] = declared[name]
        return tools


def _changed_tool(change: Json) -> Json:
    tool: Json = change["tool"].get("definition", change["tool"])
    return tool


def _report(edit: str, unit: str, count: int, tokens: int) -> Json:
    return {"type": edit, unit: count, "cleared_input_tokens": tokens}
