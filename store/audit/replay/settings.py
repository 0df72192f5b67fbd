"""The settings of a replay: the original's, less whatever could act or would undo a restoring."""

from collections.abc import Sequence

from store.audit.replay.history import SentBlock
from store.context import wire
from store.context.blocks import REFERS, SIGNED, TOOL_CHANGES, inline_definitions
from store.context.lenient import as_object, as_text, dig, objects
from store.context.models import Traits
from store.context.settings import CLEAR_THINKING, CLEAR_TOOL_USES, COMPACT
from store.context.wire import Json

# Both lists name what is known to be harmless, so that what the API adds later cannot act.
_FIELDS = frozenset(
    {"model", "max_tokens", "system", "tools", "tool_choice", "thinking", "output_config", "stream"}
    | {"context_management", "cache_control", "stop_sequences", "metadata", "service_tier", "speed"}
    | {"inference_geo", "fallbacks", "billing_policy", "output_format"}
    | {"temperature", "top_p", "top_k"}
)
_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait_")
_OWN_ADJUSTMENT = {"mcp_servers": "replay_mcp", "container": "replay_container"}
_UPLOAD = wire.encode({"type": "text", "text": "(A file was put into the container here.)"})


class ReplaySettings:
    """A request's settings as they are changed, and the names of the adjustments made so far."""

    def __init__(self, original: Json) -> None:
        self.values = {name: value for name, value in original.items() if name in _FIELDS}
        self.adjustments = [
            _OWN_ADJUSTMENT.get(name, "replay_fields")
            for name, value in original.items()
            if name not in _FIELDS and value
        ]

    def disarm(self, pieces: Sequence[SentBlock]) -> list[SentBlock]:
        """Leave the API nothing to run. Gives the pieces, less those that need what has gone."""
        given = objects(self.values.get("tools"))
        # The API takes no advice in a history without the tool that gave it.
        has_advice = any(each.type == "advisor_tool_result" for each in pieces)
        kept = ("advisor_",) * has_advice
        tools = [made for tool in given for made in _harmless(tool, pieces, kept)]
        if tools != given:
            names = {as_text(tool.get("name")) for tool in tools}
            is_mcp = "replay_mcp" in self.adjustments
            found = sorted(_referred_to(pieces) - names) if is_mcp else []
            tools += [_stand_in(name) | {"defer_loading": True} for name in found]
            self._set("replay_server_tools", tools=tools)
            if not tools:
                del self.values["tools"]
                self.values.pop("tool_choice", None)
        remaining = []
        for piece in pieces:
            if piece.type == "container_upload":
                self.adjustments.append("replay_container")
                remaining.append(piece.changed(_UPLOAD))
            elif not _names_mcp_server(piece):
                remaining.append(piece)
        # A signed summary's definitions cannot be changed, so no definition in a message is.
        if any(map(_runs_on_server, [*tools, *_defined_in(remaining)])):
            self._set("replay_no_tool_use", tool_choice={"type": "none"})
        return remaining

    def stop_editing(self, pieces: Sequence[SentBlock], traits: Traits, *, thinking: bool) -> None:
        """Keep the API from removing what has been restored, which may include `thinking`."""
        given = objects(dig(self.values, "context_management", "edits"))
        edits = [edit for edit in given if edit.get("type") not in (CLEAR_TOOL_USES, COMPACT)]
        if any(each.block and each.type == "compaction" and not each.block.flags & SIGNED
               for each in pieces):  # fmt: skip
            # A request with such a block must have the edit, so its trigger is put out of reach.
            trigger = {"type": "input_tokens", "value": traits.context_tokens or 1_000_000}
            edits.append({"type": COMPACT, "trigger": trigger})
        self.adjustments += ["replay_edits"] * (edits != given)
        others = [edit for edit in edits if edit.get("type") != CLEAR_THINKING]
        thinks = dig(self.values, "thinking", "type") in ("enabled", "adaptive")
        if thinking and (others != edits or (thinks and not traits.keeps_thinking)):
            edits = [{"type": CLEAR_THINKING, "keep": "all"}, *others]
            self.adjustments.append("replay_thinking_kept")
        if edits != given:
            management = as_object(self.values.pop("context_management", None))
            self.values |= {"context_management": management | {"edits": edits}} if edits else {}

    def drop_unbound_thinking(self) -> bool:
        """Have the API drop thinking that no longer fits. False if these settings cannot ask."""
        thinking = as_object(self.values.get("thinking")) or {"type": "adaptive"}
        if thinking.get("type") in ("disabled", "between_tools"):
            return False
        binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        self._set("replay_thinking_dropped", thinking=thinking | binding)
        return True

    def _set(self, adjustment: str, **values: object) -> None:
        self.values |= values
        self.adjustments.append(adjustment)


def _runs_on_server(tool: Json) -> bool:
    return not as_text(tool.get("type") or "custom").startswith(_CLIENT_TOOLS)


def _harmless(tool: Json, pieces: Sequence[SentBlock], kept: tuple[str, ...]) -> list[Json]:
    """The tool, or client tools in its place. The model can still ask for those; nobody answers."""
    if not _runs_on_server(tool):
        return [{name: value for name, value in tool.items() if name != "allowed_callers"}]
    if as_text(tool.get("type")).startswith(kept):
        return [tool]
    if name := as_text(tool.get("name")):
        same = {key: tool[key] for key in ("defer_loading", "cache_control") if key in tool}
        return [_stand_in(name) | same]
    server = tool.get("mcp_server_name")
    listings = (wire.decode(each.raw, dict) for each in pieces if each.type == "mcp_tool_listing")
    listed = [each for each in listings if each.get("mcp_server_name") == server]
    return [
        {key: each[key] for key in ("description", "input_schema") if each.get(key)}
        | {"name": _mcp_name(server, each.get("name"))}
        for each in objects(listed[-1].get("tools") if listed else None)
    ]


def _mcp_name(server: object, name: object) -> str:
    whole = f"{server}_{name}"
    return "".join(each if each.isascii() and each.isalnum() else "_" for each in whole)[-128:]


def _stand_in(name: str) -> Json:
    return {"name": name, "input_schema": {"type": "object"}}


def _referred_to(pieces: Sequence[SentBlock]) -> set[str]:
    """The tools that a search has found, less those that a message defines."""
    entries = (entry for each in pieces if each.block for entry in each.block.tools)
    defined = {as_text(tool.get("name")) for tool in _defined_in(pieces)}
    return {entry[1:] for entry in entries if entry[0] == REFERS} - defined


def _defined_in(pieces: Sequence[SentBlock]) -> list[Json]:
    changes = (each for each in pieces if each.block and each.block.tools)
    return [tool for each in changes for tool in inline_definitions(wire.decode(each.raw, dict))]


def _names_mcp_server(piece: SentBlock) -> bool:
    changes = piece.block.tools if piece.block and piece.type in TOOL_CHANGES else ()
    return piece.type == "mcp_tool_listing" or any(each[1:].startswith("mcp:") for each in changes)
