"""The refusals that concern a request's headers and settings."""

from collections.abc import Collection, Iterator

from store.simulator.blocks import TOOL_CHANGE_TYPES
from store.simulator.errors import ApiError
from store.simulator.request import API_VERSION, CLEAR_THINKING, CLEAR_TOOLS, COMPACT, Request

EDITING_BETA = "context-management-2025-06-27"
THRESHOLD_BETA = "compact-2026-01-12"
ON_DEMAND_BETA = "compact-2026-09-04"
BINDING_BETA = "thinking-binding-controls-2026-08-01"
_CLEAR_AT_BETA = "mid-conversation-system-clear-at-2026-08-21"
_INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
_TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
_BUDGET_BETA = "task-budgets-2026-03-13"
_EFFORT_BETA = "mid-conversation-output-config-2026-07-01"

_TOOL_BETAS = {
    "advisor_20260301": "advisor-tool-2026-03-01",
    "code_execution_20250522": "code-execution-2025-05-22",
    "computer_20241022": "computer-use-2024-10-22",
    "computer_20250124": "computer-use-2025-01-24",
    "computer_20251124": "computer-use-2025-11-24",
}
_DISPLAY_BETAS = {
    "updates": "thinking-display-updates-2026-08-18",
    "titles": "thinking-display-titles-2026-12-01",
}
_EDIT_BETAS = {CLEAR_TOOLS: EDITING_BETA, CLEAR_THINKING: EDITING_BETA, COMPACT: THRESHOLD_BETA}
_FIELD_BETAS = {
    "context_management": (EDITING_BETA, THRESHOLD_BETA),
    "compaction": (ON_DEMAND_BETA,),
    "fallbacks": ("server-side-fallback-2026-07-01", "server-side-fallback-2026-06-01"),
    "thread": ("message-threads-2026-08-12",),
    "resumption": ("resumption-2026-10-08",),
    "server_timeout_minutes": ("resumption-2026-10-08",),
    "speed": ("fast-mode-2026-02-01",),
    "mcp_servers": (
        "mcp-client-2026-09-15",
        "mcp-client-2026-11-21",
        "mcp-client-2025-11-20",
        "mcp-client-2025-04-04",
    ),
}
KNOWN_BETAS = frozenset(
    {
        *(beta for betas in _FIELD_BETAS.values() for beta in betas),
        BINDING_BETA,
        _CLEAR_AT_BETA,
        _INLINE_TOOLS_BETA,
        _TOOL_CHANGES_BETA,
        _BUDGET_BETA,
        _EFFORT_BETA,
        *_TOOL_BETAS.values(),
        *_DISPLAY_BETAS.values(),
        "advanced-tool-use-2025-11-20",
        "code-execution-2025-08-25",
        "context-1m-2025-08-07",
        "dev-full-thinking-2025-05-14",
        "extended-cache-ttl-2025-04-11",
        "fallback-credit-2026-06-01",
        "fallback-credit-2026-07-01",
        "files-api-2025-04-14",
        "fine-grained-tool-streaming-2025-05-14",
        "interleaved-thinking-2025-05-14",
        "model-context-window-exceeded-2025-08-26",
        "output-128k-2025-02-19",
        "output-300k-2026-03-24",
        "prompt-caching-2024-07-31",
        "skills-2025-10-02",
        "structured-outputs-2025-11-13",
        "structured-outputs-2025-12-15",
        "thinking-token-count-2026-05-13",
        "token-counting-2024-11-01",
        "user-profiles-2026-03-24",
        "user-profiles-2026-08-18",
        "user-profiles-2026-09-04",
        "web-fetch-2025-09-10",
    }
)
MIN_COMPACTION_TRIGGER = 50_000
MAX_CACHE_MARKERS = 4


def check_betas(betas: Collection[str], refused: Collection[str]) -> None:
    if bad := sorted(beta for beta in betas if beta not in KNOWN_BETAS or beta in refused):
        names = ", ".join(f"`{beta}`" for beta in bad)
        raise ApiError(
            f"Unexpected value(s) {names} for the `anthropic-beta` header. "
            "Please consult our documentation or try again without the header."
        )


def check_settings(request: Request) -> None:
    for path, betas in _beta_features(request):
        if request.betas.isdisjoint(betas):
            raise ApiError(f"{path}: Extra inputs are not permitted")
    for check in (_basics, _effort, _thinking, _compaction):
        for problem in check(request):
            raise ApiError(problem)


