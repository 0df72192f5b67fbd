"""Each version of a conversation's settings: who made it, when, and how it differs."""

import asyncio
import difflib
from datetime import datetime
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from store.context import wire
from store.context.lenient import as_text
from store.context.settings import Options, Settings
from store.context.wire import Json
from store.db.statements import Query, among, columns, param
from store.db.tables.conversations import SettingsVersion
from store.db.tables.ledger import Event
from store.records import clock, committed, paging
from store.records.paging import Limit, Page, Paging
from store.records.snapshot import Snapshot

_MAX_PAGE_BYTES = 8 << 20
_MAX_MATCHED_LINES = 5000  # Matching lines can take quadratic time.
_event, _version = columns(Event), columns(SettingsVersion)
_TIMES = Query(
    sa.select(_version.version, _version.created_at).where(
        _version.conversation == param("id"), among(_version.version, "versions")
    )
)
_EVENTS_AT = Query(
    sa.select(_event.actor, _event.entries)
    .where(_event.chain == param("id"), among(_event.at, "times"))
    .order_by(_event.seq.desc())
)


class SettingsQuery(Paging, kw_only=True):
    limit: Limit = 20
    order: Literal["asc", "desc"] = "asc"


class SettingChange(msgspec.Struct):
    field: str  # Such as `system`, `tools` or `options.memory`.
    kind: Literal["added", "changed", "removed"]
    diff: list[str]  # The lines of a unified diff, without its two file names.


class SettingsReport(msgspec.Struct):
    version: int
    created_at: datetime
    actor: str | None  # A key's id, `cli` or `worker`. None if the ledger has lost its event.
    settings: msgspec.Raw
    options: Options
    changes: list[SettingChange]  # From the version before. The first has what it was given.


async def page(snapshot: Snapshot, query: SettingsQuery) -> Page[SettingsReport]:
    latest, step = snapshot.row.settings, 1 if query.order == "asc" else -1
    start = query.position(paging.Number, 1 if step > 0 else latest)
    asked = range(start, start + step * query.limit, step)
    versions = [each for each in asked if 1 <= each <= latest]
    times: dict[int, int] = {
        row[0]: row[1]
        for row in await snapshot.database.fetch(_TIMES, id=snapshot.id, versions=versions)
    }
    actors = {
        entry.subject: actor
        for actor, entries in await snapshot.database.fetch(
            _EVENTS_AT, id=snapshot.id, times=list(times.values())
        )
        for entry in committed.decode_entries(entries)
        if entry.kind == "settings"
    }
    found: list[SettingsReport] = []
    read, size = {0: Settings(b"{}")}, 0
    for version in versions:
        for each in {version - 1, version} - read.keys():
            read[each] = await snapshot.settings(each)
        settings, at = read[version], clock.shown(times[version])
        changes = await asyncio.to_thread(differences, read[version - 1], settings)
        raw, actor = msgspec.Raw(settings.raw), actors.get(version)
        found.append(SettingsReport(version, at, actor, raw, settings.options, changes))
        if (size := size + len(settings.raw)) > _MAX_PAGE_BYTES:
            break
    following = found[-1].version + step if found else 0
    return Page(found, paging.token(following) if 1 <= following <= latest else None)


def differences(before: Settings, after: Settings) -> list[SettingChange]:
    old, new, changes = _fields(before), _fields(after), []
    for name in new | old:
        if name not in old:
            changes.append(SettingChange(name, "added", _diff([], _lines(new[name]))))
        elif name not in new:
            changes.append(SettingChange(name, "removed", _diff(_lines(old[name]), [])))
        elif wire.encode(old[name]) != wire.encode(new[name]):
            diff = _diff(_lines(old[name]), _lines(new[name]))
            diff = diff or _diff(_json_lines(old[name]), _json_lines(new[name]))  # Only its form.
            changes.append(SettingChange(name, "changed", diff))
    return changes


def _fields(settings: Settings) -> Json:
    options = msgspec.to_builtins(settings.options)
    return settings.values | {f"options.{name}": value for name, value in options.items()}


def _lines(value: Any) -> list[str]:
    """A value as lines to compare. A prompt is its own text, even when it comes in blocks."""
    match value:
        case str():
            return value.split("\n")
        case {"type": "text", "text": words, **rest}:
            return _lines(as_text(words)) + (_json_lines(rest) if rest else [])
        case [{"type": "text"}, *_]:
            return [line for block in value for line in _lines(block)]
    return _json_lines(value)


def _json_lines(value: Any) -> list[str]:
    return msgspec.json.format(wire.encode(value), indent=2).decode().split("\n")


def _diff(old: list[str], new: list[str]) -> list[str]:
    if old != new and min(len(old), len(new)) > _MAX_MATCHED_LINES:
        whole = [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
        return [f"@@ -1,{len(old)} +1,{len(new)} @@", *whole]
    return list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]
