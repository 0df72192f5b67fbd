"""The TypeScript client as a user gets it: packed by `npm pack`, and installed from that file."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.interop.environments import npm_environment

PACKAGE = Path(__file__).parents[2] / "store" / "typescript"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """An application's folder, with the example and the client. Its parent has the rest."""
    top = tmp_path_factory.mktemp("typescript")
    (top / "node_modules").symlink_to(npm_environment("use-chat") / "node_modules")
    source, app = top / "source", top / "app"
    shutil.copytree(PACKAGE, source, ignore=shutil.ignore_patterns("dist", "node_modules"))
    packed = run("npm", "pack", "--silent", cwd=source).split()[-1]
    shutil.copytree(source / "example", app)
    (app / "package.json").write_text('{"private": true, "type": "module"}')
    run("npm", "install", "--no-audit", "--no-package-lock", source / packed, cwd=app)
    return app


def tool(project, name):
    return project.parent / "node_modules" / ".bin" / name
