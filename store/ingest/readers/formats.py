"""The formats that can be imported. A record goes to the first reader that accepts it."""

from store.ingest.readers.reader import Reader

READERS: tuple[Reader, ...] = ()
