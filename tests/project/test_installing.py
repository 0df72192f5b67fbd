"""The package works away from the checkout, however it is installed."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.commands import execute
from tests.support.world import sqlite_only

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
CHAT = """
import sys
from onrecord import Client, text_of

with Client() as client:
    chat = client.create_conversation(settings={"model": "claude-sonnet-5-5", "max_tokens": 99})
    print(text_of(client.run(chat["id"], "Hello")))
assert "store" not in sys.modules
"""


async def assert_the_client_chats(world, folder, *python, **variables):
    """From a folder in which the application has a `store` package of its own."""
    (folder / "store").mkdir()
    (folder / "store" / "__init__.py").touch()
    world.sim.script("Good morning")
    variables |= {"ONRECORD_URL": world.url, "ONRECORD_API_KEY": world.key}
    printed, _ = await execute(*python, "-c", CHAT, cwd=folder, variables=variables)
    assert printed == "Good morning\n"


@sqlite_only
async def test_the_client_is_onrecord_in_the_environment_that_make_sets_up(world, tmp_path):
    await assert_the_client_chats(world, tmp_path, sys.executable)


@sqlite_only
async def test_the_client_installs_without_the_server(world, tmp_path):
    site, constraints = tmp_path / "site", ROOT / "constraints.txt"
    await execute(*PIP, "install", "-c", constraints, "--target", site, ROOT / "store" / "client")
    assert len(list(site.glob("*.dist-info"))) < 12
    await assert_the_client_chats(world, tmp_path, sys.executable, "-S", PYTHONPATH=str(site))


@sqlite_only
@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_an_installed_copy_runs_the_demo_and_the_client(world, tmp_path, source):
    if source == "wheel":
        await execute(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    await execute(*PIP, "install", "--no-deps", "--target", tmp_path / "site", package)
    # The libraries are borrowed. Without `site`, the checkout's editable link is not followed.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    elsewhere = {"ONRECORD_DATA_DIR": str(tmp_path / "real"), "ONRECORD_DATABASE_URL": "unusable"}
    variables = elsewhere | {"PYTHONPATH": path, "COLUMNS": "200"}
    command = (sys.executable, "-S", tmp_path / "site" / "bin" / "onrecord", "demo")
    printed, _ = await execute(*command, cwd=tmp_path, variables=variables)
    for words in ("Simulated", "cleared (derived)", "The API cleared it in call", "leaves out"):
        assert words in printed
    assert not (tmp_path / "real").exists()
    await execute(
        sys.executable, "-S", "-c", "import store.client", cwd=tmp_path, variables=variables
    )
    await assert_the_client_chats(world, tmp_path, sys.executable, "-S", PYTHONPATH=path)
