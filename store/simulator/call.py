"""One call, pass by pass: a reply is written block by block into the context that it extends.

A new pass starts after each server tool's result, summary and handover to a fallback model. The
compaction trigger is checked before each.
"""

from collections.abc import Callable

from store.simulator import default_model, resumption
from store.simulator.blocks import CALL_TYPES, Block, Json, as_blocks, count_tokens
from store.simulator.check_settings import BINDING_BETA, ON_DEMAND_BETA, THRESHOLD_BETA
from store.simulator.context import Prompt
from store.simulator.errors import ApiError
from store.simulator.log import Seen
from store.simulator.memory import Memory, input_usage
from store.simulator.models import DEFAULT_FALLBACK, Model
from store.simulator.steps import Reply

_ID_PREFIXES = {"tool_use": "toolu", "server_tool_use": "srvtoolu", "mcp_tool_use": "mcptoolu"}


class SimulatedCall:
    def __init__(self, context: Prompt, memory: Memory, new_id: Callable[[str], str]) -> None:
        self.context = context
        self.request = context.request
        self.passes: list[Seen] = []
        self.iterations: list[Json] = []
        self.opening: Json = {}  # How `message_start` differs from the final message.
        self._memory = memory
        self._new_id = new_id
        self._first = context.look("message")
        self._written: list[Block] = []
        self._pass: Json | None = None  # The usage of the answering pass in progress.
        self._declined = 0  # How many iterations belong to models that declined.

    def check_size(self, limit: int | None) -> None:
        limit = limit or self.request.model.context_tokens
        if self._first.tokens > limit:
            raise ApiError(f"prompt is too long: {self._first.tokens} tokens > {limit} maximum")

    def preview(self) -> Seen:
        """What the first pass to write the response will see, given the default summary."""
        if self._only_compacts:
            return self.context.look("compaction")
        if not self._is_over_threshold(self._first):
            return self._first
        summary = default_model.summarize(self.context.look("compaction"))
        block = Block({"type": "compaction", "content": summary}, "assistant")
        return self.context.look("message", block)

    def run(self, reply: Reply) -> Json:
        """Write the reply and give the finished message."""
        if reply.model:
            self.context.use_model(Model.named(reply.model))
            self._first = self.context.look("message")
        self._note_opening()
        stop_reason = self._compact_only(reply) if self._only_compacts else self._answer(reply)
        resumes = self.request.resumes and stop_reason in resumption.RESUMABLE_STOPS
        if (resumes or stop_reason == "pause_turn") and self._written:
            self._memory.paused.add(self._written[-1].digest)
        return self._message(reply, stop_reason)

    @property
    def _pauses(self) -> bool:
        return bool(self.request.compact and self.request.compact.pause_after_compaction)

    @property
    def _only_compacts(self) -> bool:
        on_demand = self.request.fields.compaction is not None
        return on_demand or (self._pauses and self._is_over_threshold(self._first))

    def _is_over_threshold(self, seen: Seen) -> bool:
        return self.request.compact is not None and seen.tokens > self.request.compact.threshold

    def _compact_only(self, reply: Reply) -> str:
        """Write only a summary, from the scripted text or block if any. Gives the stop reason."""
        summary = reply.summary
        if summary == "" and isinstance(reply.content, str):
            summary = reply.content
        given = (data for data in as_blocks(reply.content) if data["type"] == "compaction")
        block = {"type": "compaction", "content": summary} | next(given, {})
        if not self.request.fields.compaction:
            self._compact(block)
            return reply.stop_reason or "compaction"
        block = self._summarize(block)
        if block["content"] is None:
            return reply.stop_reason or "end_turn"
        if count_tokens(block["content"]) > (self.request.fields.max_tokens or 0):
            return "max_tokens"
        if changes := self.context.tool_changes():
            block["tool_changes"] = changes
        block.setdefault("signature", self.context.prefix().sign_summary(block, self.context.model))
        self._write(block)
        return "compaction"

    def _answer(self, reply: Reply) -> str:
        content, stop_reason = self._content(reply)
        for data in content:
            if data["type"] == "compaction":
                self._compact({"content": reply.summary} | data)
                if self._pauses:
                    return stop_reason or "compaction"
                continue
            is_result = data["type"].endswith("tool_result")
            if not (is_result or self._pass or self._start_pass(reply)):
                return "compaction"
            if data["type"] == "fallback":
                self._hand_over(data)
            elif is_result:
                self._take_result(data)
            else:
                self._write(data)
        last = self._written[-1].type if self._written else None
        if last == "compaction":
            return stop_reason or "compaction"
        if (not self.passes or last == "fallback") and not self._start_pass(reply):
            return "compaction"
        if any(block.type == "tool_use" for block in self._new_blocks()):
            return stop_reason or "tool_use"
        return stop_reason or ("pause_turn" if last in CALL_TYPES else "end_turn")

    def _content(self, reply: Reply) -> tuple[list[Json], str | None]:
        fallbacks = self.request.fields.fallbacks
        if reply.stop_reason == "refusal":
            partial = as_blocks(reply.content)
            if not fallbacks:
                return partial, "refusal"
            model = DEFAULT_FALLBACK if fallbacks == "default" else fallbacks[0].model
            trigger = {"type": "refusal", "category": reply.category}
            handover = {"type": "fallback", "to": {"model": model}, "trigger": trigger}
            rest, stop_reason = self._content(Reply(reply.fallback))
            return [*partial, handover, *rest], stop_reason
        if reply.content is None:
            content, stop_reason = default_model.answer(self.preview())
            return content, reply.stop_reason or stop_reason
        return as_blocks(reply.content), reply.stop_reason

    def _new_blocks(self) -> list[Block]:
        return self.context.blocks[len(self.request.blocks) :]

    def _start_pass(self, reply: Reply) -> bool:
        """Start an answering pass, compacting first if need be. False if the call pauses."""
        seen = self.context.look("message") if self._written else self._first
        just_compacted = bool(self._written) and self._written[-1].type == "compaction"
        if self._is_over_threshold(seen) and not just_compacted:
            self._compact({"type": "compaction", "content": reply.summary})
            if self._pauses:
                return False
            seen = self.context.look("message")
        self._pass = self._read(seen)
        return True

    def _read(self, seen: Seen) -> Json:
        usage = {"type": seen.kind, **self._memory.read_prompt(seen), "output_tokens": 0}
        if seen.kind == "message":
            usage["model"] = seen.model
        self.passes.append(seen)
        self.iterations.append(usage)
        return usage

    def _summarize(self, block: Json) -> Json:
        seen = self.context.look("compaction")
        if block["content"] == "":
            block = block | {"content": default_model.summarize(seen)}
        self._read(seen)["output_tokens"] = 1 + count_tokens(block["content"] or "")
        self._pass = None
        return block

    def _compact(self, block: Json) -> None:
        self._write({"type": "compaction"} | self._summarize(block))

    def _hand_over(self, data: Json) -> None:
        is_first_output = not self._written
        self._pass, self._declined = None, len(self.iterations)
        origin = {"model": self.context.model.id}
        trigger = {"type": "refusal", "category": None}
        self._write({"type": "fallback", "from": origin, "trigger": trigger} | data)
        self.context.hand_over(Model.named(data["to"]["model"]))
        if is_first_output:
            self._note_opening()

    def _take_result(self, data: Json) -> None:
        if "tool_use_id" not in data:
            data = data | {"tool_use_id": self._oldest_open_call()}
        self._pass = None
        block = self._write(data)
        if block.type == "advisor_tool_result":
            tools = (tool.data for tool in self.request.tools if tool.type.startswith("advisor_"))
            model = next(tools, {}).get("model", self.context.model.id)
            usage = input_usage(self.context.look("message").tokens)
            usage["output_tokens"] = block.tokens
            self.iterations.append({"type": "advisor_message", "model": model, **usage})
        self.context.next_iteration()

    def _oldest_open_call(self) -> str:
        blocks = self.context.blocks
        answered = {block.data["tool_use_id"] for block in blocks if block.is_result}
        calls = (b.data["id"] for b in blocks if b.type in CALL_TYPES and b.type != "tool_use")
        return next((call for call in calls if call not in answered), "")

    def _write(self, data: Json) -> Block:
        """Add a block to the reply, with the id or signature that its script left out."""
        kind, data = data["type"], dict(data)
        if kind in CALL_TYPES:
            data.setdefault("id", self._new_id(_ID_PREFIXES[kind]))
            data.setdefault("input", {})
        elif key := {"thinking": "signature", "redacted_thinking": "data"}.get(kind):
            text = data.setdefault("thinking", "") if kind == "thinking" else ""
            if not data.get(key):
                data[key] = self.context.prefix().sign_thinking(text, self.context.model)
        block = self.context.write(data)
        self._written.append(block)
        if self._pass:
            self._pass["output_tokens"] += block.tokens
        return block

    def _note_opening(self) -> None:
        self.opening["model"] = self.context.model.id
        if BINDING_BETA in self.request.betas:
            self.opening["input_transformations"] = self.context.transformations

    def _message(self, reply: Reply, stop_reason: str) -> Json:
        details = resumption.stop_details(self.request, self.context.blocks, stop_reason)
        if stop_reason == "refusal":
            details = {"type": "refusal", "category": reply.category, "explanation": None}
        message = {
            "id": self._new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": self.context.model.id,
            "content": [block.data for block in self._written],
            "container": self._container(reply),
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "stop_details": details,
            "usage": self._usage(),
        }
        if self.request.fields.context_management:
            message["context_management"] = {"applied_edits": self.context.applied_edits()}
        if BINDING_BETA in self.request.betas:
            message["input_transformations"] = self.context.transformations
        return message | reply.extra

    def _container(self, reply: Reply) -> Json | None:
        runs_code = any(
            block.is_from_code or "code_execution" in block.data["name"]
            for block in self._written
            if block.type in CALL_TYPES
        )
        if not (reply.container or runs_code or self.request.fields.container):
            return None
        container = {"id": self.request.container_id or self._new_id("container")}
        return self._memory.lease_container(container | (reply.container or {}))

    def _usage(self) -> Json:
        """The response's usage. Its top level counts only the final model's answering passes."""
        counted = [each for each in self.iterations[self._declined :] if each["type"] == "message"]
        caches = [each["cache_creation"] for each in counted]
        usage = input_usage(
            sum(each["input_tokens"] for each in counted),
            sum(each["cache_read_input_tokens"] for each in counted),
            sum(cache["ephemeral_5m_input_tokens"] for cache in caches),
            sum(cache["ephemeral_1h_input_tokens"] for cache in caches),
        ) | {
            "output_tokens": sum(each["output_tokens"] for each in counted),
            "service_tier": "standard",
            "inference_geo": self.request.json.get("inference_geo") or "global",
            "speed": self.request.json.get("speed") or "standard",
        }
        if used := [b.data["name"] for b in self._written if b.type == "server_tool_use"]:
            names = ("web_search", "web_fetch")
            usage["server_tool_use"] = {f"{name}_requests": used.count(name) for name in names}
        if counted and (self._declined or self.context.model != self.request.model):
            counted[-1]["type"] = "fallback_message"
        else:
            for each in counted:
                del each["model"]
        is_plain = all(each["type"] == "message" for each in self.iterations)
        if not (is_plain and self.request.betas.isdisjoint((THRESHOLD_BETA, ON_DEMAND_BETA))):
            usage["iterations"] = self.iterations
        return usage
