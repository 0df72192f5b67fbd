"""Following a run as a page on a poor network would: it breaks off, and resumes anywhere."""

import asyncio
from contextlib import suppress

import httpx2

from tests.support.api import parse_events
from tests.support.messages import text_of


async def follow(apis, rng, run_id, counts):
    """The run's events, from as many connections as it takes."""
    events = []
    while not events or events[-1][1] != "run_end":
        api, enough = rng.choice(apis), len(events) + rng.randint(1, 20)
        headers = {"authorization": f"Bearer {api.key}"}
        if events:
            headers["last-event-id"] = events[-1][0]
            counts["streams resumed"] += 1
        with suppress(httpx2.TransportError):
            async with api.http.stream("GET", f"/v1/runs/{run_id}/events", headers=headers) as got:
                assert got.status_code in (200, 503), await got.aread()
                rest = ""
                async for chunk in got.aiter_text():
                    whole, _, rest = (rest + chunk).rpartition("\n\n")
                    events += parse_events(whole)
                    if len(events) >= enough:
                        break
        del events[enough:]
        await asyncio.sleep(rng.uniform(0, 0.1))
    counts["streams reset"] += sum(name == "reset" for _, name, _ in events)
    return events


def is_whole(events):
    """Whether each reply, after its last reset, came once and adds up to what was stored."""
    reply, stored = [], []
    for _, name, data in events[1:-1]:
        if name == "message_stored":
            stored.append(data["message"]["id"])
            if data["message"]["origin"] == "model" and not _adds_up(reply, data["message"]):
                return False
        if name in ("reset", "message_stored"):
            reply = []
        elif name not in ("retrying", "compacting"):
            reply.append(data)
    return not reply and stored == [each["id"] for each in events[-1][2]["run"]["messages"]]


def _adds_up(reply, message):
    names = [each["type"] for each in reply]
    said = "".join(each.get("delta", {}).get("text", "") for each in reply)
    return (
        [name for name in names if name.startswith(("reply_", "message_"))]
        == ["reply_start", "message_start", "message_delta", "message_stop"]
        and names.count("content_block_start") == len(message["content"])
        and names.count("content_block_stop") == len(message["content"])
        and (reply[0]["call_id"], said) == (message["call_id"], text_of(message))
    )
