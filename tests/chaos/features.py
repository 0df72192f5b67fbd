"""One user for each feature that could lose or repeat something."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal

import httpx2
from onrecord import AgentSessionStore, ConnectionFailed, ServerError, tool_call

from tests.chaos.caller import PATIENCE_SECONDS, Caller, User
from tests.chaos.cluster import LEASE_SECONDS
from tests.support import sessions
from tests.support.api import parse_events
from tests.support.messages import SETTINGS, TOOLS, assistant, text_of, user
from tests.support.platforms import model_on

REFUND = TOOLS[0] | {"name": "refund"}


class OnBedrock(Caller):
    # Bedrock may be silent for longer, the more tokens it is allowed.
    settings = {"model": model_on("bedrock"), "max_tokens": 40, "tools": TOOLS}


class Pinner(Caller):
    """Pins texts and its own messages, and has the history summarised."""

    settings = SETTINGS

    async def work(self, is_wanted):
        self.pins = {}
        await super().work(is_wanted)

    async def turn(self, pending):
        here, run = f"/v1/conversations/{self.conversation}", await super().turn(pending)
        if run["status"] != "completed":
            return run
        sent = await self.ask("GET", f"/v1/calls/{run['call_ids'][-1]}/request")
        self.check(
            all(words in str(sent) for words in self.pins.values()), f"{run['id']} lacks a pin"
        )
        words = self.acknowledged[-1]
        if len(self.pins) % 2:
            body = {"text": (words := f"Remember CODE-{len(self.pins):04}.")}
        else:
            found = (await self.ask("GET", f"{here}/messages?order=desc"))["data"]
            body = {"message_id": next(m["id"] for m in found if text_of(m) == words)}
        self.pins[(await self.ask("POST", f"{here}/pins", body))["id"]] = words
        self.counts["pins"] += 1
        if len(self.pins) % 3 == 2:
            await self.ask("POST", f"{here}/compact", {})
            self.counts["summaries under pins"] += 1
        return run

    async def audit(self):
        pins = await self.apis[0].all(f"/v1/conversations/{self.conversation}/pins")
        found = [(each["id"], each["status"], each["lost"]) for each in pins]
        self.check(found == [(pin, "active", None) for pin in self.pins], f"has the pins {found}")
        await super().audit()


class ToolUser(User):
    """Conversations whose calls rival tool workers answer. Now and then one is cut off."""

    async def work(self, is_wanted):
        self.ran, self.conversations = defaultdict(list), []
        async with asyncio.TaskGroup() as group:
            workers = [group.create_task(self._serve(api)) for api in self.apis]
            await asyncio.gather(*(self._converse(is_wanted) for _ in range(2)))
            for worker in workers:
                worker.cancel()

    async def _refund(self):
        call = tool_call.get()
        self.ran[call.id].append(call.may_have_run)
        await asyncio.sleep(self.rng.uniform(0, 0.3))
        return f"Refunded {call.id}"

    async def _serve(self, api):
        options = {"lease_seconds": LEASE_SECONDS, "poll_seconds": 0.2}
        async with self.client(api) as client:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self.rng.uniform(2, 8)):
                        tools, mine = {"refund": self._refund}, {"tools": "served"}
                        await client.serve_tools(tools, metadata=mine, **options)
                self.counts["tool worker cut off"] += 1

    async def _converse(self, is_wanted):
        body = {"settings": SETTINGS | {"tools": [REFUND]}, "metadata": {"tools": "served"}}
        self.conversations.append(
            found := (await self.ask("POST", "/v1/conversations", body))["id"]
        )
        here = f"/v1/conversations/{found}"
        while is_wanted():
            await self.ask(
                "POST", f"{here}/runs", {"messages": [user("Refund")], "background": True}
            )
            async with asyncio.timeout(PATIENCE_SECONDS):
                while (now := await self.ask("GET", here))["active_run"] or now["waiting_run"]:
                    await asyncio.sleep(0.2)

    async def audit(self):
        for conversation in self.conversations:
            contents = [each["content"] for each in await self.apis[0].messages(conversation)]
            blocks = [block for each in contents if isinstance(each, list) for block in each]
            calls = [each["id"] for each in blocks if each["type"] == "tool_use"]
            results = [each["content"] for each in blocks if each["type"] == "tool_result"]
            self.check(
                results == [f"Refunded {call}" for call in calls],
                f"{conversation} has the results {results} for {calls}",
            )
        for call, warnings in self.ran.items():
            self.check(warnings.count(False) <= 1, f"{call} ran again without `may_have_run`")
            self.counts["tool calls"] += 1
            self.counts["tool calls run again, with warning"] += len(warnings) - 1


class Rewriter(User):
    """A gateway client that sends a window of its history, and hands tasks to sub-agents."""

    async def work(self, is_wanted):
        self.histories, self.ids = defaultdict(list), {}
        while is_wanted():
            await self._say(self.name)
            if self.rng.random() < 0.3:
                await self._say(f"{self.name}/{len(self.ids)}", {"onrecord-parent": self.name})

    async def _say(self, name, headers=None):
        history = self.histories[name]
        history.append(user(f"<{name}:{len(history)}>"))
        headers = {"onrecord-conversation": name, "onrecord-user": self.name, **(headers or {})}
        body = SETTINGS | {"messages": history[-5:], "stream": True}
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (reply := await self._try(name, body, headers)):
                await asyncio.sleep(0.1)
        history.append(assistant(reply))
        self.counts["gateway turns"] += 1

    async def _try(self, name, body, headers):
        with suppress(httpx2.TransportError):
            api = self.rng.choice(self.apis)
            answer = await api.request("POST", "/v1/messages", body, headers=headers)
            assert answer.status_code in (200, 429) or answer.status_code >= 500, answer.text
            if answer.status_code != 200:
                return None
            found = answer.headers["onrecord-conversation-id"]
            self.check(self.ids.setdefault(name, found) == found, f"{name} was split")
            events = [data for _, _, data in parse_events(answer.text)]
            if events and events[-1]["type"] == "message_stop":
                return "".join(each.get("delta", {}).get("text", "") for each in events)
        return None

    async def audit(self):
        api = self.apis[0]
        for name, history in self.histories.items():
            said, sent = await api.said(self.ids[name]), list(map(text_of, history))
            self.check(said == sent, f"{self.ids[name]} has {said}, not {sent}")
        parent = await api.get(f"/v1/conversations/{self.ids[self.name]}")
        children = await api.all("/v1/conversations", parent_conversation_id=parent["id"])
        self.counts["child conversations"] += len(children)
        family = [parent, *children]
        self.check(
            sorted(each["id"] for each in family) == sorted(self.ids.values()),
            "children were lost or repeated",
        )
        self.check(
            sum(Decimal(each["cost_usd"]) for each in family)
            == Decimal(parent["cost_with_children_usd"]),
            "the family's cost does not add up",
        )


class Uploader(User):
    """Uploads files. Some have several parts, and some are equal to an earlier one."""

    async def work(self, is_wanted):
        self.files = {}
        while is_wanted():
            data = bytes([self.rng.randrange(20)]) * self.rng.choice((100, 1_500_000))
            form = {"file": ("data.txt", data, "text/plain")}
            # A process that is suspended takes the Files API for silent, and answers 502.
            answer = await self.ask("POST", "/v1/files", may_fail_as='"api_error"', files=form)
            if "error" not in answer:
                self.files[answer["id"]] = data
                self.counts["files uploaded"] += 1
            await asyncio.sleep(0.5)

    async def audit(self):
        for file, data in self.files.items():
            answer = await self.apis[0].request("GET", f"/v1/files/{file}/record/content")
            self.check(answer.content == data, f"{file} is not on record as it was uploaded")


class Agent(User):
    """Mirrors a session from either of two hosts, and sends some entries twice."""

    async def work(self, is_wanted):
        self.transcript, self.said = sessions.Transcript(), []
        async with self.client(self.apis[0]) as one, self.client(self.apis[1]) as two:
            while is_wanted():
                start = max(0, len(self.transcript.entries) - self.rng.randrange(3))
                self.said += [f"<ask:{len(self.said)}>", f"<answer:{len(self.said)}>"]
                self.transcript.prompt(self.said[-2])
                self.transcript.reply(self.said[-1])
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await self._append((one, two), self.transcript.entries[start:])
                self.counts["session entries"] += 2
                await asyncio.sleep(0.3)

    async def _append(self, clients, entries):
        while True:
            with suppress(ConnectionFailed, ServerError):
                store = AgentSessionStore(self.rng.choice(clients), self.name)
                return await store.append(sessions.KEY, entries)

    async def audit(self):
        api = self.apis[0]
        async with self.client(api) as client:
            loaded = await AgentSessionStore(client, self.name).load(sessions.KEY)
        self.check(loaded == self.transcript.entries, "entries were lost or repeated")
        (found,) = await api.all("/v1/conversations", user=self.name)
        self.check(await api.said(found["id"]) == self.said, "the transcript is not the session")
        self.check(2 * len(await api.calls(found["id"])) == len(self.said), "calls are not replies")
