"""The package works away from the checkout, however it is installed."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.commands import execute

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_an_installed_copy_runs_the_demo(tmp_path, source):
    pip = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
    if source == "wheel":
        await execute(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    await execute(*pip, "install", "--no-deps", "--target", tmp_path / "site", package)
    # The libraries are borrowed. Without `site`, the checkout's editable link is not followed.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    elsewhere = {"ONRECORD_DATA_DIR": str(tmp_path / "real"), "ONRECORD_DATABASE_URL": "unusable"}
    variables = elsewhere | {"PYTHONPATH": path, "COLUMNS": "200"}
    command = (sys.executable, "-S", tmp_path / "site" / "bin" / "onrecord", "demo")
    printed, _ = await execute(*command, cwd=tmp_path, variables=variables)
    for words in ("Simulated", "cleared (derived)", "The API cleared it in call", "leaves out"):
        assert words in printed
    assert not (tmp_path / "real").exists()
