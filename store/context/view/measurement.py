"""What a measurement leaves on record: each token count, and what was made of them."""

import msgspec

from store.context.wire import Json

REASONS = {
    "confirmed": "The token counts name a set of results that matches the reported number.",
    "nothing_to_measure": "No block's state hangs on which tool results were cleared.",
    "unreported": "No clearing report arrived, so there is nothing to check a measurement against.",
    "other_pass": "The doubt is in a reading that no token count repeats: a summariser's, one "
    "in a call that changed models or compacted midway, or, with stand-ins, one that a server "
    "tool's result followed.",
    "not_repeatable": "The request relied on state that the API held, or on an edit that the rules "
    "do not know, so counting it again would not repeat it.",
    "no_text": "The results in doubt have no text that could be padded.",
    "not_reproduced": "Counting the request again did not reproduce the clearing that the call "
    "reported.",
    "thinking_interfered": "Padding would break the binding of thinking, and with text in the "
    "thinking's place other results were cleared.",
    "stand_ins_interfered": "The API counts no server tool, MCP server, URL or file. With "
    "stand-ins for them, the count did not repeat the reported clearing closely enough.",
    "padding_interfered": "Padding changed more than the padded result. It may have crossed a "
    "threshold, or broken the binding of thinking.",
    "count_mismatch": "The results found to be cleared do not match the reported number.",
    "contradicts_earlier": "The counts contradict an earlier measurement, so neither is relied on.",
    "too_many_probes": "The set was not found within the limit on token counts.",
    "upstream_error": "The API did not answer a token count.",
}


class Probe(msgspec.Struct, frozen=True, kw_only=True):
    """One token count of the call's request, altered as the first five fields say."""

    padded: list[str]  # A result's tool_use_id, or for a call's arguments that id and "/input".
    trimmed: list[str]
    thinking_replaced: bool
    clearing: bool  # False if the tool-clearing edit was left out.
    stand_ins: bool = False  # For server tools, MCP servers, and URL or file sources.
    request_sha256: str
    before_edits: int
    after_edits: int


class Measurement(msgspec.Struct, frozen=True):
    conclusive: bool
    reason: str
    probes: list[Probe] = []
    cleared_tool_use_ids: list[str] = []  # Of what was in doubt, named as in a probe.
    seen_tool_use_ids: list[str] = []
    error: str | None = None

    @property
    def message(self) -> str:
        return REASONS[self.reason]

    def shown(self) -> Json:
        return msgspec.structs.asdict(self) | {"message": self.message}
