"""Claude Code's session folders. Their entries are stored as the Agent SDK's would be."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import PurePosixPath

import msgspec

from store.context import wire
from store.context.lenient import as_text
from store.db.tables.sessions import AgentSession
from store.errors import InvalidInput, OnRecordError, Unavailable
from store.ingest import matching
from store.ingest.destination import Destination
from store.ingest.readers import values
from store.ingest.readers.reader import AlreadyImported, BadRecord, LeftOut, Reader, Record, Written
from store.ingest.sessions import transcripts
from store.ingest.sessions.entries import SessionEntry, readable
from store.ingest.sessions.keys import SessionFinder, SessionKey
from store.ingest.sessions.marks import EntryMarks
from store.ingest.sessions.placing import More
from store.records import offload
from store.records.change import Change

_ENTRIES_AT_A_TIME = 200
_BYTES_AT_A_TIME = 4 << 20
_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_TRANSCRIPT = re.compile(rf"(^|/)({_UUID}|agent-[^/]+)\.jsonl")
_SUB_AGENT = re.compile(r"(?:^|/)([^/]+)/(subagents/.+?)\.(jsonl|meta\.json)")
# What else Claude Code keeps in a project's folder: long tool output, its memory and an index.
_OTHER = re.compile(
    rf"(^|/)({_UUID}/(tool-results|session-memory|workflows)/|-[^/]*/memory/|sessions-index\.json)"
    r"|/subagents/.*journal\.jsonl"
)


def _accepts(record: Record) -> bool:
    if _OTHER.search(record.file) or _is_metadata(record):
        return True
    fields = record.fields or Record("", 0, readable(record.data)).fields
    is_own = fields.keys() & {"sessionId", "parentUuid", "leafUuid", "isSnapshotUpdate"}
    return "type" in fields and bool(is_own or _TRANSCRIPT.search(record.file))


def _is_metadata(record: Record) -> bool:
    found = _SUB_AGENT.search(record.file)
    return found is not None and found[3] == "meta.json" and bool(record.fields)


class _Ids(msgspec.Struct, rename="camel"):
    session_id: object = None
    cwd: object = None
    forked_from: object = None


@dataclass
class _SessionFile:
    """What a first reading of a file finds."""

    name: str
    sessions: dict[str, str] = field(default_factory=dict)  # Id -> its first working directory.
    is_fork: bool = False

    def note(self, record: Record) -> None:
        with suppress(InvalidInput):
            found = wire.decode(readable(record.data), _Ids)
            if session := as_text(found.session_id):
                self.sessions[session] = self.sessions.get(session) or as_text(found.cwd)
            self.is_fork |= found.forked_from is not None

    @property
    def turn(self) -> int:
        """A response is billed where it is first found, so files that may copy others go later."""
        if _SUB_AGENT.search(self.name) or self.stem.startswith("agent-"):
            return 2
        return int(self.is_fork or len(self.sessions) > 1)

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).name.partition(".")[0]

    def place(self, session: str) -> tuple[str, str, str]:
        """The project, session and subpath of an entry that names this session."""
        if found := _SUB_AGENT.search(self.name):
            folder = self.name[: found.start()].rpartition("/")[2]
            return self._project(folder, session), found[1], found[2]
        # A resumed session may begin with a copy of entries that still name the earlier one.
        is_named = self.stem in self.sessions or not self.sessions
        own = self.stem if is_named else session
        return self._project(PurePosixPath(self.name).parent.name, own), own, ""

    def _project(self, folder: str, session: str) -> str:
        named = re.sub(r"[^a-zA-Z0-9]", "-", self.sessions.get(session, ""))
        return folder if folder.startswith("-") or not named else named


class _TranscriptImport:
    """Adds a file's entries to one transcript, a batch at a time."""

    def __init__(self, into: Destination, key: SessionKey) -> None:
        self._into = into
        self._key = key
        self._batch: list[SessionEntry] = []
        self._size = 0
        self._copies: Counter[bytes] = Counter()
        self._has_begun = False

    def take(self, entry: SessionEntry) -> bool:
        """Gives whether the batch is full."""
        if not entry.uuid:
            self._copies[entry.content_digest] += 1
            entry.copy = self._copies[entry.content_digest]
        self._batch.append(entry)
        self._size += len(entry.line)
        return len(self._batch) == _ENTRIES_AT_A_TIME or self._size > _BYTES_AT_A_TIME

    async def flush(self, more: More | None) -> AsyncIterator[Written]:
        into, given = self._into, self._batch
        self._batch, self._size, total = [], 0, len(given)
        finder, known, waiting = SessionFinder(into.store, into.caller), await self._known(), []
        if known and into.real:  # The scratch store gets only what the real one would place.
            snapshot = await into.real.store.read(into.real.caller, known.conversation)
            given = await EntryMarks().mark_new(snapshot, given)
            waiting = [] if self._has_begun else await transcripts.unplaced(snapshot, known)
            given, total = [*waiting, *(replace(e, copy=0) for e in given)], total + len(waiting)
        parent = transcripts.parent_agent(given)
        if known and not (into.real or parent):
            conversation = known.conversation
        else:
            conversation = await finder.conversation(self._key, parent)
        self._has_begun = True

        async def work(change: Change) -> tuple[Change, AgentSession, int]:
            return change, *await transcripts.add(into, change, given, more)

        change, session, added = await into.store.change(into.caller, conversation, work)
        for each in [] if known and into.real else finder.started:
            yield each
        if added or change.row.messages > change.before.messages:
            yield change
        for _ in range(total - added):
            yield AlreadyImported()
        if more is None and session.placed < session.entries:
            yield LeftOut("unfinished_reply")

    async def _known(self) -> AgentSession | None:
        """The transcript as it is on record, even if deleted or if its folder has been renamed."""
        real = self._into.real or self._into
        finder, key = SessionFinder(real.store, real.caller), self._key
        found = await finder.in_any_project(key) or await finder.in_any_project(key, hidden=True)
        found = [row for row in found if row.project == key.project_key] or found
        if found:
            self._key = msgspec.structs.replace(key, project_key=found[0].project)
        return next((row for row in found if row.subpath == (key.subpath or "")), None)


