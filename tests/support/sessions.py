"""Transcripts as Claude Code writes them."""

import itertools
import json
from datetime import UTC, datetime, timedelta

MODEL = "claude-sonnet-4-5-20250929"
SESSION = "0b5e7c1a-3f42-4d6b-9a10-7c2e5d8f4a61"
PROJECT = "-srv-shop"
KEY = {"project_key": PROJECT, "session_id": SESSION}

_numbers = itertools.count(1)


class Transcript:
    """Each method adds entries after the last one, and gives the uuid of the last that it added."""

    def __init__(self, session=SESSION, agent=None, start=datetime(2026, 3, 2, 9, tzinfo=UTC)):
        self.entries, self.last, self.now = [], None, start
        self.common = {"sessionId": session, "cwd": "/srv/shop", "version": "2.1.280"}
        self.common |= {"isSidechain": bool(agent)} | ({"agentId": agent} if agent else {})

    def add(self, kind, **fields):
        self.now += timedelta(seconds=1)
        uuid, at = f"uuid-{next(_numbers)}", self.now.strftime("%Y-%m-%dT%H:%M:%S.000Z")
        entry = {"parentUuid": self.last, **self.common, "type": kind, "uuid": uuid}
        self.entries.append(entry | {"timestamp": at} | fields)
        self.last = uuid
        return uuid

    def note(self, kind, **fields):
        """An entry that is outside the tree, and has no uuid."""
        self.entries.append({"type": kind, "sessionId": self.common["sessionId"], **fields})

    def prompt(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def reply(self, *blocks, results=(), output=40, response=None, final_on_all=False):
        """One entry for each block. Each result follows its call at once, and hangs from it."""
        number, results = next(_numbers), list(results)
        blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
        calls_a_tool = any(block["type"] == "tool_use" for block in blocks)
        usage = {"input_tokens": 3, "cache_creation_input_tokens": 200}
        usage["cache_creation"] = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 0}
        usage |= {"cache_read_input_tokens": 5000, "output_tokens": output}
        final = {"id": f"msg_{number:024}", "type": "message", "role": "assistant", "model": MODEL}
        final |= {"stop_reason": "tool_use" if calls_a_tool else "end_turn", "usage": usage}
        final |= response or {}
        early = final | {"stop_reason": None, "usage": final["usage"] | {"output_tokens": 1}}
        part = self.last
        for block in blocks:
            message = final if final_on_all or block is blocks[-1] else early
            self.last = part
            part = self.add(
                "assistant", requestId=f"req_{number}", message=message | {"content": [block]}
            )
            if block["type"] == "tool_use" and results:
                result = {"type": "tool_result", "tool_use_id": block["id"]}
                self.prompt([result | {"content": results.pop(0)}])
        return self.last

    def compact(self, summary, kept=()):
        before, self.last = self.last, None
        metadata = {"trigger": "auto", "preTokens": 150_000}
        self.add(
            "system", subtype="compact_boundary", logicalParentUuid=before, compactMetadata=metadata
        )
        anchor = self.prompt(summary, isCompactSummary=True)
        if kept:
            metadata["preservedMessages"] = {"anchorUuid": anchor, "uuids": list(kept)}
            self.last = kept[-1]
        return anchor

    def forked(self, session):
        """A copy under new uuids, as the SDK makes one."""
        fork = Transcript(session, start=self.now)
        names = {each["uuid"]: f"uuid-{next(_numbers)}" for each in self.entries if "uuid" in each}
        for entry in (each for each in self.entries if "uuid" in each):
            links = ("uuid", "parentUuid", "logicalParentUuid")
            origin = {"sessionId": entry["sessionId"], "messageUuid": entry["uuid"]}
            own = {name: names.get(entry.get(name)) for name in links}
            fork.entries.append(entry | own | {"sessionId": session, "forkedFrom": origin})
        fork.last = names[self.last]
        return fork

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = (json.dumps(entry, separators=(",", ":")) + "\n" for entry in self.entries)
        path.write_text("".join(lines))


def call(name, tool="Read"):
    return {"type": "tool_use", "id": f"toolu_{name}", "name": tool, "input": {"path": name}}


def thought(words):
    return {"type": "thinking", "thinking": words, "signature": "c2lnbmVk"}


def busy_session(**options):
    """Parallel calls, a rewind and a compaction: five responses, with 240 output tokens."""
    t = Transcript()
    t.note("queue-operation", operation="enqueue")
    t.prompt("Why does checkout fail?")
    blocks = (thought("Look first."), "Reading both.", call("cart"), call("tax"))
    t.reply(*blocks, results=["cart is fine", "rate is None"], output=80, **options)
    fork = t.reply("The tax rate is missing.", **options)
    t.prompt("Delete the tax code.")
    t.reply("Deleted.", **options)
    t.last = fork
    kept = [t.prompt("Default it to zero."), t.reply("It is zero now.", **options)]
    t.note("custom-title", customTitle="Checkout")
    t.compact("Summary: the rate was missing.", kept)
    t.prompt("Add a test.")
    t.reply(thought("Easy."), "Added.", **options)
    t.note("queue-operation", operation="enqueue")
    return t


def write_folder(root):
    """A project with a session, its nested sub-agents, and a fork that sorts before it."""
    folder, main = root / "projects" / PROJECT, busy_session()
    main.write(folder / f"{SESSION}.jsonl")
    fork = main.forked("0" * 8 + SESSION[8:])
    fork.prompt("And a changelog line?")
    fork.reply("Written.", output=7)
    fork.write(folder / f"{fork.common['sessionId']}.jsonl")
    for agent, parent in (("a1", "b2"), ("b2", None)):
        t = Transcript(agent=agent)
        t.prompt(f"Task of {agent}")
        t.reply("Looking.", call(agent), results=["found"], output=10)
        t.reply(f"Report of {agent}", output=5)
        t.write(path := folder / SESSION / "subagents" / f"agent-{agent}.jsonl")
        about = {"agentType": "Explore", "toolUseId": f"toolu_{agent}", "parentAgentId": parent}
        path.with_suffix(".meta.json").write_text(json.dumps(about))
    return main
