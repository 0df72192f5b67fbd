"""claude-trace's logs: a request and its response on each line, with a stream in `body_raw`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from store.context import wire
from store.ingest.readers import pairs, values
from store.ingest.readers.reader import Item, Reader, Record


def _accepts(record: Record) -> bool:
    if not (record.has("request", "logged_at") and values.is_object(record.fields["request"])):
        return False
    return {"timestamp", "url"} <= wire.fields(record.fields["request"]).keys()


def _read(records: Iterable[Record]) -> Iterator[Item]:
    """These are pairs whose request has the time. `logged_at` is when the line was written."""
    for record in records:
        pair = {name: value for name, value in record.fields.items() if name != "logged_at"}
        yield from pairs.read([replace(record, data=wire.encode(pair))])


READER = Reader("claude-trace logs", _accepts, _read)
