"""Logged calls, as files to import."""

import hashlib
import json

from tests.support.messages import SETTINGS, assistant, text, user

USAGE = {"input_tokens": 1000, "output_tokens": 200}


def lines(records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records).encode()


def reply(words, seed=""):
    """A response with an id as long as the API's own."""
    own_id = "msg_" + hashlib.sha256(f"{words}{seed}".encode()).hexdigest()[:24]
    message = {"id": own_id, "type": "message", "role": "assistant", "model": SETTINGS["model"]}
    return message | {"content": [text(words)], "stop_reason": "end_turn", "usage": USAGE}


def request(*messages):
    return SETTINGS | {"messages": list(messages)}


def chat(turns, topic="rent", **fields):
    """The pairs of one chat, a day apart from 1 March 2026."""
    history, pairs = [], []
    for turn in range(1, turns + 1):
        history.append(user(f"Question {turn} about the {topic}, if you please."))
        answer = f"Answer {turn} about the {topic}."
        pair = {"request": request(*history), "response": reply(answer)}
        pairs.append(pair | {"timestamp": f"2026-03-{turn:02}T10:00:00Z"} | fields)
        history.append(assistant(answer))
    return pairs


def words(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


async def stored(world):
    """Each conversation's user and transcript."""
    found = [
        (each["user"] or "", [words(message) for message in await world.messages(each["id"])])
        for each in await world.all("/v1/conversations")
    ]
    return sorted(found)


async def refusal(world, data, query=""):
    return (await world.post(f"/v1/imports{query}", data, status=400))["error"]["message"]
