"""The docs' examples run, their links lead somewhere, and the reference lists what exists."""

import os
import re
import sys
from pathlib import Path

import pytest

from store.api import routes
from store.api.routing import ROUTES
from tests.support.commands import execute
from tests.support.world import sqlite_only

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(\w+)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def blocks(page, *languages):
    return [block for block in FENCE.findall(page.read_text()) if block[0] in languages]


def program(page):
    """One Python program that runs a page's `python` and `sh` examples from top to bottom."""
    steps = ["import subprocess"]
    for language, code in blocks(page, "python", "sh"):
        shell = ["bash", "-euo", "pipefail", "-c", code]
        steps.append(code if language == "python" else f"subprocess.run({shell!r}, check=True)")
    return "\n".join(steps)


def name(page):
    return str(page.relative_to(ROOT))


# These need another platform or other people's packages, so other tests run them.
ELSEWHERE = (
    "use-bedrock-vertex-or-foundry.md",
    "record-an-agent-framework.md",
    "store-agent-sessions.md",
)
EXAMPLES = [page for page in PAGES if blocks(page, "python", "sh") and page.name not in ELSEWHERE]


@sqlite_only
@pytest.mark.parametrize("page", EXAMPLES, ids=name)
async def test_the_examples_run_and_print_what_the_page_shows(world, tmp_path, page):
    variables = world.variables | {
        "ONRECORD_URL": world.url,
        "ONRECORD_API_KEY": world.key,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    out, _ = await execute(sys.executable, "-uc", program(page), variables=variables, cwd=tmp_path)
    for _, shown in blocks(page, "output"):
        for line in shown.splitlines():
            assert " ".join(line.split()) in " ".join(out.split())


def test_the_tutorial_and_the_guides_take_under_half_an_hour_to_read():
    pages = [ROOT / "docs/tutorial.md", *(ROOT / "docs/guides").glob("*.md")]
    assert sum(len(page.read_text().split()) for page in pages) < 5000


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_names_every_page_and_route():
    routes.load()
    readme, api = ((ROOT / path).read_text() for path in ("README.md", "docs/reference/api.md"))
    assert [page for page in PAGES[1:] if name(page) not in readme] == []
    listed = set(re.findall(r"^\| `(\w+ /\S*)`", api, re.MULTILINE))
    assert listed == {f"{route.method} {route.path}" for route in ROUTES}


def test_the_files_that_the_docs_name_exist():
    text = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"`((?:store|workers|tests|docs|scripts)/[\w./]*)`", text))
    assert len(named) > 30
    assert [path for path in named if not (ROOT / path).exists()] == []
