"""Real traffic of the Messages API, which is kept beside the project."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "recordings"
TOKENS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def exchanges_in(path):
    return json.loads(path.read_bytes())["exchanges"]


def true_totals(usage):
    """The sum of the iterations, or the top level where there are none."""
    parts = usage.get("iterations") or [usage]
    return {name: sum(part.get(name) or 0 for part in parts) for name in TOKENS}


@pytest.fixture(scope="session")
def recordings():
    if not FOLDER.is_dir():
        pytest.skip("the recorded API traffic is not in ../shared/recordings")
    return FOLDER


@pytest.fixture(scope="session")
def replies(recordings):
    """(file name, request or None, response bytes) for each successful reply, streamed or not."""
    return [
        (path.name, exchange["request"]["body"], exchange["response"]["body"].encode())
        for path in sorted(recordings.glob("*.json"))
        for exchange in exchanges_in(path)
        if exchange["response"]["status"] == 200
        and exchange["request"]["path"].partition("?")[0].endswith("/messages")
    ]
