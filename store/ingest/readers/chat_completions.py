"""Chat Completions messages in the form of the Messages API. What is in that form already stays."""

import re
from typing import Any

from store.context import wire
from store.context.lenient import as_list, as_object, as_text, dig, objects
from store.context.wire import Json
from store.errors import InvalidInput

_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)
_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_KEPT = (
    "max_tokens",
    "system",
    "thinking",
    "context_management",
    "output_config",
    "stop_sequences",
)


def request(given: Json, model: str) -> Json:
    """The messages, and those settings that mean the same in both forms."""
    body: Json = {"model": model} | {name: given[name] for name in _KEPT if given.get(name)}
    if limit := given.get("max_completion_tokens"):
        body.setdefault("max_tokens", limit)
    if tools := objects(given.get("tools")):
        body["tools"] = list(map(_tool, tools))
    messages: list[Json] = []
    last_role = None
    for each in as_list(given["messages"]):
        role = as_object(each).get("role")
        if role in ("system", "developer") and not messages:
            body["system"] = _blocks(body.get("system")) + _blocks(each.get("content"))
        elif role == "tool":
            result = {"type": "tool_result", "tool_use_id": each.get("tool_call_id")}
            if last_role != "tool":
                messages.append({"role": "user", "content": []})
            messages[-1]["content"].append(result | {"content": _content(each.get("content"))})
        else:
            messages.append(_message(as_object(each)))
        last_role = role
    return body | {"messages": messages}


def response(given: Json, model: str) -> Json:
    choices = objects(given.get("choices"))
    if len(choices) != 1 or not isinstance(choices[0].get("message"), dict):
        raise InvalidInput("response.choices: expected one choice, with its message.")
    reason = as_text(choices[0].get("finish_reason"))
    message = {
        "id": given.get("id"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": _blocks(_message(choices[0]["message"])["content"]),
        "stop_reason": _STOP_REASONS.get(reason, reason or None),
    }
    return message | ({"usage": _usage(usage)} if (usage := as_object(given.get("usage"))) else {})


def _usage(usage: Json) -> Json:
    """`prompt_tokens` includes cache reads, and in later releases of LiteLLM cache writes."""
    details = as_object(usage.get("prompt_tokens_details"))
    read = usage.get("cache_read_input_tokens") or details.get("cached_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or details.get("cache_creation_tokens") or 0
    prompt = usage.get("prompt_tokens")
    if not (type(prompt) is type(read) is type(written) is int):
        raise InvalidInput("response.usage: the counts of prompt tokens must be whole numbers.")
    uncached = prompt - read
    found = {
        "input_tokens": uncached - written if uncached >= written else uncached,
        "output_tokens": usage.get("completion_tokens"),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "cache_creation": details.get("cache_creation_token_details"),
        **{name: usage.get(name) for name in ("server_tool_use", "speed", "inference_geo")},
        **{name: usage.get(name) for name in ("service_tier", "iterations")},
    }
    return {name: value for name, value in found.items() if value is not None}


def _message(message: Json) -> Json:
    content = _content(message.get("content"))
    thinking = objects(message.get("thinking_blocks"))
    calls = list(map(_tool_use, objects(message.get("tool_calls"))))
    if thinking or calls:
        content = thinking + _blocks(content) + calls
    role = message.get("role")
    return {"role": "system" if role == "developer" else role, "content": content}


def _content(content: Any) -> Any:
    return content if isinstance(content, str) else _blocks(content)


def _blocks(content: Any) -> list[Any]:
    if isinstance(content, list):
        return list(map(_block, content))
    return [{"type": "text", "text": content}] if content else []


def _block(part: Any) -> Any:
    kind = as_object(part).get("type")
    if kind == "image_url":
        kind, url = "image", as_text(dig(part, "image_url", "url") or part.get("image_url"))
    elif kind == "file" and (url := as_text(dig(part, "file", "file_data"))):
        kind = "document"
    else:
        return part
    if data := _DATA_URL.fullmatch(url):
        return {"type": kind, "source": {"type": "base64", "media_type": data[1], "data": data[2]}}
    return {"type": kind, "source": {"type": "url", "url": url}}


def _tool_use(call: Json) -> Json:
    arguments = as_text(dig(call, "function", "arguments")).encode() or b"{}"
    return {
        "type": "tool_use",
        "id": call.get("id"),
        "name": dig(call, "function", "name"),
        "input": wire.decode_object(arguments, "tool_calls.function.arguments"),
    }


def _tool(tool: Json) -> Json:
    if not (function := as_object(tool.get("function"))):
        return tool
    kept = {name: function[name] for name in ("name", "description") if function.get(name)}
    return kept | {"input_schema": function.get("parameters") or {"type": "object"}}
