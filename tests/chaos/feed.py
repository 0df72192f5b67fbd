"""A reader of the feed, and a webhook's receiver. Both go on through the failovers."""

import asyncio
import json
from collections import Counter
from contextlib import suppress

from aiohttp import web

from tests.chaos.caller import PATIENCE_SECONDS, User
from tests.support.api import eventually

DELIVERED = ("run.", "call.ended")


class Subscriber(User):
    async def subscribe(self, receiver):
        self.events, self.delivered = [], {}

        async def answer(request):
            if self.rng.random() < 0.02:
                return web.Response(status=500)
            event = json.loads(await request.read())
            self.counts["webhook deliveries repeated"] += event["id"] in self.delivered
            self.delivered.setdefault(event["id"], event["data"])
            return web.Response()

        receiver.answer = answer
        await self.ask(
            "POST", "/v1/webhooks", {"url": receiver.url, "types": ["run.*", "call.ended"]}
        )

    async def work(self, is_wanted):
        while is_wanted():
            await self._read_on()
            await asyncio.sleep(0.3)

    async def _read_on(self):
        while True:
            query = {"limit": 1000} | ({"after": self.events[-1]["id"]} if self.events else {})
            page = await self.ask("GET", "/v1/events", may_fail_as="unknown_cursor", params=query)
            if "error" in page:
                self.events.pop()
                self.counts["events lost in failovers"] += 1
                continue
            self.events += page["data"]
            if not page["has_more"]:
                return

    async def audit(self, runs, calls):
        """Given the tenant's runs and calls, which have all ended."""
        await self._read_on()
        followed, self.events = self.events, []
        await self._read_on()
        self.counts["events in the feed"] = len(followed)
        # After a failover the same events may be sealed again, under other checkpoints.
        pairs = zip(*map(_without_checkpoints, (followed, self.events)), strict=False)
        first = next((pair for pair in pairs if pair[0] != pair[1]), None)
        self.check(first is None, f"events were skipped or repeated, first at {first}")
        ends = [(e["data"]["run_id"], e["type"]) for e in followed if e["type"].startswith("run.")]
        expected = {(run["id"], f"run.{run['status']}") for run in runs}
        self.check(
            sorted(ends) == sorted(expected), f"runs and events differ: {expected ^ {*ends}}"
        )
        named = Counter((each["type"], each["data"].get("call_id")) for each in followed)
        for call in calls:
            starts, stops = named["call.started", call["id"]], named["call.ended", call["id"]]
            self.check(
                starts == 1 and stops in (1, 2), f"{call['id']} has {starts}, {stops} events"
            )
        due = {each["id"]: each["data"] for each in followed if each["type"].startswith(DELIVERED)}
        with suppress(TimeoutError):
            await eventually(lambda: due.keys() <= self.delivered.keys(), PATIENCE_SECONDS)
        got = [each for each in self.delivered.items() if each[0] in due]
        self.counts["webhook events delivered"] = len(got)
        self.check(got == list(due.items()), f"{len(got)} of {len(due)} delivered, or not in order")


def _without_checkpoints(events):
    return [each for each in events if each["type"] != "checkpoint.signed"]
