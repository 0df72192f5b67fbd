"""Requests as Claude Code's documented protocol for gateways describes them."""

import gzip
import json
from itertools import count

from tests.support.messages import SETTINGS, TOOLS, assistant, text, user

ACCOUNT = "5c0ffee0-1111-4222-8333-444455556666"
PROMPT = "You are an agent that helps with code."

_serial = count()


def user_id(session, account):
    return json.dumps({"device_id": "d" * 64, "account_uuid": account, "session_id": session})


class ClaudeCode:
    """The main agent of a session, or a sub-agent. `headers` are those that a user has added."""

    def __init__(self, api, session, account=ACCOUNT, headers=None):
        self.api, self.session, self.account = api, session, account
        self.headers = {"x-claude-code-session-id": session} | (headers or {})
        self.history = []

    def agent(self, name):
        ids = {"x-claude-code-agent-id": name}
        if parent := self.headers.get("x-claude-code-agent-id"):
            ids["x-claude-code-parent-agent-id"] = parent
        return ClaudeCode(self.api, self.session, self.account, self.headers | ids)

    async def say(self, content, **options):
        """Take a turn, and give the id of the conversation."""
        self.history.append(user(content))
        response = await self.send(self.history, **options)
        self.history.append(assistant(response.json()["content"]))
        return response.headers["onrecord-conversation-id"]

    async def send(self, messages, *, status=200, zipped=False, headers=None, **settings):
        attribution = f"x-anthropic-billing-header: cc_version=2.1.283; cch={next(_serial):05x};"
        usual = {
            "system": [text(attribution), text(PROMPT)],
            "tools": TOOLS,
            "metadata": {"user_id": user_id(self.session, self.account)},
        }
        self.body = json.dumps(SETTINGS | usual | settings | {"messages": messages}).encode()
        headers = {"anthropic-version": "2023-06-01"} | self.headers | (headers or {})
        headers |= {"content-encoding": "gzip"} if zipped else {}
        body = gzip.compress(self.body) if zipped else self.body
        response = await self.api.request("POST", "/v1/messages?beta=true", body, headers=headers)
        assert response.status_code == status, response.text
        self.call = response.headers.get("onrecord-call-id")
        return response
