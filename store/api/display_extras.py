"""What the display form of a message has besides its content: tool activity, and feedback."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from store.context import text
from store.context.lenient import as_text, objects
from store.context.settings import Options
from store.context.wire import Json
from store.conversations import reactions
from store.conversations.reactions import Feedback
from store.conversations.transcript import MessageReport
from store.records import ids
from store.records.callers import Caller
from store.records.snapshot import Snapshot
from store.runs import pending_calls

ApprovalState = Literal["required", "approved", "denied"]
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")


class DisplayToolUse(msgspec.Struct, tag="tool_use", omit_defaults=True):
    id: str
    name: str
    input: Any
    approval: ApprovalState | None = None


class DisplayToolResult(msgspec.Struct, tag="tool_result", omit_defaults=True):
    tool_use_id: str
    is_error: bool
    output: str | None = None  # Its text, for one of `show_tools` that has not failed.


@dataclass
class Extras:
    """What is needed to show some messages of one conversation."""

    options: Options
    feedback: dict[str, Feedback]
    names: dict[str, str] = field(default_factory=dict)  # Of the tools, by the call's id.
    approvals: dict[tuple[str, str], ApprovalState] = field(default_factory=dict)

    def tool_block(self, message_id: str, block: Json) -> DisplayToolUse | DisplayToolResult | None:
        """A call or a result, if it is of a tool that the user may see."""
        kind, shown = as_text(block.get("type")), self.options.show_tools or ()
        call = as_text(block.get("id" if kind in _CALLS else "tool_use_id"))
        name = as_text(block.get("name")) if kind in _CALLS else self.names.get(call)
        if name not in (*shown, *(self.options.approve_tools or ())):
            return None
        if kind in _CALLS:
            approval = self.approvals.get((message_id, call))
            return DisplayToolUse(call, str(name), block.get("input"), approval)
        content = block.get("content")
        is_error = block.get("is_error") is True or (
            isinstance(content, dict) and "error_code" in content
        )
        words = content if isinstance(content, str) else text.joined(content)
        return DisplayToolResult(call, is_error, words if name in shown and not is_error else None)


async def load(snapshot: Snapshot, reader: Caller, messages: Sequence[MessageReport]) -> Extras:
    options = (await snapshot.settings()).options
    if reader.show_tools is not None:
        options = msgspec.structs.replace(options, show_tools=list(reader.show_tools))
    extras = Extras(options, await reactions.feedback(snapshot))
    if options.show_tools or options.approve_tools:
        await _name_calls(snapshot, messages, extras.names)
        for key, each in (await reactions.approvals(snapshot)).items():
            extras.approvals[key] = "approved" if each.approved else "denied"
    if options.approve_tools:
        window = await snapshot.window()
        for call in (await pending_calls.find(snapshot, window)).unapproved:
            extras.approvals[snapshot.message_id(window.turn.pending[call]), call] = "required"
    return extras


async def _name_calls(
    snapshot: Snapshot, messages: Sequence[MessageReport], names: dict[str, str]
) -> None:
    """Find the tool behind each result, whose call may be in an earlier message than these."""
    contents = [objects(msgspec.json.decode(each.content)) for each in messages]
    for block in (block for content in contents for block in content):
        if block.get("type") in _CALLS:
            names[as_text(block.get("id"))] = as_text(block.get("name"))
    for each, content in zip(messages, contents, strict=True):
        wanted = {as_text(block.get("tool_use_id")) for block in content} - {""}
        number = ids.parse_message(snapshot.id, each.parent_id or ids.ROOT)
        while number and not wanted <= names.keys():
            (earlier,) = await snapshot.messages(await snapshot.nodes([number]), keep=False)
            names |= {b.tool_use_id: b.name for b in earlier.facts.blocks if b.type in _CALLS}
            number = 0 if earlier.facts.role == "assistant" else earlier.parent
