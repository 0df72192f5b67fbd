"""Makes the environments that other people's packages run in, and keeps them for the next run.

`pins/NAME.txt` lists every package of a virtual environment with its version. Write it with
`uv pip compile --no-header --no-annotate pins/NAME.in -o pins/NAME.txt`. `pins/NAME.json` is a
`package.json` with exact versions. An environment is named after its pins, so a change to them
makes a new one, and checkouts with the same pins share one.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

PINS = Path(__file__).with_name("pins")
CACHE = Path(tempfile.gettempdir()) / f"onrecord-interop-{os.getuid()}"

# Give these to every program that runs in an environment, so that it speaks only to the test.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it looks for a .env file.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def python_environment(name, source=PINS, python=sys.executable):
    """The interpreter of a virtual environment that holds exactly `pins/NAME.txt`."""

    def install(pins, folder):
        uv = [find_uv_bin(), "--quiet", "--no-config"]
        _run(*uv, "venv", "--no-python-downloads", "--python", python, folder)
        _run(*uv, "pip", "sync", "--compile-bytecode", "--python", folder / "bin/python", pins)

    return _cached(source / f"{name}.txt", install) / "bin/python"


def npm_environment(name, source=PINS):
    """A folder whose `node_modules` holds `pins/NAME.json`. Link to it; do not write there."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip(f"{name} needs node and npm")

    def install(pins, folder):
        folder.mkdir()
        shutil.copy(pins, folder / "package.json")
        _run("npm", "install", "--no-package-lock", "--no-audit", "--ignore-scripts", cwd=folder)

    return _cached(source / f"{name}.json", install)


def _cached(pins, install):
    digest = hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = CACHE / f"{pins.stem}-{digest}"
    CACHE.mkdir(mode=0o700, exist_ok=True)
    # Programs are run from here, and anyone could have made a folder of this name.
    assert CACHE.lstat().st_uid == os.getuid(), f"{CACHE} belongs to someone else."
    with (CACHE / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".installed").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(pins, folder)
            (folder / ".installed").touch()
    return folder


def _run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
