"""Running the demo, and showing what the record makes of it."""

import tempfile
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import httpx2
from pydantic import SecretStr
from rich.console import Console
from rich.text import Text

from store import console as audit_console
from store import example
from store.access.keys import ApiKeys
from store.audit import usage_report
from store.calls import call_reports, views
from store.calls.call_reports import StoredCall
from store.cli import processes, rendering, terminal, transcripts
from store.cli.demo import story
from store.config import Config
from store.context import text, wire
from store.records import ids
from store.records.callers import COMMAND_LINE, Caller
from store.records.store import Store
from store.simulator import Simulator
from store.usage import totals

_CHAT_SETTINGS = {"model": "claude-sonnet-5-5", "max_tokens": 1024}


async def run(port: int | None) -> None:
    """Run the demo. With a port, go on serving until interrupted."""
    sim = Simulator()
    with sim.serve() as upstream, tempfile.TemporaryDirectory(prefix="onrecord-demo-") as folder:
        # Built without reading the environment, so that no real database or key is touched.
        config = Config.model_construct(
            data_dir=Path(folder), upstream_url=upstream, upstream_api_key=SecretStr("simulated")
        )
        async with processes.serving(config, port=port or 0) as served:
            store = served.service.store
            tenant, _ = await store.tenants.ensure(COMMAND_LINE, "demo")
            key, secret = await store.shared(ApiKeys).create(
                COMMAND_LINE, tenant.id, "admin", "demo"
            )
            client = httpx2.AsyncClient(
                base_url=served.url, headers={"x-api-key": secret}, timeout=60, trust_env=False
            )
            async with client as api:
                conversation = await story.tell(api, sim)
                minting = {"user": "visitor", "settings": _CHAT_SETTINGS, "expires_in": 3600}
                token = (await api.post("/v1/tokens", json=minting)).raise_for_status().json()
            console = terminal.console()
            await _narrate(console, store, Caller(tenant.id, "admin", key.id), conversation)
            if port is None:
                console.print(
                    "\nTo explore this in the audit console, run `onrecord demo --serve`."
                )
                return
            example.mount(served.app)
            sim.delay = 0.06
            links = {
                "Audit console": served.url + audit_console.sign_in_link(store, key.id),
                "Chat example": f"{served.url}/chat#token={token['token']}",
                "Admin key": secret,
            }
            _heading(console, "Explore it (Ctrl-C stops the demo and deletes its data)")
            for name, link in links.items():
                console.print(f"{name}: {link}", soft_wrap=True)
            await processes.until_signalled()


async def _narrate(console: Console, store: Store, caller: Caller, conversation: str) -> None:
    snapshot = await store.read(caller, ids.parse_conversation(conversation))
    calls = await call_reports.after(snapshot, 0, snapshot.row.calls)
    in_view = [await _had_in_view(call, story.FACT) for call in calls]
    left = next(n for n, (had, has) in enumerate(pairwise(in_view), 1) if had and not has)
    swap = await anext(call for call in calls if story.MISTAKE in await _said(call))

    console.print(
        Text("A support agent for a meal-kit company, with tool-result clearing on.", "bold")
    )
    console.print(rendering.SIMULATED)
    _heading(console, "1. The transcript, beside what the model saw")
    console.print(await transcripts.side_by_side(swap, await views.report(swap), console.width))

    _heading(console, "2. The moment a fact left the model's sight")
    marks = [("●", "green") if had else ("○", "yellow") for had in in_view]
    console.print(Text.assemble(f'"{story.FACT}" in calls 1 to {len(calls)}:  ', *marks))
    console.print(
        f"It was in view from call {in_view.index(True) + 1} to call {left}. The API cleared it in"
        f" call {left + 1}, and reported only a count. In call {swap.row.number} the agent said:"
    )
    console.print(terminal.plain(f"  {await _said(swap)}", "italic"))
    console.print("The application's own history still held the note. The model did not.")

    _heading(console, "3. The cost that top-level usage hides")
    query = totals.UsageQuery(group_by="model", conversation=conversation)
    total = (await usage_report.report(store, caller, query)).total
    true, shown = Decimal(total.cost_usd), Decimal(total.top_level_cost_usd)
    compacting = ", ".join(str(call.row.number) for call in calls if call.row.compacted)
    console.print(f"Adding up each response's `usage`  ${shown:.4f}")
    console.print(Text(f"Adding up its iterations           ${true:.4f}", "bold"))
    console.print(
        f"Call {compacting} also wrote a summary. That took {total.left_out_of_top_level.tokens:,}"
        f" tokens, {1 - shown / true:.0%} of the bill, which the top level leaves out."
    )


async def _had_in_view(call: StoredCall, phrase: str) -> bool:
    return phrase.encode() in wire.encode((await views.report(call)).messages)


async def _said(call: StoredCall) -> str:
    reply = await call.reply()
    return text.said(reply.raw) if reply else ""


def _heading(console: Console, words: str) -> None:
    console.print()
    console.rule(Text(words, "bold"), align="left", style="dim")
