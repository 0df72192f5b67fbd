"""The TypeScript client in Node, its types, and the copy that the chat page is served."""

import re
from pathlib import Path

from scripts import bundle_client
from store.simulator import Fault, Reply
from tests.interop.typescript import PACKAGE, project, run, tool  # noqa: F401
from tests.support.commands import execute
from tests.support.messages import tool_use
from tests.support.world import sqlite_only

# ruff: noqa: F811

PAGES = ("guides/build-a-chat-page.md", "reference/typescript.md")
DOCS = "".join((PACKAGE.parents[1] / "docs" / page).read_text() for page in PAGES)
NODE = ("node", "--input-type=module", "--eval")


def script(name):
    return Path(__file__).with_name(name).read_text()


def example(language):
    return re.search(rf"```{language}\n(.*?)```", DOCS, re.DOTALL)[1]


@sqlite_only
async def test_in_node_it_retries_pages_renews_its_token_and_starts_again_after_a_reset(
    world, project
):
    cut = Fault("cut", after=30, reply=Reply("Approved: you will " * 50, delay=0.1))
    paused = (Reply("Looking.", "pause_turn"), "Found it.")
    world.sim.script(cut, "Sorry, that is declined.", "Fine.", *paused, "Good morning")
    variables = {"ONRECORD_URL": world.url, "ONRECORD_API_KEY": world.key}
    await execute(*NODE, script("client.mjs"), cwd=project, variables=variables)
    printed, _ = await execute(*NODE, example("js"), cwd=project, variables=variables)
    assert printed.splitlines()[-1] == "Good morning"


@sqlite_only
async def test_the_transport_streams_resumes_attaches_and_passes_on_an_approval(world, project):
    world.sim.script(
        Fault("cut", after=8, reply=Reply("Approved: you will " * 50, delay=0.05)),
        Reply("Sorry, that is", "max_tokens"),
        Reply("word " * 60, delay=0.02),
        [tool_use("toolu_1", "refund")],
        "Not refunded.",
    )
    tools = [{"name": "refund", "input_schema": {"type": "object"}}]
    ann = await world.mint(settings={"tools": tools}, options={"approve_tools": ["refund"]})
    variables = {"ONRECORD_URL": world.url, "ONRECORD_API_KEY": ann.key}
    await execute("timeout", "40", *NODE, script("transport.mjs"), cwd=project, variables=variables)


def test_the_package_and_the_example_pass_the_type_checker(project):
    run(tool(project, "tsc"), "--noEmit", cwd=project.parent / "source")
    options = ("--noEmit", "--strict", "--skipLibCheck", "--jsx", "react-jsx")
    run(tool(project, "tsc"), *options, "--module", "nodenext", "App.tsx", cwd=project)


def test_the_guide_shows_the_tested_example_in_under_twenty_lines():
    assert example("tsx") in (PACKAGE / "example/App.tsx").read_text()
    assert len(example("tsx").splitlines()) < 20


def test_the_chat_page_has_the_bundle_that_the_sources_give(project):
    assert bundle_client.bundle([tool(project, "esbuild")]) == bundle_client.BUNDLE.read_text()
