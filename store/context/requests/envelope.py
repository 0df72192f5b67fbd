"""Everything in a request but its messages: the settings, adjusted so that the API accepts them."""

from typing import Any, Literal

import msgspec

from store.context import headers, wire
from store.context.history.markers import MAX_CACHE_MARKERS
from store.context.history.summaries import DEFAULT_TRIGGER, compose_instructions
from store.context.lenient import dig, objects
from store.context.models import version
from store.context.platforms.base import Address
from store.context.requests import builtin_tools, platform_form
from store.context.requests.pinning import NO_PROTECTION, Protection
from store.context.settings import CLEAR_THINKING, CLEAR_TOOL_USES, COMPACT, Settings
from store.context.wire import Json

BINDING_BETA = "thinking-binding-controls-2026-08-01"
CACHE_LAST_MESSAGE = "cache_last_message"
SUMMARY_MAX_TOKENS = 16_000
_DEFERRED_SHARE = 0.9  # Of the context window: where a deferred compaction happens all the same.
_CACHE = {"type": "ephemeral"}
_INLINE_TOOLS = "inline-tools-2026-09-15"
_FALLBACK = "server-side-fallback-2026-07-01"
_ADVISOR = "advisor-tool-2026-03-01"
_MCP = "mcp-client-2026-09-15"
_ON_DEMAND = "compact-2026-09-04"
_EDITING = "context-management-2025-06-27"
_RESUMPTION = "resumption-2026-10-08"
# Keyed by a block type or window feature, an edit or tool type, or a field of the request.
BETAS = {
    CLEAR_TOOL_USES: _EDITING,
    CLEAR_THINKING: _EDITING,
    COMPACT: "compact-2026-01-12",
    "signed_compaction": _ON_DEMAND,
    "clear_at": "mid-conversation-system-clear-at-2026-08-21",
    "tool_addition": _INLINE_TOOLS,
    "tool_removal": _INLINE_TOOLS,
    "summary_tool_changes": _INLINE_TOOLS,
    "fallback": _FALLBACK,
    "fallbacks": _FALLBACK,
    "advisor_20260301": _ADVISOR,
    "advisor_tool_result": _ADVISOR,
    "mcp_servers": _MCP,
    "mcp_tool_use": _MCP,
    "mcp_tool_listing": _MCP,
    "task_budget": "task-budgets-2026-03-13",
    "speed": "fast-mode-2026-02-01",
    "resumption": _RESUMPTION,
    "server_timeout_minutes": _RESUMPTION,
    "message_output_config": "mid-conversation-output-config-2026-07-01",
    "thinking.display.updates": "thinking-display-updates-2026-08-18",
    "thinking.display.titles": "thinking-display-titles-2026-12-01",
    "code_execution_20250522": "code-execution-2025-05-22",
    "computer_20241022": "computer-use-2024-10-22",
    "computer_20250124": "computer-use-2025-01-24",
    "computer_20251124": "computer-use-2025-11-24",
    "output_format": "structured-outputs-2025-11-13",
    "block_binding": BINDING_BETA,
}
# A caller who pinned an older version of a beta has chosen; two versions at once may be refused.
_OLDER_BETAS = {
    _MCP: "mcp-client-",
    _INLINE_TOOLS: "mid-conversation-tool-changes-",
    _FALLBACK: "server-side-fallback-",
    BETAS["output_format"]: "structured-outputs-",
}


class Needs(msgspec.Struct, frozen=True):
    """What the history and the account ask of the envelope."""

    features: frozenset[str] = frozenset()
    history_is_marked: bool = False
    history_was_marked: bool = False  # By a gateway's client, which now marks it no more.
    container: str = ""
    compacts: bool = False
    binding_report: bool = True
    on_mismatch: Literal["drop_block", "error"] | None = None
    summarise: bool = False
    may_pause: bool = True
    instructions: str | None = None
    resumption_token: str = ""
    protection: Protection = NO_PROTECTION


class Envelope(msgspec.Struct, frozen=True):
    values: Json
    closing: bytes  # The request's bytes from the end of the last message on.
    betas: tuple[str, ...]
    adjustments: tuple[str, ...]
    headers: dict[str, str]
    address: Address | None = None


def envelope(settings: Settings, needs: Needs) -> Envelope:
    found: Envelope | None = settings.envelopes.get(needs)
    if found is None:
        found = _Builder(settings, needs).build()
        settings.envelopes = {needs: found}
    return found


