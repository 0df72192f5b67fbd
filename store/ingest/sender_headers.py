"""What a request's headers say about it: OnRecord's own, and those of Claude Code."""

from collections.abc import Callable

from msgspec.structs import replace

from store.context import wire
from store.conversations.conversations import Metadata
from store.ingest.incoming import Incoming
from store.ingest.ingest_request import IngestRequest, Source

DESCRIBED = {
    "onrecord-conversation": "The id of a conversation, or your own name for it.",
    "onrecord-user": "Whose conversation it is. The default is `metadata.user_id`.",
    "onrecord-parent": "The id or name of the conversation's parent.",
    "onrecord-metadata": "A JSON object, whose keys are set in the conversation's metadata.",
}


def read(
    incoming: Incoming, header: Callable[[str], str], source: Source = "gateway"
) -> IngestRequest:
    """The request with what its sender says. `header` gives a header's text, or an empty one."""
    session = header("x-claude-code-session-id")
    name = header("onrecord-conversation") or session
    parents = [header("onrecord-parent")]
    given = header("onrecord-metadata")
    metadata = wire.decode(given.encode(), Metadata, "onrecord-metadata") if given else {}
    if session and (agent := header("x-claude-code-agent-id")):
        above = header("x-claude-code-parent-agent-id")
        parents += [name, above and f"{name}/{above}"]
        name = f"{name}/{agent}"
        if kind := header("x-claude-code-agent-type"):
            metadata = {"agent_type": kind[:1000]} | metadata
    named = tuple(filter(None, parents))
    request = IngestRequest.of(incoming, source, header("onrecord-user"), name, named)
    if not (session or metadata):
        return request
    is_side = header("x-claude-code-request-class") in ("compaction", "auxiliary")
    return replace(
        request,
        metadata=metadata,
        is_side=is_side or bool(header("x-claude-code-compaction")),
        has_summary=bool(header("x-claude-code-context-compacted")),
    )
