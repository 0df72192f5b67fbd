"""The last part of a chaos run: PostgreSQL fails over to replicas that lack the newest commits.

What those commits held may be gone. Nothing else may, and all that is on record must be true.
"""

import asyncio
import hashlib
import itertools

from tests.support.messages import user

FAILOVERS = 2


class Failovers:
    def __init__(self, postgres, rng):
        self.postgres, self.rng = postgres, rng
        self.moves = 0  # Odd from when a replica stops following until it has been promoted.
        self.is_over = False

    async def wreak(self, counts):
        for _ in range(FAILOVERS):
            self.moves += 1
            await asyncio.to_thread(self.postgres.copy_to_replica)
            await self._turns(counts)
            await asyncio.to_thread(self.postgres.fail_over)
            self.moves += 1
            counts["PostgreSQL failed over"] += 1
            await self._turns(counts)
        self.is_over = True

    async def converse(self, caller, counts):
        """Each marker that was sent, in order, with whether it has to be on record."""
        path, sent = f"/v1/conversations/{caller.conversation}/runs", {}
        while True:
            moves, marker = self.moves, f"<{caller.name}:failover:{len(sent)}>"
            body = {"messages": [user(marker)], "close_tool_calls": True}
            run = await caller.ask("POST", path, body, may_fail_as="run_lost")
            sent[marker] = moves == self.moves and moves % 2 == 0
            assert "id" in run or not sent[marker], run
            counts["turns around failovers"] += 1
            if moves == 2 * FAILOVERS and self.is_over:
                return sent

    async def _turns(self, counts):
        enough = counts["turns around failovers"] + self.rng.randint(30, 50)
        while counts["turns around failovers"] < enough:
            await asyncio.sleep(0.05)


async def audit(caller, sent, sim, counts):
    api, conversation = caller.apis[0], caller.conversation
    messages = await api.messages(conversation)
    faults = []
    if messages != await caller.apis[1].messages(conversation):
        faults.append(f"{conversation}: two processes give different transcripts")
    inputs = [str(each["content"]) for each in messages if each["origin"] == "caller"]
    kept = [marker for text in inputs for marker in sent if marker in text]
    counts["turns lost in failovers"] += len(sent) - len(kept)
    if kept != [marker for marker, is_safe in sent.items() if is_safe or marker in kept]:
        faults.append(f"{conversation}: messages were repeated, or lost outside a failover")
    received = {each.sha256 for each in sim.requests}
    for call in (await api.calls(conversation))[-len(sent) :]:
        answer = await api.request("GET", f"/v1/calls/{call['id']}/request")
        digest = hashlib.sha256(answer.content).hexdigest()
        if call["status"] == "completed" and digest not in received:
            faults.append(f"{call['id']}: the record is not what the model was sent")
    return faults


async def trial(postgres, callers, sim, rng, counts):
    """Each promise that was broken."""
    failovers = Failovers(postgres, rng)
    async with asyncio.TaskGroup() as group:
        group.create_task(failovers.wreak(counts))
        talks = [group.create_task(failovers.converse(caller, counts)) for caller in callers]
    found = [
        await audit(caller, talk.result(), sim, counts)
        for caller, talk in zip(callers, talks, strict=True)
    ]
    return list(itertools.chain(*found))
