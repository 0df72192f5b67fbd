"""The tour's stops for agents: tools and pins, rewritten histories, sessions, logs and files."""

import json

from benchmarks.corpus import MODEL, SETTINGS, Writer
from benchmarks.tour import PHRASE
from tests.support import logs
from tests.support.sessions import Transcript

_CONVERSATION = "/v1/conversations/{conversation_id}"
_ASK = {"role": "user", "content": "Go on."}


async def use_tools(visitor, arena):
    """Three tool calls, each claimed and answered, with a pin in force."""
    names, send = visitor.names, visitor.send
    pin = await send(f"POST {_CONVERSATION}/pins", {"text": "Change no file."})
    for number in range(3):
        use = {"type": "tool_use", "id": f"toolu_{number}", "name": "read_file", "input": {}}
        arena.next_reply({"content": [{"type": "text", "text": "Reading."}, use]})
        run = await send(f"POST {_CONVERSATION}/runs (with a pin)", {"messages": [_ASK]})
        names["run_id"] = run.json()["id"]
        await send("GET /v1/runs?status=requires_action&claimable=true", fixed=True)
        claim = await send("POST /v1/runs/{run_id}/claim", {}, fixed=True)
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": "Empty."}
        results = {"claim_id": claim.json()["id"], "results": [result]}
        answered = await send(f"POST {_CONVERSATION}/tool_results", results, fixed=True)
        names["run_id"] = answered.json()["run_id"]
        await send("GET /v1/runs/{run_id}/events (until its end)")
    await send(f"GET {_CONVERSATION}/pins (one)", fixed=True)
    await send("GET /console/conversations/{conversation_id} (with a pin)")
    names["pin_id"] = pin.json()["id"]
    await send("DELETE /v1/pins/{pin_id}", fixed=True)


async def rewrite(visitor, arena, messages):
    """A client sends its whole history, and then shortens it in each of the usual ways."""
    half = len(messages) // 8 * 4
    summary = [{"role": "user", "content": "So far: a review."}, messages[3]]
    edited = [
        each | {"content": "[removed]"} if place % 8 == 4 else each
        for place, each in enumerate(messages)
    ]
    for how, history in (
        ("a window", messages[half:]),
        ("a gap", messages[:4] + messages[half:]),
        ("a summary", summary + messages[half:]),
        ("edits", edited),
    ):
        headers, said = {"onrecord-conversation": how, "onrecord-user": "u"}, []
        for remark, sent in (("whole", messages), (how, history), (f"{how}, again", history)):
            said.append({"role": "user", "content": f"Go on from {remark}."})
            reply = {"role": "assistant", "content": f"This follows {remark}."}
            arena.next_reply({"content": [{"type": "text", "text": reply["content"]}]})
            request = SETTINGS | {"messages": sent + said, "stream": True}
            answer = await visitor.send(f"POST /v1/messages ({remark})", request, headers=headers)
            said.append(reply)
        visitor.names["rewritten_call"] = answer.headers["onrecord-call-id"]
        visitor.names["rewritten"] = answer.headers["onrecord-conversation-id"]
        for stop in (
            "/v1/calls/{rewritten_call}/view",
            "/console/calls/{rewritten_call}",
            "/console/conversations/{rewritten}",
            f"/v1/conversations/{{rewritten}}/ask?phrase={PHRASE}",
        ):
            await visitor.send(f"GET {stop} ({how})")


async def keep_session(visitor, messages):
    """The history as an agent's session: appended in bulk, then turn by turn, and imported."""
    key, session = {"project_key": "p", "session_id": "s", "user": "u"}, _session(messages)

    async def append(remark, entries, fixed):
        body = key | {"lines": [json.dumps(each) for each in entries]}
        return await visitor.send(f"POST /v1/agent-sessions/entries ({remark})", body, fixed=fixed)

    for start in range(0, len(session.entries), 1000):
        await append("in bulk", session.entries[start : start + 1000], False)
    for _ in range(3):
        session.prompt("Go on.")
        session.reply("Going on.")
        appended = await append("a turn", session.entries[-2:], True)
    visitor.names["session"] = appended.json()["conversation_id"]
    await visitor.send("GET /v1/agent-sessions?project_key=p&user=u", fixed=True)
    await visitor.send("GET /v1/conversations/{session}/entries?limit=20", fixed=True)
    for stop in ("/v1/conversations/{session}/entries", "/console/conversations/{session}"):
        await visitor.send(f"GET {stop} (a session)")
    await _import(visitor, "a session", _session(messages, "imported").entries)


def _session(messages, name="s"):
    session = Transcript(name)
    for role, content in ((each["role"], each["content"]) for each in messages):
        if role == "user":
            session.prompt(content)
        else:
            session.reply(*([content] if isinstance(content, str) else content))
    return session


async def import_logs(visitor, messages):
    """The history as a table's rows, and as the logged calls of chats of two turns each."""
    await _import(visitor, "rows", [each | {"conversation": "rows"} for each in messages])
    calls = []
    for place in range(1, min(len(messages), 100 * visitor.case[2]), 2):
        content = messages[place]["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        request = SETTINGS | {"messages": messages[place // 4 * 4 : place]}
        response = logs.reply("", str(place)) | {"content": blocks, "model": MODEL}
        calls.append({"request": request, "response": response})
    await _import(visitor, "calls", calls)


async def _import(visitor, remark, records):
    for stop in (f"({remark})", f"({remark}, again)"):
        report = await visitor.send(f"POST /v1/imports?user=u {stop}", content=logs.lines(records))
        assert not report.json()["bad_lines"], report.text[:600]


async def use_file(visitor, scale):
    text = Writer(scale).prose(100_000 * scale)
    upload = {"files": {"file": ("notes.txt", text, "text/plain")}, "simulated": True}
    made = await visitor.send("POST /v1/files", headers={"onrecord-user": "u"}, **upload)
    visitor.names["file_id"] = made.json()["id"]
    for part in ("", "/{file_id}", "/{file_id}/record", "/{file_id}/record/content"):
        await visitor.send(f"GET /v1/files{part}", simulated=True, fixed="content" not in part)
    await visitor.send("DELETE /v1/files/{file_id}", simulated=True, fixed=True)
    await visitor.send("POST /v1/files/{file_id}/erase", {"reason": "Asked to."}, simulated=True)
