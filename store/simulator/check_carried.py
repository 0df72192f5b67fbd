"""The refusals that a history meets once it is carried to other settings or another provider."""

import re
from collections.abc import Iterator

from store.simulator.blocks import Json
from store.simulator.errors import ApiError
from store.simulator.request import Message, Request, tool_name

_ID = "^[a-zA-Z0-9_-]+$"


def check_carried(request: Request) -> None:
    for check in (_message_fields, _call_ids, _references, _summaries, _marker_order):
        for problem in check(request):
            raise ApiError(problem)


def _message_fields(request: Request) -> Iterator[str]:
    for at, message in enumerate(request.json["messages"], -request.held):
        for name in message:
            if name not in Message.__struct_fields__:
                yield f"messages.{at}.{name}: Extra inputs are not permitted"


def _call_ids(request: Request) -> Iterator[str]:
    for block in request.blocks:
        name = {"tool_use": "id", "tool_result": "tool_use_id"}.get(block.type)
        if name and not re.fullmatch(_ID, block.data[name]):
            yield f"{block.path}.{block.type}.{name}: String should match pattern '{_ID}'"


def _references(request: Request) -> Iterator[str]:
    if any("name" not in tool.data for tool in request.tools):
        return  # The members of a toolset are not known here.
    known = set(request.tools_by_name)
    for block in request.blocks:
        names = block.references()
        for tool in (change["tool"] for change in block.tool_changes()):
            if definition := tool.get("definition"):
                known.add(tool_name(definition))
            if tool.get("type") == "tool_reference" and not block.is_summary:
                names.append(tool_name(tool))
        for name in names:
            if name not in known:
                yield f"Tool reference '{name}' not found in available tools"


def _summaries(request: Request) -> Iterator[str]:
    if not request.model.is_modern and any(block.is_summary for block in request.blocks):
        yield f"'{request.fields.model}' does not support compaction"


def _marker_order(request: Request) -> Iterator[str]:
    places = [
        *((f"tools.{at}.", tool) for at, tool in enumerate(request.tools)),
        *((f"system.{at}.", block) for at, block in enumerate(request.system)),
        *((f"{block.path}.", block) for block in request.blocks),
    ]
    # A block's own marker stands at its end, after those inside it.
    markers = [
        (path, _ttl(marker))
        for path, block in places
        for marker in sorted(block.markers(), key=lambda m: m is block.data.get("cache_control"))
    ]
    if automatic := request.fields.cache_control:
        markers.append(("", _ttl(automatic)))
        last = request.blocks[-1].data.get("cache_control") if request.blocks else None
        if last and _ttl(last) != _ttl(automatic):
            yield "cache_control: the last block has a cache_control with a different ttl"
    is_short = False
    for path, ttl in markers:
        if is_short and ttl == "1h":
            yield (
                f"{path}cache_control.ttl: a ttl='1h' cache_control block must not come after a "
                "ttl='5m' cache_control block. Note that blocks are processed in the following "
                "order: `tools`, `system`, `messages`."
            )
        is_short |= ttl != "1h"


def _ttl(marker: Json) -> object:
    return marker.get("ttl") or "5m"
