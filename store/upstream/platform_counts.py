"""Counting tokens on any platform, with an answer in the form of Anthropic's own API."""

from collections.abc import Awaitable, Callable, Mapping

from store.context import wire
from store.context.lenient import dig, objects
from store.context.platforms.endpoint import Endpoint
from store.context.requests import platform_form
from store.context.settings import CLEAR_THINKING, CLEAR_TOOL_USES
from store.context.wire import Json
from store.records import offload

Fetch = Callable[[str, bytes, Mapping[str, str]], Awaitable[Json]]


async def count(endpoint: Endpoint, body: bytes, given: Mapping[str, str], fetch: Fetch) -> Json:
    fields, model = platform_form.split(body)
    address = endpoint.address(model, stream=False)
    headers = endpoint.headers(given, address)

    def encode(fields: Json) -> tuple[str, bytes]:
        fields = fields | {"model": address.model}
        path, values = endpoint.platform.count_request(fields, headers, address, endpoint.project)
        return path, wire.encode(values)

    async def ask(fields: Json) -> Json:
        return await fetch(*await offload.for_messages([body], lambda: encode(fields)), headers)

    answer = await ask(fields)
    if endpoint.platform.counts_edits:
        return answer
    counted = {"input_tokens": answer.get("inputTokens")}
    management = wire.plain(fields.get("context_management"))
    if edits := objects(dig(management, "edits")):
        # It gives one number, so the size before the edits takes a count of its own.
        inert = [
            edit | {"keep": "all"} if edit.get("type") == CLEAR_THINKING else edit
            for edit in edits
            if edit.get("type") != CLEAR_TOOL_USES
        ]
        if inert != edits:
            answer = await ask(fields | {"context_management": {"edits": inert}})
        counted["context_management"] = {"original_input_tokens": answer.get("inputTokens")}
    return counted
