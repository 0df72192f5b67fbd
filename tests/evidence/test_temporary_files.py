"""An export leaves nothing readable on the server's disk, where no erasure would reach it."""

import io
import os
import tempfile
import zipfile

import pytest

from tests.support.bundles import files_of
from tests.support.world import sqlite_only


@sqlite_only
@pytest.mark.parametrize("path", ["/v1/export", "/v1/users/export"])
async def test_an_exports_temporary_files_are_encrypted(world, tmp_path, monkeypatch, path):
    folder, secret = tmp_path / "temporary", os.urandom(12).hex()
    folder.mkdir()
    conversation = await world.create(user="ann")
    await world.run(conversation, f"{secret} " + "<" * 300_000)  # Over 1 MB, once escaped.

    def kept(*_, **__):
        return (folder / os.urandom(8).hex()).open("w+b", 0)

    monkeypatch.setattr(tempfile, "TemporaryFile", kept)
    response = await world.request("GET", path, params={"user": "ann"})

    assert any(secret.encode() in each for each in files_of(io.BytesIO(response.content)).values())
    written = [each.read_bytes() for each in folder.iterdir()]
    assert any(written)
    assert not any(secret.encode() in each for each in written)
    assert not any(zipfile.is_zipfile(io.BytesIO(each)) for each in written)
