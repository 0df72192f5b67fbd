"""The Python client. It shares no code with the service, and answers are the API's own JSON."""

from .agent_sessions import AgentSessionStore
from .clients import AsyncClient, Client
from .errors import (
    ApiError,
    Conflict,
    ConnectionFailed,
    Erased,
    Forbidden,
    InvalidRequest,
    LimitReached,
    NotFound,
    OnRecordError,
    ServerError,
    TooLarge,
    Unauthenticated,
)
from .streams import AsyncRunStream, Event, RunFailed, RunStream, text_of
from .tool_calls import ToolCall, tool_call, tool_use_id

__all__ = [
    "AgentSessionStore",
    "ApiError",
    "AsyncClient",
    "AsyncRunStream",
    "Client",
    "Conflict",
    "ConnectionFailed",
    "Erased",
    "Event",
    "Forbidden",
    "InvalidRequest",
    "LimitReached",
    "NotFound",
    "OnRecordError",
    "RunFailed",
    "RunStream",
    "ServerError",
    "TooLarge",
    "ToolCall",
    "Unauthenticated",
    "text_of",
    "tool_call",
    "tool_use_id",
]
