"""AgentSessionStore under the Agent SDK's own code. The CLI that the SDK bundles is never run."""

import asyncio
from pathlib import Path

from tests.interop.environments import OFFLINE, python_environment
from tests.project.test_docs import blocks
from tests.support.commands import execute
from tests.support.sessions import SESSION, write_folder
from tests.support.verified import findings
from tests.support.world import sqlite_only

ROOT = Path(__file__).parents[2]
GUIDE = ROOT / "docs/guides/store-agent-sessions.md"

CONFORMANCE = """
import asyncio, itertools
from claude_agent_sdk.testing import run_session_store_conformance
from onrecord import AgentSessionStore, AsyncClient

async def main():
    users = itertools.count()
    async with AsyncClient() as client:
        await run_session_store_conformance(lambda: AgentSessionStore(client, f"u{next(users)}"))
    print(next(users), "stores")

asyncio.run(main())
"""

HELPERS = """
import asyncio, sys
import claude_agent_sdk as sdk
from onrecord import AgentSessionStore, AsyncClient

async def read(store, session):
    where = {"directory": "/srv/shop"}
    listed = await sdk.list_sessions_from_store(store, **where)
    agents = sorted(await sdk.list_subagents_from_store(store, session, **where))
    return (
        sorted((each.summary, each.first_prompt, each.tag, each.created_at) for each in listed),
        await sdk.get_session_messages_from_store(store, session, **where),
        [await sdk.get_subagent_messages_from_store(store, session, a, **where) for a in agents],
    )

async def main(session):
    async with AsyncClient() as client:
        seen = []
        for store in (sdk.InMemorySessionStore(), AgentSessionStore(client)):
            await sdk.import_session_to_store(session, store, batch_size=4)
            before = await read(store, session)
            fork = await sdk.fork_session_via_store(store, session, directory="/srv/shop")
            await sdk.rename_session_via_store(store, session, "Renamed", directory="/srv/shop")
            forked = await read(store, session)
            await sdk.delete_session_via_store(store, fork.session_id, directory="/srv/shop")
            seen.append((before, forked, await read(store, session)))
        assert seen[0] == seen[1], seen
        print([len(each[0]) for each in seen[1]], len(seen[1][0][2]))

asyncio.run(main(sys.argv[1]))
"""

# Stands in for the CLI: `query` resumes from the store, answers, and mirrors its entries.
AGENT = """
import claude_agent_sdk as sdk
from tests.support.sessions import SESSION, Transcript

async def query(*, prompt, options):
    key = {"project_key": sdk.project_key_for_directory(options.cwd), "session_id": SESSION}
    earlier = await options.session_store.load(key) if options.resume else []
    t = Transcript()
    t.last = earlier[-1]["uuid"] if earlier else None
    t.prompt(prompt)
    t.reply("Done.")
    await options.session_store.append(key, t.entries)
    yield sdk.ResultMessage("success", 1, 1, False, 1, SESSION)

sdk.query = query
"""


async def run(world, folder, program, *arguments):
    python = await asyncio.to_thread(python_environment, "agent-sdk")
    (folder / "onrecord").symlink_to(ROOT / "store/client")
    variables = OFFLINE | {
        "ONRECORD_URL": world.url,
        "ONRECORD_API_KEY": (await world.caller("app")).key,
        "HOME": str(folder),
        "CLAUDE_CONFIG_DIR": str(folder / "claude"),
        "PYTHONPATH": str(ROOT),
    }
    out, _ = await execute(python, "-c", program, *arguments, variables=variables, cwd=folder)
    return out.strip()


async def test_the_store_passes_the_conformance_suite(world, tmp_path):
    assert await run(world, tmp_path, CONFORMANCE) == "15 stores"  # A probe, and 14 contracts.
    assert await findings(world.store) == []


@sqlite_only
async def test_the_sdk_reads_forks_and_deletes_as_it_does_in_its_own_store(world, tmp_path):
    write_folder(tmp_path / "claude")
    assert await run(world, tmp_path, HELPERS, SESSION) == "[1, 2, 1] 2"
    found = await world.all("/v1/conversations") + await world.all("/v1/conversations", hidden=True)
    assert sorted(each["call_count"] for each in found) == [0, 2, 2, 5]


@sqlite_only
async def test_the_example_of_the_guide_runs(world, tmp_path):
    example = "\n".join(code for _, code in blocks(GUIDE, "python"))
    assert await run(world, tmp_path, AGENT + example) == blocks(GUIDE, "output")[0][1].strip()
