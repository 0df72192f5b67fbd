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
RUNNERS = {"python": (sys.executable, "-c"), "sh": ("bash", "-euo", "pipefail", "-c")}


def examples(page, language):
    return "\n".join(
        re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


@sqlite_only
@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, language, id=f"{page.stem}-{language}")
        for page in PAGES
        for language in RUNNERS
        if examples(page, language)
    ],
)
async def test_the_examples_run(world, tmp_path, page, language):
    variables = world.variables | {
        "ONRECORD_URL": world.url,
        "ONRECORD_API_KEY": world.key,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    await execute(*RUNNERS[language], examples(page, language), variables=variables, cwd=tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_names_every_page_and_route():
    routes.load()
    readme, api = ((ROOT / name).read_text() for name in ("README.md", "docs/reference/api.md"))
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in readme] == []
    listed = set(re.findall(r"^\| `(\w+ /\S*)`", api, re.MULTILINE))
    assert listed == {f"{route.method} {route.path}" for route in ROUTES}
