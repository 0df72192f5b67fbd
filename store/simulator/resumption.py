"""Tokens that continue a paused turn. Each is bound to the request and reply that it came from."""

from store.simulator.blocks import Block, Json, canonical, digest_of
from store.simulator.errors import ApiError
from store.simulator.request import Request

RESUMABLE_STOPS = ("max_tokens", "server_timeout", "pause_turn")
_MARK = "simulated.resumption."
_MAY_CHANGE = frozenset(
    {"messages", "resumption", "max_tokens", "stream", "server_timeout_minutes", "service_tier"}
    | {"thread", "cache_control", "container", "mcp_servers"}
)


def stop_details(request: Request, blocks: list[Block], stop_reason: str) -> Json | None:
    """A resumable stop's details, with its token. `blocks` are the request's and the reply's."""
    if not (request.resumes and stop_reason in RESUMABLE_STOPS):
        return None
    resumption = {"type": "available", "token": _token(request, blocks)}
    return {"type": stop_reason, "resumption": resumption}


def check_token(request: Request, paused: set[bytes]) -> None:
    token = request.fields.resumption and request.fields.resumption.token
    last = request.blocks[-1] if request.blocks else None
    if not token:
        if request.resumes and last and last.digest in paused and not request.fields.compaction:
            message = "resumption.token: only a token can continue this response."
            raise ApiError(message, code="resumption_token_required")
    elif not token.startswith(_MARK):
        raise ApiError("resumption.token: not a valid token.", code="resumption_token_invalid")
    elif token != _token(request, request.blocks):
        message = "resumption.token: the request differs from the one that was paused."
        raise ApiError(message, code="resumption_request_changed")


def _token(request: Request, blocks: list[Block]) -> str:
    kept = {name: value for name, value in request.json.items() if name not in _MAY_CHANGE}
    if thinking := kept.get("thinking"):
        kept["thinking"] = {k: v for k, v in thinking.items() if k != "block_binding"}
    fields = canonical([kept, sorted(request.betas)])
    return _MARK + digest_of(fields, *(block.digest for block in blocks)).hex()
