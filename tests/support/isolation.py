"""Keeps the machine's own settings, credentials, store and proxy out of the tests."""

import os
import socket

import pytest

AMBIENT = ("ANTHROPIC_", "ONRECORD_", "PG", "AWS_", "GOOGLE_", "AZURE_", "OTEL_")


def isolate():
    for name in [name for name in os.environ if name.startswith(AMBIENT)]:
        del os.environ[name]
    # boto3 reads its files even when it is given keys.
    files = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG")
    os.environ |= dict.fromkeys(files, os.devnull) | {"AWS_EC2_METADATA_DISABLED": "true"}
    # pip and npm may need the proxy, so it stays, for every host but this one.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [exempt, "127.0.0.1"]))


def pytest_configure():
    isolate()


@pytest.fixture(scope="session")
def closed_port():
    """A port that refuses connections. It is bound, so that nothing else can take it."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.fixture(scope="session", autouse=True)
def harmless_defaults(closed_port, tmp_path_factory):
    """A process that is given no settings finds neither the public API nor the user's own store."""
    os.environ["ONRECORD_UPSTREAM_URL"] = f"http://127.0.0.1:{closed_port}"
    os.environ["ONRECORD_DATA_DIR"] = str(tmp_path_factory.mktemp("default") / "data")
