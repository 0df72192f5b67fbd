"""What pins cost in tokens and cache writes, as the simulator counts them. No time is measured."""

import asyncio
from collections import Counter
from decimal import Decimal

from benchmarks.corpus import CLEARING, SETTINGS, TOOLS, Writer
from benchmarks.deployments import OnRecord
from store.simulator import Reply, Simulator

MESSAGES = 200
PROFILE = {
    "name": "get_profile",
    "description": "Read a profile.",
    "input_schema": {"type": "object"},
}
COMPACTING = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}
EDITS = {
    "Clearing at 100,000 tokens": CLEARING,
    "Compaction at 50,000 tokens": {"context_management": {"edits": [COMPACTING]}},
}
# Each is a conversation's options, and the explicit pin that it gets after its first turn.
CASES = {
    "no pins": ({}, None),
    "a text of 500 characters": ({}, "text"),
    "one result of 2 KB": ({}, "block"),
    "a tool that is used once": ({"pin_tools": ["get_profile"]}, None),
    "a tool that is used every turn": ({"pin_tools": ["read_file"]}, None),
}


async def pins(arena):
    print(f"\nPins: tokens over a conversation of {MESSAGES} messages, by the simulator")
    for title, edits in EDITS.items():
        print(f"  {title}")
        for name, (options, explicit) in CASES.items():
            sim = Simulator()  # With a prompt cache of its own.
            with sim.serve() as upstream:
                async with OnRecord(arena.postgres.create_database(), upstream).running() as store:
                    talk = (store.client, sim, edits, options, explicit)
                    total, cost = await asyncio.to_thread(_talk, *talk)
            figures = ", ".join(f"{count:,} {what}" for what, count in total.items())
            print(f"    {name}: {figures}, ${cost:.3f}", flush=True)


def _talk(client, sim, edits, options, explicit):
    """Hold the conversation through runs, and add up the usage of all its calls."""
    writer = Writer("pins")
    profile, rule, summary = writer.prose(6000)[:2000], writer.prose(1500)[:500], writer.prose(4000)
    settings = SETTINGS | edits | {"tools": [*TOOLS, PROFILE]}
    conversation = client.create_conversation(settings=settings, options=options)["id"]
    history = writer.history(MESSAGES)
    history[1]["content"][1]["name"], history[2]["content"][0]["content"] = "get_profile", profile
    for place in range(0, MESSAGES, 2):
        reply = Reply(history[place + 1]["content"], summary=summary)
        sim.responder = lambda seen, reply=reply: reply
        run = client.run(conversation, [history[place]])
        if explicit and place == 2:
            block = {"message_id": run["input_message_ids"][0], "index": 0}
            client.create_pin(conversation, **({"text": rule} if explicit == "text" else block))
    total, cost = Counter(), Decimal()
    for call in client.list_calls(conversation):
        usage = call["usage"]
        written = usage["cache_creation_input_tokens"]
        total["calls"] += 1
        total["summaries"] += call["compacted"]
        total["input"] += usage["input_tokens"] + usage["cache_read_input_tokens"] + written
        total["written to the cache"] += written
        cost += Decimal(call["cost_usd"])
    return total, cost