async def _write(into: Destination, records: Iterable[Record]) -> AsyncIterator[Written]:
    if into.conversation:
        raise InvalidInput("each Claude Code session is a conversation of its own. Name none.")
    files = await asyncio.to_thread(_survey, records)
    for _ in filter(_OTHER.search, files):
        yield LeftOut("not_a_conversation")
    for turn in sorted({file.turn for file in files.values()}):
        for name, own in groupby(records, key=lambda record: record.file):
            if files[name].turn == turn and not _OTHER.search(name):
                async for written in _write_file(into, files[name], own):
                    yield written
            await asyncio.sleep(0)


def _survey(records: Iterable[Record]) -> dict[str, _SessionFile]:
    files: dict[str, _SessionFile] = {}
    for record in records:
        files.setdefault(record.file, _SessionFile(record.file)).note(record)
    return files


async def _write_file(
    into: Destination, file: _SessionFile, records: Iterable[Record]
) -> AsyncIterator[Written]:
    imports: dict[tuple[str, str, str], _TranscriptImport] = {}
    agents: dict[str, str] = {}  # Early releases name no sub-agent, so its first entry does.
    session, line = next(iter(file.sessions), ""), 1
    try:
        for record in records:
            line = record.line
            try:
                data = _line(record)
                entry = await offload.for_size(len(data), partial(_entry, data))
            except InvalidInput as error:
                yield BadRecord(file.name, line, str(error))
                continue
            if entry.fault:
                yield BadRecord(file.name, line, entry.fault)
            session = entry.text("sessionId") or session
            project, own, subpath = file.place(session)
            if entry.values.get("isSidechain") is True and not subpath:
                agent = entry.text("agentId") or agents.get(entry.text("parentUuid"))
                agents[entry.uuid] = agent or entry.uuid
                subpath = f"subagents/agent-{agents[entry.uuid]}"
            if (place := (project, own, subpath)) not in imports:
                imports[place] = _TranscriptImport(into, _key(*place, into.user))
            if imports[place].take(entry):
                async for written in imports[place].flush("yes"):
                    yield written
        for each in imports.values():
            async for written in each.flush(None):
                yield written
    except Unavailable:
        raise
    except OnRecordError as error:
        yield BadRecord(file.name, line, f"{error} The rest of the file was not imported.")


def _entry(line: bytes) -> SessionEntry:
    entry = SessionEntry.of(line, "record")
    if entry.body and len(entry.body.raw) >= matching.LONG_BYTES:
        matching.identity(entry.body.raw)
    return entry


def _line(record: Record) -> bytes:
    if _is_metadata(record):  # The Agent SDK keeps this file as an entry.
        return wire.encode(record.fields | {"type": "agent_metadata"})
    return values.as_sent(record.data)


def _key(project: str, session: str, subpath: str, user: str) -> SessionKey:
    parts = {"project_key": project or "-", "session_id": session}
    parts |= {name: part for name, part in (("subpath", subpath), ("user", user)) if part}
    return wire.decode(wire.encode(parts), SessionKey, "session")


READER = Reader("Claude Code sessions", _accepts, group=lambda record: "all", write=_write)
