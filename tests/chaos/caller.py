"""The users of a chaos run. Each works while it is wanted, and then audits what it was promised."""

import asyncio
import itertools
import random

import httpx2
from onrecord import AsyncClient

from tests.chaos import reader
from tests.support.messages import SETTINGS, TOOLS, tool_result, user

PATIENCE_SECONDS = 120


class User:
    """Repeats each request, through either API, until it is acknowledged."""

    def __init__(self, name, apis, seed, counts):
        self.name, self.apis, self.rng, self.counts = name, apis, random.Random(seed), counts
        self.keys = itertools.count()
        self.faults = []

    async def ask(self, method, path, body=None, may_fail_as=None, **options):
        headers = {"idempotency-key": f"{self.name}-{next(self.keys)}"}
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                try:
                    answer = await self.rng.choice(self.apis).request(
                        method, path, body, headers=headers, **options
                    )
                    if answer.status_code != 503:
                        is_expected = may_fail_as and may_fail_as in answer.text
                        assert answer.status_code == 200 or is_expected, answer.text
                        return answer.json()
                except httpx2.TransportError:
                    pass
                await asyncio.sleep(0.1)

    def client(self, api):
        return AsyncClient(base_url=str(api.http.base_url), api_key=api.key, max_retries=2)

    def check(self, holds, fault):
        if not holds:
            self.faults.append(f"{self.name}: {fault}")


class Caller(User):
    """One conversation of native runs. It waits for some, polls some, and follows the rest."""

    settings = SETTINGS | {"tools": TOOLS}

    async def work(self, is_wanted):
        created = await self.ask("POST", "/v1/conversations", {"settings": self.settings})
        self.conversation, self.acknowledged, pending = created["id"], [], []
        while is_wanted():
            pending = (await self.turn(pending))["pending_tool_use_ids"]

    async def turn(self, pending):
        return await self.say(pending, background=self.rng.random() < 0.5)

    async def say(self, pending, background=False):
        marker = f"<{self.name}:{len(self.acknowledged)}>"
        content = [tool_result(call, marker) for call in pending] or marker
        body = {"messages": [user(content)], "background": background, "close_tool_calls": True}
        run = await self.ask("POST", f"/v1/conversations/{self.conversation}/runs", body)
        self.acknowledged.append(marker)
        self.counts["inputs acknowledged"] += 1
        async with asyncio.timeout(PATIENCE_SECONDS):
            if background and self.rng.random() < 0.7:
                events = await reader.follow(self.apis, self.rng, run["id"], self.counts)
                self.check(reader.is_whole(events), f"a stream has a gap or a repeat: {events}")
                run = events[-1][2]["run"]
            while not run["ended_at"]:
                await asyncio.sleep(0.1)
                run = await self.ask("GET", f"/v1/runs/{run['id']}")
        return run

    async def audit(self):
        api = self.apis[0]
        runs = await api.all(f"/v1/conversations/{self.conversation}/runs")
        messages, calls = await api.messages(self.conversation), await api.calls(self.conversation)
        inputs = [str(message["content"]) for message in messages if message["origin"] == "caller"]
        self.check(
            len(inputs) == len(self.acknowledged)
            and all(map(str.count, inputs, self.acknowledged)),
            "acknowledged messages were lost or repeated",
        )
        for run in runs:
            replies = [m for m in messages if m["run_id"] == run["id"] and m["origin"] == "model"]
            answers = sum(reply["stop_reason"] != "pause_turn" for reply in replies)
            self.check(
                run["ended_at"] and answers == (run["status"] != "failed"),
                f"{run['id']} is {run['status']} with {answers} replies",
            )
        by_id = {call["id"]: call for call in calls}
        for each in messages:
            self.check(
                not each["call_id"] or by_id[each["call_id"]]["parent_id"] == each["parent_id"],
                f"{each['id']} follows a message that its model was not sent",
            )
        self.check((await self.say([]))["status"] != "failed", "takes no more input")
