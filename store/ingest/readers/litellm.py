"""LiteLLM's logs: the standard logging payload, and rows of its table of spend logs.

They hold what LiteLLM was given and gave back, and not what it sent, so each request is rebuilt.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from store.context import claude_code, wire
from store.context.lenient import as_object, as_text, dig
from store.context.responses.exchange import error_body
from store.context.wire import Json
from store.errors import InvalidInput
from store.ingest.readers import chat_completions, values
from store.ingest.readers.reader import (
    BadRecord,
    Item,
    LeftOut,
    LoggedRequest,
    LoggedResponse,
    Reader,
    Record,
)

_CALL_TYPES = ("completion", "acompletion", "anthropic_messages", "pass_through_endpoint", "")
_REDACTED = "redacted-by-litellm"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _session(record: Record) -> str:
    return values.take_id(dict(record.fields), ["sessionid"])


def _read(records: Iterable[Record]) -> Iterator[Item]:
    """The calls of one session. LiteLLM makes up a session for each request that names none."""
    session = _session(next(iter(records)))
    answered = {
        bytes(each.fields.get("request_id", b""))
        for each in records
        if bytes(each.fields.get("status", b"")) != b'"failure"'
    }
    name = session if len(answered) > 1 or not _UUID.fullmatch(session) else ""
    for record in records:
        try:
            yield _call(record, wire.decode_object(record.data, "record"), name)
        except InvalidInput as error:
            yield BadRecord(record.file, record.line, str(error))


def _call(record: Record, row: Json, conversation: str) -> Item:
    model = as_text(row.get("model")).removeprefix("anthropic/")
    is_claude = "claude" in model.lower() or row.get("custom_llm_provider") == "anthropic"
    if not is_claude or as_text(row.get("call_type")) not in _CALL_TYPES:
        return LeftOut("not_a_message_call")
    given = _request(row)
    if not given.get("messages") or dig(given["messages"][0], "content") == _REDACTED:
        return LeftOut("no_request")
    body, answer = chat_completions.request(given, model), _answer(row, model)
    is_cached = str(row.get("cache_hit")).lower() == "true"
    if is_cached and answer and answer.status == 200:  # It was said, and no model was called.
        reply = wire.decode_object(answer.body)["content"]
        body["messages"].append({"role": "assistant", "content": reply})
    metadata = as_object(_unpacked(row, "metadata"))
    # `user` is the owner of the key, which is LiteLLM's own admin where keys have none.
    users = (
        *(row.get("end_user"), metadata.get("user_api_key_end_user_id"), given.get("user")),
        *(dig(given, "metadata", "user_id"), row.get("user"), metadata.get("user_api_key_user_id")),
    )
    named = (values.identifier(each, "user") for each in users)
    user = next((each for each in named if each not in ("", "default_user_id")), "")
    ids = (row.get("request_id"), row.get("id"), dig(_unpacked(row, "response"), "id"))
    return LoggedRequest(
        file=record.file,
        line=record.line,
        body=wire.encode(body),
        is_call=not is_cached,
        is_rebuilt=True,
        answer=None if is_cached else answer,
        other_ids=tuple(filter(None, map(as_text, ids))),
        user=user if (account := claude_code.account(user)) is None else account,
        conversation=conversation,
        started_at=values.moment(row["startTime"], "startTime"),
        ended_at=values.moment(row.get("endTime"), "endTime"),
    )


def _request(row: Json) -> Json:
    stored = as_object(_unpacked(row, "proxy_server_request"))
    given = as_object(row.get("model_parameters")) | (as_object(stored.get("body")) or stored)
    for messages in (given.pop("messages", None), _unpacked(row, "messages")):
        if messages and isinstance(messages, list):
            return given | {"messages": messages}
    return given


def _answer(row: Json, model: str) -> LoggedResponse | None:
    if row.get("status") == "failure":
        error = as_object(row.get("error_information"))
        error = error or as_object(dig(_unpacked(row, "metadata"), "error_information"))
        status = str(error.get("error_code"))
        if not re.fullmatch(r"[45][0-9][0-9]", status):
            return None
        text = as_text(error.get("error_message") or row.get("error_str"))
        return LoggedResponse(int(status), {}, error_body("api_error", text))
    response = as_object(_unpacked(row, "response"))
    if "choices" in response:
        response = chat_completions.response(response, model)
    return values.response(wire.encode(response)) if response else None


def _unpacked(row: Json, name: str) -> Any:
    """A column of JSON, which a database export holds as a string."""
    value = row.get(name)
    if isinstance(value, str) and value.startswith(("{", "[")):
        value = wire.decode(value.encode(), object, name)
        wire.check_depth({name: value}, name)
    return value


READER = Reader(
    "LiteLLM's logs", lambda record: record.has("call_type", "startTime"), _read, _session
)
