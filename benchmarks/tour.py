"""A visit to every route, console page and command, on one conversation in a tenant of its own.

A stop is `fixed` if its job is the same however long the conversation is.
"""

import json
import re

from benchmarks.corpus import CLEARING, KEPT_RESULTS, MODEL, SETTINGS, Writer
from benchmarks.shapes import branches

PHRASE = "zeppelin"
_USER = {"user": "u"}
_REASON = {"reason": "Asked to."}
_CONVERSATION = "/v1/conversations/{conversation_id}"
_CALL = "/v1/calls/{call_id}"


async def build(visitor, arena, messages, shape, scale):
    """The history is given at once, and five turns for each step of scale follow it.

    Each turn is rated, and is followed by new settings and a child.
    """
    names, writer = visitor.names, Writer("tour")
    settings = SETTINGS | CLEARING
    opening = [{"role": "user", "content": PHRASE}, {"role": "assistant", "content": "Noted."}]
    given = opening if shape is branches else opening + messages
    made = await visitor.send(
        "POST /v1/conversations", {"settings": settings, "messages": given} | _USER
    )
    names["conversation_id"], head = made.json()["id"], made.json()["head"]
    for start in range(0, len(messages), 2) if shape is branches else ():
        for edit in ({"content": writer.prose(300)}, {}):
            pair = [messages[start] | edit, messages[start + 1]]
            added = await visitor.send(
                f"POST {_CONVERSATION}/messages", {"messages": pair, "parent_id": head}, fixed=True
            )
        head = added.json()["head"]
    results = json.dumps(messages).count('"type": "tool_result"')
    for turn in range(5 * scale):
        arena.report_cleared(results - KEPT_RESULTS - (5 * scale - 1 - turn) // 2)
        run = await visitor.send(f"POST {_CONVERSATION}/runs", {"messages": [writer.question()]})
        assert run.json()["status"] == "completed", run.text
        names.setdefault("first_call", run.json()["call_ids"][0])
        rated = {"message_id": run.json()["messages"][-1]["id"], "rating": "up"}
        await visitor.send(f"POST {_CONVERSATION}/feedback", rated, fixed=True)
        changed = {"settings": settings | {"max_tokens": 2000 + turn}}
        await visitor.send(f"PATCH {_CONVERSATION}", changed, fixed=True)
        child = {"parent_conversation_id": names["conversation_id"], "settings": SETTINGS}
        await visitor.send("POST /v1/conversations (a child)", child | _USER, fixed=True)
    names |= {"run_id": run.json()["id"], "call_id": run.json()["call_ids"][0]}
    names["message_id"] = names["conversation_id"].replace("conv", "msg") + "_1"


async def read(visitor):
    for stop in (
        _CONVERSATION,
        f"{_CONVERSATION}/messages?limit=8",
        f"{_CONVERSATION}/messages?limit=8&order=desc&form=display",
        f"{_CONVERSATION}/calls?limit=5",
        f"{_CONVERSATION}/runs?limit=5",
        "/v1/runs/{run_id}",
        "/v1/runs/{run_id}/events",
        _CALL,
        f"{_CALL}/response",
        f"/v1/search?q={PHRASE}",
        *(f"{_CONVERSATION}/{part}" for part in ("pins", "approvals", "claim", "settings?limit=5")),
        *(f"/v1/{each}?limit=5" for each in ("events", "runs", "feedback")),
        "/v1/conversations?parent_conversation_id={conversation_id}&limit=5",
        "/console/conversations/{conversation_id}/user",
    ):
        await visitor.send(f"GET {stop}", fixed=True)
    for stop in (
        *(f"{_CONVERSATION}/{part}" for part in ("context", "branches", "repair", "runs", "calls")),
        f"{_CONVERSATION}/messages?limit=1000",
        f"{_CONVERSATION}/messages/{{message_id}}/history",
        f"{_CONVERSATION}/ask?phrase={PHRASE}",
        *(f"{_CALL}/{part}" for part in ("request", "view", "cleared", f"ask?phrase={PHRASE}")),
        f"{_CALL}/changes?since={{first_call}}",
        f"/v1/scan?phrase={PHRASE}&user=u",
        "/v1/usage?conversation={conversation_id}",
        "/v1/export?conversation={conversation_id}",
        "/console/conversations/{conversation_id}",
        "/console/conversations/{conversation_id}/transcript",
        f"/console/conversations/{{conversation_id}}/ask?phrase={PHRASE}",
        "/v1/users/export?user=u",
        "/v1/events?limit=1000",
        *(
            f"/console/conversations/{{conversation_id}}/{part}"
            for part in ("children", "settings")
        ),
        *(f"/console?{each}" for each in (f"text={PHRASE}", "text=nowhere", "feedback=up")),
        "/console/calls/{call_id}/replay",
        "/console/messages/{message_id}",
        "/console/calls/{call_id}",
        "/console/calls/{call_id}?tab=request",
        f"/console/ask?phrase={PHRASE}&user=u",
        "/console/cost/clearings",
        "/console/cost/clearings.csv",
    ):
        await visitor.send(f"GET {stop}")
    await visitor.send(f"POST {_CONVERSATION}/verify")


async def commands(visitor, folder):
    bundle = str(folder / "bundle.zip")
    for arguments in (
        ("show", "{conversation_id}"),
        ("view", "{call_id}"),
        ("ask", "{conversation_id}", PHRASE),
        ("scan", PHRASE, "--user", "u", "--tenant", "{tenant}"),
        ("export", "{conversation_id}", "--output", bundle, "--tenant", "{tenant}"),
        ("verify", bundle),
        ("export-user", "u", "--output", str(folder / "person.zip"), "--tenant", "{tenant}"),
        ("settings", "{conversation_id}"),
        ("events", "--tenant", "{tenant}"),
    ):
        await visitor.command(*arguments)


async def write(visitor, messages):
    """These change the conversation, and in the end erase it."""
    request = SETTINGS | {"messages": [*messages, {"role": "user", "content": "Go on."}]}
    await visitor.send(f"PATCH {_CONVERSATION}", {"title": "Renamed"}, fixed=True)
    await visitor.send("POST /v1/runs/{run_id}/cancel", fixed=True)
    await visitor.send(f"POST {_CONVERSATION}/fork")
    for name in "abc":  # Under one name, a repeat would be skipped.
        visitor.names["copy"] = name
        await visitor.send("POST /v1/imports?conversation={copy}", messages)
    await visitor.send("POST /v1/messages", request | {"stream": True})
    await visitor.send(f"POST {_CONVERSATION}/preview", simulated=True)
    await visitor.send(f"DELETE {_CONVERSATION}", fixed=True)
    await visitor.send(f"POST {_CONVERSATION}/erase", _REASON)
    await visitor.send(f"GET {_CONVERSATION}/receipt")  # It lists the children too.


async def consult(visitor, messages):
    """What needs a model API that counts tokens, clears and summarises."""
    ask, names = {"role": "user", "content": "Go on."}, visitor.names
    request = SETTINGS | {"messages": [*messages, ask]}
    await visitor.send("POST /v1/messages/count_tokens", request, simulated=True)
    names["fork"] = (await visitor.send(f"POST {_CONVERSATION}/fork")).json()["id"]
    await visitor.send("POST /v1/conversations/{fork}/compact", simulated=True)
    run = await visitor.send(f"POST {_CONVERSATION}/runs", {"messages": [ask]}, simulated=True)
    names["call_id"] = run.json()["call_ids"][0]
    await visitor.send(f"POST {_CALL}/measure", simulated=True)
    await visitor.send("POST /console/calls/{call_id}/measure", simulated=True)
    for order in ({"dry_run": True}, {"samples": 1}):
        replay = order | {"restore": "all"}
        await visitor.send(f"POST {_CALL}/replay", replay, simulated=True, refusable=True)
    await visitor.send(f"POST {_CONVERSATION}/title", simulated=True, fixed=True)
    await visitor.send(f"POST {_CONVERSATION}/repair", refusable=True)
    names["model_id"] = MODEL
    for stop in ("/v1/models", "/v1/models/{model_id}"):
        await visitor.send(f"GET {stop}", fixed=True, simulated=True)


async def administer(visitor, messages, folder):
    """What depends on the tenant, or on nothing, and so not on a conversation's shape."""
    names, send = visitor.names, visitor.send
    for stop in (
        *("/healthz", "/readyz", "/v1/keys", "/v1/tenant", "/v1/checkpoint", "/v1/holds"),
        *(f"/v1/{each}?user=u" for each in ("user_limits", "memory", "memory/versions")),
        *("/v1/conversations", "/v1/usage", "/v1/access-log?limit=20", "/console"),
        *(f"/console/{each}" for each in ("cost", "cost.csv", "evidence", "checkpoint.txt")),
        *("/console/access?limit=20", "/console/sign-in", "/v1/retention", "/v1/webhooks"),
        *(f"/console/{each}" for each in ("keys", "policy", "webhooks", "retention")),
    ):
        await send(f"GET {stop}", fixed=True)
    await send("POST /v1/tokens", _USER | {"settings": SETTINGS}, fixed=True)
    await send("DELETE /v1/tokens?user=u", fixed=True)
    names["key_id"] = (await send("POST /v1/keys", {"role": "app"}, fixed=True)).json()["id"]
    await send("DELETE /v1/keys/{key_id}", fixed=True)
    await send("PATCH /v1/tenant", {"policy": {}}, fixed=True)
    await send("POST /v1/user_limits", _USER | {"limits": None}, fixed=True)
    await send("POST /v1/messages/batches", refusable=True, fixed=True)
    for prefix in ("/v1", "/console"):
        await send(f"POST {prefix}/holds", _USER | {"name": "A matter"}, fixed=True)
        names["hold_id"] = (await send("GET /v1/holds", fixed=True)).json()["data"][0]["id"]
        await send("GET /v1/holds/{hold_id}", fixed=True)
        await send(f"POST {prefix}/holds/{{hold_id}}/release", _REASON, fixed=True)
    for stop in ("/v1/verify", "/console/evidence"):
        await send(f"POST {stop}")
    await send("POST /console/bundle", _USER)
    await send("POST /console/personal-data", _USER)
    asked = await send("POST /console/erase", _USER | _REASON)
    names["request"] = asked.headers["location"].rpartition("/")[2]
    await send("GET /console/erase/{request}")
    await send("POST /v1/retention", {"expire_after_days": 30})
    await send("POST /v1/retention/take-back")
    loose = await send("POST /v1/conversations", {"settings": SETTINGS, "messages": messages})
    names["loose"] = loose.json()["id"]
    await send("POST /v1/conversations/{loose}/user", _USER)

    tenant, file = ("--tenant", "{tenant}"), folder / "messages.json"
    file.write_text(json.dumps(messages[2:]))
    await visitor.command("import", str(file), "--user", "other", *tenant)
    placed = await visitor.command("holds", "place", "A matter", "--user", "u", *tenant, fixed=True)
    names["hold_id"] = re.search(r"hold_\w+", placed)[0]
    await visitor.command("holds", "release", "{hold_id}", *tenant, fixed=True)
    for arguments in ("usage", "checkpoint", "keys list", "holds list", "access-log --limit 20"):
        await visitor.command(*arguments.split(), *tenant, fixed=True)
    await visitor.command("erase", "--user", "other", "--reason", "Asked to.", "--yes", *tenant)
