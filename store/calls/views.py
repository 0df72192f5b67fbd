"""A call's view and its cleared-content report, as callers receive them."""

from datetime import datetime
from typing import Any

import msgspec

from store.calls import view_versions
from store.calls.call_reports import OmittedRange, StoredCall
from store.calls.client_edits import ClientEdits
from store.context import ranges, view
from store.context.view import BlockRow, Sent, View
from store.context.wire import Json
from store.errors import NotFound
from store.files import given
from store.files.given import GivenFile
from store.records import clock, offload

_BYTES_PER_MESSAGE = 500  # Rendering one costs as much as parsing this: it is seldom opened.


class Withheld(msgspec.Struct):
    """A block that was left out of a message that was sent."""

    message_id: str
    index: int
    type: str
    reason: str


class ViewReport(msgspec.Struct, kw_only=True, rename={"number": "pass"}):
    call_id: str
    simulated: bool
    number: int | None
    passes: int
    kind: str | None
    model: str | None
    rules: int
    version: int
    versions: int
    measurement: Json | None  # The evidence that this version added.
    measured_at: datetime | None
    system: Any
    tools: Any
    tool_states: list[Json]
    messages: list[Json]
    message_ids: list[str]  # One for each of `messages`.
    blocks: list[BlockRow]
    omitted: list[OmittedRange]
    withheld: list[Withheld]
    files: list[GivenFile]  # What stands behind each file id.
    caveats: list[Json]


class ClearedReport(msgspec.Struct, kw_only=True, rename={"number": "pass"}):
    call_id: str
    simulated: bool
    number: int | None
    version: int
    data: list[Json]  # Each block that the API or the client removed, with its content.
    omitted: list[OmittedRange]
    withheld: list[Withheld]


class _SelectedVersion(msgspec.Struct):
    view: View
    version: int
    versions: int
    measurement: Json | None = None
    measured_at: datetime | None = None


async def report(
    call: StoredCall, number: int | None = None, version: int | None = None
) -> ViewReport:
    sent = await call.sent()
    chosen = await _select_version(call, sent, version)
    settings, reply = call.recipe.settings(), await call.reply()
    edits = await ClientEdits.of(call, sent)
    shown = await offload.for_size(
        _BYTES_PER_MESSAGE * len(sent),
        lambda: view.render(chosen.view, number, settings, edits.sent, reply, call.recipe.address),
    )
    if shown["passes"]:
        shown["message_ids"] = edits.message_ids(shown["message_ids"])
        shown["blocks"] = edits.blocks(shown["blocks"])
    read = [*sent, reply] if reply else sent
    files = await given.in_messages(call.snapshot, read)
    if files and not given.has_unrecorded(read, files):
        shown["caveats"] = [each for each in shown["caveats"] if each["code"] != "remote_content"]
    return ViewReport(
        files=files,
        call_id=call.public_id,
        simulated=bool(call.row.simulated),
        number=shown.pop("pass"),
        version=chosen.version,
        versions=chosen.versions,
        measurement=chosen.measurement,
        measured_at=chosen.measured_at,
        omitted=call.omitted(),
        withheld=await _withheld(call),
        **shown,
    )


async def cleared(
    call: StoredCall, number: int | None = None, version: int | None = None
) -> ClearedReport:
    sent = await call.sent()
    chosen = await _select_version(call, sent, version)
    reply, raws = await call.reply(), [message.raw for message in sent]
    edits = await ClientEdits.of(call, sent)

    def removed() -> list[Json]:
        found = view.removed(chosen.view, number, edits.sent, reply)
        return edits.removed(found) if chosen.view.passes else found

    return ClearedReport(
        call_id=call.public_id,
        simulated=bool(call.row.simulated),
        number=chosen.view.resolve(number),
        version=chosen.version,
        data=await offload.for_messages(raws, removed),
        omitted=call.omitted(),
        withheld=await _withheld(call),
    )


async def _withheld(call: StoredCall) -> list[Withheld]:
    recipe = call.recipe
    cuts = {position: cut for position, cut in sorted(recipe.cuts.items()) if cut.blocks}
    if not cuts:
        return []
    messages, numbers = ranges.expand(recipe.messages), ranges.expand(recipe.bodies)
    bodies = await call.snapshot.bodies([numbers[position] for position in cuts])
    return [
        Withheld(
            call.snapshot.message_id(messages[position]),
            index,
            bodies[numbers[position]].facts.blocks[index].type,
            reason,
        )
        for position, cut in cuts.items()
        if messages[position]
        for index, reason in zip(cut.blocks, cut.reasons, strict=True)
    ]


async def _select_version(
    call: StoredCall, sent: list[Sent], version: int | None
) -> _SelectedVersion:
    later = await view_versions.of_calls(call.snapshot, [call.row.number])
    versions = later[-1].version if later else view_versions.FIRST
    version = versions if version is None else version
    if version == view_versions.FIRST:
        return _SelectedVersion(call.first_view(sent), version, versions)
    for row in later:
        if row.version == version:
            found, at = view_versions.decode(row), clock.shown(row.created_at)
            return _SelectedVersion(found.view, version, versions, found.measurement.shown(), at)
    raise NotFound(f"This call's view has no version {version}. The latest is {versions}.")
