"""Running the demo, and showing what the record makes of it."""

import json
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
from store.audit.replay import replays
from store.audit.replay.replays import ChosenBlock, ReplayOrder
from store.calls import call_reports, views
from store.calls.call_reports import StoredCall
from store.cli import processes, rendering, replaying, terminal, transcripts
from store.cli.demo import story
from store.config import Config
from store.context import text, wire
from store.records import ids
from store.records.callers import COMMAND_LINE, Caller
from store.records.store import Store
from store.simulator import Simulator
from store.upstream.client import Upstream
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
        async with processes.serving(config, port=port or 0, with_spans=False) as served:
            store = served.service.store
            tenant, _ = await store.tenants.ensure(COMMAND_LINE, "demo")
            key, secret = await store.shared(ApiKeys).create(
                COMMAND_LINE, tenant.id, "admin", "demo"
            )
            client = httpx2.AsyncClient(
                base_url=served.url, headers={"x-api-key": secret}, timeout=60, trust_env=False
            )
            async with client as api:
                told = await story.tell(api, sim), await story.retell_with_pin(api, sim)
                minting = {"user": "visitor", "settings": _CHAT_SETTINGS, "expires_in": 3600}
                token = (await api.post("/v1/tokens", json=minting)).raise_for_status().json()
            console = terminal.console()
            caller = Caller(tenant.id, "admin", key.id)
            await _narrate(console, served.service.upstream, caller, *told)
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


async def _narrate(
    console: Console, upstream: Upstream, caller: Caller, forgetful: str, pinned: str
) -> None:
    calls = await _answering_calls(upstream.store, caller, forgetful)
    console.print(
        Text("A support agent for a meal-kit company, with tool-result clearing on.", "bold")
    )
    console.print(rendering.SIMULATED)
    console.print(
        "A stand-in chooses the dish from what it has in view. Its other lines are fixed."
    )

    _heading(console, "1. The transcript, beside what the model saw")
    choice = await _choice(calls)
    view = await views.report(choice)
    console.print(await transcripts.side_by_side(choice, view, console.width))

    _heading(console, "2. The allergy is lost")
    in_view = await _show_presence(console, calls)
    left = next(n for n, (had, has) in enumerate(pairwise(in_view), 1) if had and not has)
    console.print(
        f"It was in view from call {in_view.index(True) + 1} to call {left}. The API cleared it in"
        f" call {left + 1}, and reported only a count."
    )
    await _quote(console, choice)
    console.print("The application's own history still held the note. The model did not.")

    _heading(console, f"3. A replay of call {choice.row.number}, with that one result restored")
    lost = next(
        ChosenBlock(each["message_id"], each["index"])
        for each in (await views.cleared(choice)).data
        if story.FACT in text.readable(each["content"])
    )
    report = await replays.replay(upstream, caller, choice.public_id, ReplayOrder([lost], 2))
    console.print(replaying.side_by_side(report))

    _heading(console, "4. The same conversation, with a pin")
    console.print(f"options={json.dumps(story.PINNING)}")
    again = await _answering_calls(upstream.store, caller, pinned)
    in_view = await _show_presence(console, again)
    console.print(
        f"{in_view.count(True)} of the {len(in_view) - in_view.index(True)} answers since the"
        " profile was read had it in view, through the clearing and a summary."
    )
    await _quote(console, await _choice(again))

    _heading(console, "5. The cost that top-level usage hides")
    await _show_cost(console, upstream.store, caller, calls)


async def _answering_calls(store: Store, caller: Caller, conversation: str) -> list[StoredCall]:
    snapshot = await store.read(caller, ids.parse_conversation(conversation))
    calls = await call_reports.after(snapshot, 0, snapshot.row.calls)
    return [call for call in calls if call.report().stop_reason != "compaction"]


async def _choice(calls: list[StoredCall]) -> StoredCall:
    """The call in which the stand-in chose a dish."""
    return await anext(call for call in calls if story.CHOICE in await _said(call))


async def _show_presence(console: Console, calls: list[StoredCall]) -> list[bool]:
    in_view = [await _had_in_view(call, story.FACT) for call in calls]
    marks = [("●", "green") if had else ("○", "yellow") for had in in_view]
    console.print(Text.assemble(f'"{story.FACT}" in view, answer by answer:  ', *marks))
    return in_view


async def _quote(console: Console, call: StoredCall) -> None:
    console.print(f"In call {call.row.number} the agent said:")
    console.print(terminal.plain(f"  {await _said(call)}", "italic"))


async def _show_cost(
    console: Console, store: Store, caller: Caller, calls: list[StoredCall]
) -> None:
    conversation = calls[0].snapshot.public_id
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
