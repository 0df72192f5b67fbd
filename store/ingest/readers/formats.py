"""The formats that can be imported. A record goes to the first reader that accepts it."""

from store.ingest.readers import (
    batches,
    bedrock,
    claude_ai,
    claude_code,
    claude_trace,
    har,
    litellm,
    pairs,
    rows,
)
from store.ingest.readers.reader import Reader

READERS: tuple[Reader, ...] = (
    claude_code.READER,
    bedrock.READER,
    litellm.READER,
    har.READER,
    claude_trace.READER,
    batches.READER,
    claude_ai.READER,
    rows.READER,
    pairs.READER,
)