def _beta_features(request: Request) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each beta feature in use, with the headers of which it needs one."""
    fields = request.fields
    for name, betas in _FIELD_BETAS.items():
        if request.json.get(name) is not None:
            yield name, betas
    for at, edit in enumerate(request.edits):
        if beta := _EDIT_BETAS.get(str(edit.get("type"))):
            yield f"context_management.edits.{at}.{edit['type']}", (beta,)
    if fields.thinking and fields.thinking.block_binding:
        yield f"thinking.{fields.thinking.type}.block_binding", (BINDING_BETA,)
    if fields.thinking and (beta := _DISPLAY_BETAS.get(fields.thinking.display or "")):
        yield f"thinking.{fields.thinking.type}.display", (beta,)
    if (fields.output_config or {}).get("task_budget"):
        yield "output_config.task_budget", (_BUDGET_BETA,)
    for at, tool in enumerate(request.tools):
        if beta := _TOOL_BETAS.get(tool.type):
            yield f"tools.{at}.{tool.type}", (beta,)
    for at, message in enumerate(fields.messages):
        if message.clear_at:
            yield f"messages.{at}.clear_at", (_CLEAR_AT_BETA,)
        if message.output_config is not None:
            yield f"messages.{at}.output_config", (_EFFORT_BETA,)
    for block in request.blocks:
        if block.type == "compaction" and block.data.get("signature"):
            yield f"{block.path}.compaction.signature", (ON_DEMAND_BETA,)
        elif block.type in TOOL_CHANGE_TYPES:
            older = () if "definition" in block.data["tool"] else (_TOOL_CHANGES_BETA,)
            yield f"{block.path}.{block.type}", (_INLINE_TOOLS_BETA, *older)


def _basics(request: Request) -> Iterator[str]:
    fields = request.fields
    if fields.max_tokens is None and not request.counting:
        yield "max_tokens: Field required"
    if request.version >= API_VERSION:
        for name in ("temperature", "top_p", "top_k"):
            if name in request.json:
                yield f"{name}: not supported in API version {request.version}"
    elif isinstance(fields.container, dict) and "skills" not in fields.container:
        yield "container: Input should be a valid string"
    if request.forces_tool and request.model.checks_prefix:
        yield "tool_choice: forced tool use is not supported by this model"
    names = [str(tool.data["name"]) for tool in request.tools if "name" in tool.data]
    if len(set(names)) < len(names):
        yield "tools: Tool names must be unique."
    blocks = (*request.tools, *request.system, *request.blocks)
    markers = sum(len(block.markers()) for block in blocks) + bool(fields.cache_control)
    if markers > MAX_CACHE_MARKERS:
        yield f"A maximum of 4 blocks with cache_control may be provided. Found {markers}."


def _effort(request: Request) -> Iterator[str]:
    for at, message in enumerate(request.fields.messages):
        if message.output_config is not None and message.role != "system":
            yield f"messages.{at}.output_config: Extra inputs are not permitted"
        if message.output_config and not request.model.takes_system_messages:
            yield f"messages.{at}: role 'system' is not supported on this model"


def _thinking(request: Request) -> Iterator[str]:
    if request.clear_thinking:
        if request.edits[0].get("type") != CLEAR_THINKING:
            yield f"context_management.edits: `{CLEAR_THINKING}` must be the first strategy"
        if not request.thinks:
            yield f"`{CLEAR_THINKING}` strategy requires `thinking` to be enabled or adaptive"
    if thinking := request.fields.thinking:
        if thinking.type == "enabled" and not request.model.takes_thinking_budget:
            yield '"thinking.type.enabled" is not supported for this model. Use "adaptive".'
        if thinking.block_binding and thinking.type in ("disabled", "between_tools"):
            yield f"thinking.{thinking.type}.block_binding: Extra inputs are not permitted"


def _compaction(request: Request) -> Iterator[str]:
    fields, config = request.fields, request.fields.output_config or {}
    signed = {bool(b.data.get("signature")) for b in request.blocks if b.type == "compaction"}
    on_demand = fields.compaction and not request.counting
    if (request.compact or on_demand) and not request.model.is_modern:
        yield f"'{fields.model}' does not support compaction"
    if request.compact and request.compact.threshold < MIN_COMPACTION_TRIGGER:
        yield f"context_management.edits: `{COMPACT}` trigger.value must be at least 50000"
    if request.compact and True in signed:
        yield f"`{COMPACT}` cannot run on a request that carries a signed `compaction` block"
    if False in signed and not request.compact:
        yield f"`compaction` blocks require a `{COMPACT}` strategy in `context_management.edits`"
    budget = config.get("task_budget")
    has_remaining = isinstance(budget, dict) and budget.get("remaining") is not None
    if has_remaining and (on_demand or True in signed):
        yield "output_config.task_budget.remaining: cannot be used with `compaction`"
    if on_demand:
        excluded = {
            "context_management": fields.context_management,
            "stop_sequences": request.json.get("stop_sequences"),
            "output_config.format": config.get("format"),
            "tool_choice": request.forces_tool,
        }
        yield from (f"{k}: cannot be used with `compaction`" for k, v in excluded.items() if v)