class _Builder:
    def __init__(self, settings: Settings, needs: Needs) -> None:
        self.settings = settings
        self.needs = needs
        self.values = _without(settings.values, "betas", *headers.FIELDS)
        self.adjustments = ["credentials_masked"] * bool(settings.tokens)

    def build(self) -> Envelope:
        self._add_builtin_tools()
        if self.needs.summarise:
            self._ask_for_summary()
        else:
            self._arrange_edits()
        self._drop_remaining_budget()
        self._carry_container()
        self._choose_binding()
        self._cache()
        if token := self.needs.resumption_token:
            self._set("turn_resumed", resumption={"type": "enabled", "token": token})
        betas = self._betas()
        self.values["stream"] = True
        sent, endpoint = headers.from_settings(self.settings.values), self.settings.endpoint
        if endpoint.is_first_party:
            closing = _closing(self._fields())
            return Envelope(self.values, closing, betas, tuple(self.adjustments), sent)
        address = endpoint.address(self.settings.model, stream=True)
        form = platform_form.of(endpoint, address, self._fields(), sent, betas)
        values, adjustments = self.values | {"model": address.model}, self.adjustments
        adjustments += form.adjustments
        closing = _closing(form.fields)
        return Envelope(values, closing, betas, tuple(adjustments), form.headers, address)

    def _set(self, adjustment: str, **values: Any) -> None:
        self.values |= values
        self.adjustments.append(adjustment)

    def _fields(self) -> Json:
        # Untouched fields keep their own bytes, so that no number is rounded on the way.
        stored = wire.fields(self.settings.raw)
        return {
            name: stored[name] if name in stored and value is self.settings.values[name] else value
            for name, value in self.values.items()
        }

    def _system_blocks(self) -> list[Json]:
        system = self.values.get("system")
        if isinstance(system, str):
            return [{"type": "text", "text": system}] if system.strip() else []
        return objects(system)

    def _add_builtin_tools(self) -> None:
        options = self.settings.options
        if tools := builtin_tools.definitions(options):
            names = {tool["name"] for tool in tools}
            own = [tool for tool in self.settings.tools if str(tool.get("name")) not in names]
            self._set("builtin_tools", tools=own + tools)
        if instruction := builtin_tools.instruction(options):
            self.values["system"] = [*self._system_blocks(), {"type": "text", "text": instruction}]

    def _arrange_edits(self) -> None:
        given = self.settings.edits
        edits = sorted(given, key=lambda edit: edit.get("type") != CLEAR_THINKING)
        if edits != given:
            self.adjustments.append("clear_thinking_first")
        if edits and edits[0].get("type") == CLEAR_THINKING and not edits[0].get("keep"):
            last_turn_only = self.settings.traits.keeps_thinking is False
            keep = {"type": "thinking_turns", "value": 1} if last_turn_only else "all"
            edits[0] = {**edits[0], "keep": keep}
            self.adjustments.append("clear_thinking_keep")
        compact = self._compact_edit()
        edits = [self._spare_pins(edit) for edit in edits if edit.get("type") != COMPACT] + compact
        if edits != given:
            management = self.values.pop("context_management", None) or {}
            if edits:
                self.values["context_management"] = {**management, "edits": edits}

    def _spare_pins(self, edit: Json) -> Json:
        given = edit.get("exclude_tools") or []
        added = [name for name in self.needs.protection.excluded if name not in given]
        if edit.get("type") != CLEAR_TOOL_USES or not added:
            return edit
        self.adjustments.append("pinned_tools_excluded")
        return {**edit, "exclude_tools": [*given, *added]}

    def _pause_for_pins(self, edit: Json) -> Json:
        self.adjustments.append("paused_for_pins")
        if self.needs.protection.defers:
            late = int((self.settings.traits.context_tokens or 200_000) * _DEFERRED_SHARE)
            value = max(late, dig(edit, "trigger", "value") or DEFAULT_TRIGGER)
            edit = {**edit, "trigger": {"type": "input_tokens", "value": value}}
            self.adjustments.append("compaction_deferred")
        return {**edit, "pause_after_compaction": True}

    def _compact_edit(self) -> list[Json]:
        options, features = self.settings.options, self.needs.features
        edit = self.settings.edit(COMPACT)
        if "signed_compaction" in features:
            self.adjustments += ["compaction_edit_removed"] * (edit is not None)
            return []
        if edit is None and options.auto_compact and self.needs.compacts:
            edit = {"type": COMPACT}
            self.adjustments.append("compaction_enabled")
        elif edit is None and "compaction" in features:
            # The caller turned compaction off, so the trigger is put out of reach.
            limit = self.settings.traits.context_tokens or 1_000_000
            self.adjustments.append("compaction_edit_kept")
            edit = {"type": COMPACT, "trigger": {"type": "input_tokens", "value": limit}}
            return [self._pause_for_pins(edit) if self.needs.protection.pauses else edit]
        if edit is None:
            return []
        if options.preserve:
            edit = {**edit, "instructions": compose_instructions(options.preserve)}
            self.adjustments.append("preserve_instructions")
        if self.needs.protection.pauses:
            return [self._pause_for_pins(edit)]
        needs_pause = options.keep_last_turns or options.note_after_summary
        pauses = bool(edit.get("pause_after_compaction"))
        if (bool(needs_pause or pauses) and self.needs.may_pause) != pauses:
            edit = {**edit, "pause_after_compaction": not pauses}
            self.adjustments.append("compaction_unpaused" if pauses else "compaction_paused")
        return [edit]

    def _ask_for_summary(self) -> None:
        preserve = self.settings.options.preserve
        instructions = self.needs.instructions or dig(self.settings.edit(COMPACT), "instructions")
        if preserve and not instructions:
            instructions = compose_instructions(preserve)
            self.adjustments.append("preserve_instructions")
        before = dict(self.values)
        self.values.pop("context_management", None)
        self.values.pop("stop_sequences", None)
        if dig(self.values, "tool_choice", "type") in ("any", "tool"):
            del self.values["tool_choice"]
        if dig(self.values, "output_config", "format"):
            self.values["output_config"] = _without(self.values["output_config"], "format")
        if self.values != before:
            self.adjustments.append("forbidden_beside_compaction")
        if self.values["max_tokens"] < SUMMARY_MAX_TOKENS:
            self._set("summary_max_tokens", max_tokens=SUMMARY_MAX_TOKENS)
        custom = {"instructions": instructions} if instructions else {}
        self._set("on_demand_compaction", compaction={"type": "summarize", **custom})

    def _drop_remaining_budget(self) -> None:
        budget = dig(self.values, "output_config", "task_budget")
        forbidden = self.needs.summarise or "signed_compaction" in self.needs.features
        if forbidden and dig(budget, "remaining") is not None:
            config = {**self.values["output_config"], "task_budget": _without(budget, "remaining")}
            self._set("task_budget_remaining", output_config=config)

    def _carry_container(self) -> None:
        container, given = self.needs.container, self.values.get("container")
        if container and not given:
            self._set("container_carried", container=container)
        elif container and isinstance(given, dict) and not given.get("id"):
            self._set("container_carried", container={**given, "id": container})

    def _choose_binding(self) -> None:
        if behaviour := self.needs.on_mismatch:
            thinking = self.values.get("thinking") or {"type": "adaptive"}
            name = "refuse_unbound_thinking" if behaviour == "error" else "drop_unbound_thinking"
            binding = {"prefix_mismatch_behavior": behaviour}
            self._set(name, thinking={**thinking, "block_binding": binding})

    def _cache(self) -> None:
        given = self.settings.markers
        has_room = given < MAX_CACHE_MARKERS and not self.values.get("cache_control")
        takes_over = self.needs.history_was_marked and has_room
        caller_manages = (given and not takes_over) or self.needs.history_is_marked
        if caller_manages or not self.settings.options.auto_cache:
            return
        platform, model = self.settings.endpoint.platform, version(self.settings.known_as)
        if model < platform.cache_markers_from:
            return
        if model < platform.top_level_cache_from:
            self.adjustments += [CACHE_LAST_MESSAGE]
        else:
            self._set("cache_conversation", cache_control=_CACHE)
        if not given and (system := self._system_blocks()):
            marked = {**system[-1], "cache_control": _CACHE}
            self._set("cache_system_prompt", system=[*system[:-1], marked])

    def _betas(self) -> tuple[str, ...]:
        values = self.values
        given = list(dict.fromkeys(self.settings.values.get("betas", [])))
        edits = objects(dig(values, "context_management", "edits"))
        used = {
            *self.needs.features,
            *(name for name, value in values.items() if value is not None),
            *(str(item.get("type")) for item in edits + objects(values.get("tools"))),
            f"thinking.display.{dig(values, 'thinking', 'display')}",
            *["task_budget"] * bool(dig(values, "output_config", "task_budget")),
            *["block_binding"] * bool(dig(values, "thinking", "block_binding")),
        }
        needed = {BETAS[name] for name in used & BETAS.keys()}
        needed |= {_ON_DEMAND} if self.needs.summarise else set()
        needed |= {_EDITING} if "context_management" in used and COMPACT not in used else set()
        if self.needs.binding_report:
            needed.add(BINDING_BETA)
        else:
            self.adjustments.append("binding_report_unavailable")
        added = sorted(
            beta
            for beta in needed
            if not any(name.startswith(_OLDER_BETAS.get(beta, beta)) for name in given)
        )
        self.adjustments += ["betas_added"] * bool(added)
        return (*given, *added)


def _closing(fields: Json) -> bytes:
    return b"]," + wire.encode(fields)[1:]


def _without(value: Json, *names: str) -> Json:
    return {key: item for key, item in value.items() if key not in names}
