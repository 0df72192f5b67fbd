"""Filling a store of the first release with every kind of content, and reading all of it back."""

import json
import re
from types import SimpleNamespace
from urllib.parse import urlencode

from tests.evidence.scenes import with_clearing
from tests.support.api import eventually, parse_events
from tests.support.gateway import Chat
from tests.support.messages import SETTINGS, TOOLS, assistant, text, user
from tests.workers.calling import memory

MARKER = "zebrafish"  # In everything that a person or the model wrote.
ANN, BOB, GONE = (f"{name}-{MARKER}-é" for name in ("ann", "bob", "gone"))
CAT = f"cat-{MARKER}"  # It goes in a header.
NOTES = f"/memories/{MARKER}.md"
PROMPT = {"system": f"Be kind to the {MARKER}. " * 300, "tools": TOOLS}
SOURCE = {"type": "text", "media_type": "text/plain", "data": f"{MARKER} facts. " * 6000}
IMPORT = json.dumps([user(f"Imported {MARKER}"), assistant("Noted")]).encode()
REPEATED = {
    "body": {"settings": SETTINGS, "user": BOB, "title": f"Only one {MARKER}"},
    "headers": {"idempotency-key": f"once-{MARKER}"},
}


async def fill(old):
    """`old` must pack at once. Gives what a test needs in order to carry on."""
    details = {"user": ANN, "title": f"About {MARKER}", "metadata": {MARKER: f"{MARKER} tank"}}
    first, call = await with_clearing(old, **details)
    assert (await old.post(f"/v1/calls/{call}/measure"))["version"] == 2
    here = f"/v1/conversations/{first}"
    await old.patch(here, {"settings": SETTINGS | PROMPT, "title": f"Renamed {MARKER}"})
    parent = (await old.messages(first))[-1]["id"]
    await old.run(first, [{"type": "document", "source": SOURCE}, text(f"Read {MARKER}")])
    await old.run(first, f"A {MARKER} branch", parent_id=parent)
    await old.post(f"{here}/fork", {"title": f"Forked {MARKER}"})
    old.sim.script(f"The model says {MARKER}.")
    await old.run(first, "Aquarium")
    assert (await old.post(f"{here}/compact", {}))["status"] == "completed"

    for owner, scope in ((BOB, "user"), (BOB, "conversation"), (GONE, "user")):
        conversation = await old.create(PROMPT, user=owner, options={"memory": scope})
        old.sim.script([memory("create", NOTES, file_text=f"Likes {MARKER}")], "Done.")
        await old.run(conversation, f"Remember the {MARKER}")
    await old.erase_user(GONE, "Request 18")
    erased = await old.create(user=ANN, title=MARKER)
    await old.run(erased, f"Forget this {MARKER}")
    await old.get(f"/v1/conversations/{erased}/messages")
    await old.erase(erased)

    chats = [Chat(old, name=f"named-{MARKER}", user=who, **PROMPT) for who in (CAT, None)]
    chats.append(Chat(old, user=CAT))
    for number, chat in enumerate(chats):
        for turn in range(2):
            await chat.say(f"Turn {turn} of {MARKER} {number}")
    await old.post(f"/v1/imports?user={CAT}", IMPORT)
    repeated = await old.post("/v1/conversations", **REPEATED)
    await old.delete(f"/v1/conversations/{await old.create(title=f'Hidden {MARKER}')}")

    why = {"name": f"Matter {MARKER}", "reason": f"Because of {MARKER}"}
    hold = await old.post("/v1/holds", why | {"conversation_id": first})
    await old.post(f"/v1/holds/{hold['id']}/release", {"reason": f"{MARKER} is over"})
    await old.post("/v1/holds", why | {"user": BOB})
    await old.post(
        "/v1/user_limits", {"user": CAT, "limits": {"concurrency": 5, "budget_usd": "90"}}
    )
    await chats[0].say("Under a limit")
    browser = await old.mint(ANN, {"system": f"Serve {MARKER}"})

    async def is_found():
        return (await old.get("/v1/search", q="limit"))["data"]

    await eventually(is_found)
    return SimpleNamespace(
        first=first, erased=erased, chats=chats, repeated=repeated, token=browser.key
    )


async def read_paths(api, erased):
    """A request to each read route for everything that the store holds."""

    def path(route, **query):
        return f"/v1/{route}?{urlencode(query)}"

    paths = [path(route) for route in ("keys", "tenant", "holds", "conversations", "usage")]
    paths += [path("holds", released="true"), path("conversations", hidden="true")]
    paths += [path("usage", group_by=each) for each in ("user", "model", "day", "conversation")]
    paths += [path("search", q=each) for each in ("aquarium", "aquar*", "turn", "forget")]
    paths += [
        path(route, metadata=json.dumps({MARKER: f"{MARKER} tank"}), **more)
        for route, more in (("conversations", {}), ("search", {"q": "aquarium"}))
    ]
    paths.append(path("scan", phrase="Aquarium", user=ANN))
    for who in (ANN, BOB, CAT, GONE):
        routes = ("conversations", "usage", "user_limits", "holds", "memory", "memory/versions")
        paths += [path(route, user=who) for route in routes]
        paths += [path("search", q="remember", user=who)]
    paths.append(path(f"conversations/{erased}/receipt"))
    paths.append(path("memory/versions", user=BOB, path=NOTES))
    for released in ("true", "false"):
        paths += [path(f"holds/{h['id']}") for h in await api.all("/v1/holds", released=released)]
    listed = await api.all("/v1/conversations") + await api.all("/v1/conversations", hidden="true")
    for conversation in {each["id"] for each in listed}:
        here = f"conversations/{conversation}"
        parts = ("messages", "branches", "calls", "runs", "context", "repair")
        paths += [path(here), *(path(f"{here}/{part}") for part in parts)]
        paths.append(path("memory", conversation_id=conversation))
        calls = await api.calls(conversation)
        if len(calls) < 5:  # The changelog lists what Ask now says of summaries and branches.
            paths.append(path(f"{here}/ask", phrase=MARKER))
        for call in calls:
            parts = ("", "/request", "/response", "/view", "/cleared")
            paths += [path(f"calls/{call['id']}{part}") for part in parts]
        for call in calls[:5][-1:]:
            paths.append(path(f"calls/{call['id']}/ask", phrase="fact 1"))
            paths.append(path(f"calls/{call['id']}/changes", since=calls[0]["id"]))
        for message in (await api.messages(conversation))[:1]:
            paths.append(path(f"{here}/messages/{message['id']}/history"))
        for run in (await api.all(f"/v1/{here}/runs"))[:1]:
            paths += [path(f"runs/{run['id']}"), path(f"runs/{run['id']}/events")]
    return paths


async def answers(api, paths):
    """Each path's status and body."""
    found = {}
    for path in paths:
        response = await api.request("GET", path)
        is_stream = "event-stream" in response.headers["content-type"]
        is_exact = re.search(r"/(request|response)\?", path)
        body = (
            response.text
            if is_exact
            else parse_events(response.text)
            if is_stream
            else response.json()
        )
        found[path] = {"status": response.status_code, "body": body}
    return found


def differences(old, new, place=""):
    """Where `new` does not say what `old` said. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [d for name in old for d in differences(old[name], new.get(name), f"{place} {name}")]
    if isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
        return [d for pair in zip(old, new, strict=True) for d in differences(*pair, place)]
    return [] if old == new else [(place, old, new)]
