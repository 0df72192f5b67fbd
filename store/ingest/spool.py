"""An import's records and entries, kept in a temporary database until all have been read.

That lets lines come in any order, while memory follows the largest record and never the file.
The database holds only ciphertext and keyed digests, under keys that are never written down.
"""

import hmac
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec
import zstandard
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec.structs import replace

from store.context import wire
from store.db.encryption import decrypt, encrypt
from store.ingest.destination import ResponseName
from store.ingest.readers.reader import LoggedRequest, Record
from store.records import clock

T = TypeVar("T")

_UNDATED = 1 << 62
_DIGEST_KEY = os.urandom(32)
_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE records (reader INT, key BLOB, stretch INT, data BLOB);
CREATE INDEX records_by_group ON records (reader, key);
CREATE TABLE gaps (stretch INTEGER PRIMARY KEY);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, at INTEGER, needs BLOB, needed_at INTEGER, gives BLOB, given_at INTEGER,
    thread TEXT, done INTEGER DEFAULT 0
);
CREATE INDEX entries_by_reply ON entries (gives, given_at, done DESC);
CREATE TABLE bodies (id INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE responses (id TEXT, content BLOB, entry INTEGER, PRIMARY KEY (id, content, entry));
CREATE INDEX responses_by_entry ON responses (entry);
"""
_COPIES = """
SELECT DISTINCT other.entry FROM responses AS own JOIN responses AS other USING (id, content)
JOIN entries ON entries.id = other.entry WHERE own.entry = ? AND NOT done ORDER BY 1
"""


class Links(NamedTuple):
    """How an entry follows from others: each reply as a digest, and its place in the history."""

    needs: bytes = b""  # The newest reply in its request.
    needed_at: int = 0
    gives: bytes = b""  # Its own reply.
    given_at: int = 0
    thread: str = ""  # The id of the response that it continues.


@dataclass(frozen=True)
class Group:
    """Records that are read together. Each iteration fetches them afresh."""

    database: sqlite3.Connection
    cipher: AESGCM
    reader: int
    key: bytes

    def __iter__(self) -> Iterator[Record]:
        for (data,) in self._select("data", "ORDER BY rowid"):
            yield _unpacked(self.cipher, data, Record)

    @property
    def has_gap(self) -> bool:
        """Whether a line that could not be read may be one of these."""
        return self._select("1", "AND stretch IN gaps LIMIT 1").fetchone() is not None

    def _select(self, columns: str, rest: str) -> sqlite3.Cursor:
        query = f"SELECT {columns} FROM records WHERE reader = ? AND key = ? {rest}"
        return self.database.execute(query, (self.reader, self.key))


class Spool:
    def __init__(self) -> None:
        # With no name, SQLite makes a private file that goes when closed, or with its process.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._cipher = AESGCM(os.urandom(32))
        self.size = 0  # How many entries it holds.

    def close(self) -> None:
        self._database.close()

    def add_record(self, reader: int, key: str, record: Record) -> None:
        place = (reader, digest(key), record.stretch)
        self._run("INSERT INTO records VALUES (?,?,?,?)", *place, self._packed(record))

    def add_gap(self, stretch: int) -> None:
        self._run("INSERT OR IGNORE INTO gaps VALUES (?)", stretch)

    def groups(self, reader: int) -> Iterator[Group]:
        query = "SELECT key FROM records WHERE reader = ? GROUP BY key ORDER BY min(rowid)"
        keys = self._run(query, reader)
        return (Group(self._database, self._cipher, reader, key) for (key,) in keys)

    def add_entry(self, entry: LoggedRequest, links: Links, names: list[ResponseName]) -> None:
        self.size += 1
        at = clock.stored(entry.started_at) if entry.started_at else _UNDATED
        self._run("INSERT INTO entries VALUES (?,?,?,?,?,?,?,0)", self.size, at, *links)
        self._run("INSERT INTO bodies VALUES (?,?)", self.size, self._packed(entry))
        for name in names:
            self._run("INSERT INTO responses VALUES (?,?,?)", name.id, digest(name), self.size)

    def entries(self) -> Iterator[LoggedRequest]:
        """Each entry, by time and then by line, but never before the call that it continues."""
        self._run("CREATE TABLE turns AS SELECT id FROM entries ORDER BY at, id")
        for (last,) in self._run("SELECT id FROM turns ORDER BY rowid"):
            chain, number = [], last
            while number and self._take(number):
                copies = [each for (each,) in self._run(_COPIES, number).fetchall()]
                chain.append([number, *filter(self._take, copies)])
                number = self._earlier(number)
            for copies in reversed(chain):
                yield from self._best_first(copies)

    def _take(self, number: int) -> bool:
        return (
            self._run("UPDATE entries SET done = 1 WHERE id = ? AND NOT done", number).rowcount > 0
        )

    def _earlier(self, number: int) -> int:
        """The entry whose reply this one's request repeats, or 0."""
        query = "SELECT needs, needed_at, thread, at FROM entries WHERE id = ?"
        needs, position, thread, at = self._run(query, number).fetchone()
        if thread:
            found = self._run("SELECT entry FROM responses WHERE id = ?", thread).fetchone()
            return found[0] if found else 0
        if not needs:
            return 0
        query = "SELECT id, at FROM entries WHERE gives = ? AND given_at = ? ORDER BY done DESC"
        rows = self._run(f"{query} LIMIT 1", needs, position).fetchall()
        # A client that trims its history sends the reply at another position.
        rows = (
            rows
            or self._run("SELECT id, at FROM entries WHERE gives = ? LIMIT 2", needs).fetchall()
        )
        return rows[0][0] if len(rows) == 1 and (rows[0][1] <= at or rows[0][1] == _UNDATED) else 0

    def _best_first(self, copies: list[int]) -> Iterator[LoggedRequest]:
        """Logs of one response. The most exact comes first, with what only the others know."""
        best, chosen = self._load(copies[0]), copies[0]
        for number in copies[1:]:
            other = self._load(number)
            if best.user and other.user and best.user != other.user:
                continue
            if _worth(other) > _worth(best):
                best, other, chosen = other, best, number
            known = ("user", "conversation", "started_at", "ended_at")
            best = replace(
                best,
                other_ids=tuple({*best.other_ids, *other.other_ids}),
                **{name: getattr(best, name) or getattr(other, name) for name in known},
            )
        yield best
        yield from (self._load(number) for number in copies if number != chosen)

    def _load(self, number: int) -> LoggedRequest:
        (data,) = self._run("SELECT data FROM bodies WHERE id = ?", number).fetchone()
        return _unpacked(self._cipher, data, LoggedRequest)

    def _packed(self, value: Record | LoggedRequest) -> bytes:
        return encrypt(0, self._cipher, self._compress(msgspec.msgpack.encode(value)))

    def _run(self, statement: str, *values: Any) -> sqlite3.Cursor:
        return self._database.execute(statement, values)


def _unpacked(cipher: AESGCM, data: bytes, shape: type[T]) -> T:
    return msgspec.msgpack.decode(zstandard.decompress(decrypt(cipher, data)), type=shape)


def _worth(entry: LoggedRequest) -> tuple[bool, bool]:
    """A whole reply counts most, since a logger may have cut a stream short; then exact bytes."""
    answer = entry.answer
    is_cut = answer and "content-type" in answer.headers and b"message_stop" not in answer.body
    return not is_cut, not entry.is_rebuilt


def digest(*parts: object) -> bytes:
    return hmac.digest(_DIGEST_KEY, wire.encode(parts), "sha256")[:16]
