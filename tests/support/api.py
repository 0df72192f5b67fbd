"""Calling the service over HTTP, and reading its answers."""

import asyncio
import json

from tests.support.messages import SETTINGS, text_of, user


def code_of(answer):
    return answer["error"]["details"]["error_code"]


def parse_events(body):
    """SSE text as (id, name, data)."""
    events = []
    for block in body.split("\n\n"):
        fields = dict(line.split(": ", 1) for line in block.split("\n") if ": " in line)
        if "event" in fields:
            events.append((fields.get("id"), fields["event"], json.loads(fields["data"])))
    return events


async def eventually(check, seconds=20):
    """The first true result of `check`, which may be async."""
    async with asyncio.timeout(seconds):
        while True:
            result = check()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.01)


class Api:
    """A caller with one key. Each verb asserts the status, and gives the decoded answer."""

    def __init__(self, http, key):
        self.http = http
        self.key = key

    async def request(self, method, path, body=None, *, headers=None, **options):
        headers = {"authorization": f"Bearer {self.key}", **(headers or {})}
        given = {"content": body} if isinstance(body, bytes) else {"json": body}
        return await self.http.request(method, path, headers=headers, **given, **options)

    async def _json(self, method, path, body, status, **options):
        response = await self.request(method, path, body, **options)
        assert response.status_code == status, response.text
        return response.json()

    async def get(self, path, *, status=200, headers=None, **params):
        return await self._json("GET", path, None, status, headers=headers, params=params or None)

    async def post(self, path, body=None, *, status=200, headers=None):
        return await self._json("POST", path, body, status, headers=headers)

    async def patch(self, path, body, *, status=200):
        return await self._json("PATCH", path, body, status)

    async def delete(self, path, *, status=200):
        return await self._json("DELETE", path, None, status)

    async def create(self, settings=None, **fields):
        """A new conversation's id. `settings` are laid over the usual ones."""
        body = {"settings": SETTINGS | (settings or {}), **fields}
        return (await self.post("/v1/conversations", body))["id"]

    async def run(self, conversation, *messages, status=200, **fields):
        """Run, with each string or list of blocks as a user message."""
        messages = [each if isinstance(each, dict) else user(each) for each in messages]
        path = f"/v1/conversations/{conversation}/runs"
        return await self.post(path, {"messages": messages, **fields}, status=status)

    async def append(self, conversation, *messages, status=200, **fields):
        path = f"/v1/conversations/{conversation}/messages"
        return await self.post(path, {"messages": list(messages), **fields}, status=status)

    async def ended(self, run):
        async def look():
            found = await self.get(f"/v1/runs/{run['id']}")
            return found["ended_at"] and found

        return await eventually(look)

    async def all(self, path, **params):
        page = await self.get(path, limit=1000, **params)
        found = page["data"]
        while page["next_page"]:
            page = await self.get(path, limit=1000, page=page["next_page"], **params)
            found += page["data"]
        return found

    async def messages(self, conversation, **params):
        return await self.all(f"/v1/conversations/{conversation}/messages", **params)

    async def said(self, conversation, **params):
        """The text of each message."""
        return [text_of(each) for each in await self.messages(conversation, **params)]

    async def calls(self, conversation):
        return await self.all(f"/v1/conversations/{conversation}/calls")

    async def rebuilt(self, call):
        """The bytes of a call's request."""
        response = await self.request("GET", f"/v1/calls/{call}/request")
        assert response.status_code == 200, response.text
        return response.content

    async def erase(self, conversation, reason="Request 17", status=200, **fields):
        path = f"/v1/conversations/{conversation}/erase"
        return await self.post(path, {"reason": reason, **fields}, status=status)

    async def erase_user(self, user, reason="Request 17", **fields):
        return await self.post("/v1/users/erase", {"user": user, "reason": reason, **fields})

    async def set_policy(self, **policy):
        return await self.patch("/v1/tenant", {"policy": policy})

    async def mint(self, user="ann", settings=None, **fields):
        """A caller with a user token. `settings` are laid over the usual ones."""
        body = {"user": user, "settings": SETTINGS | (settings or {}), **fields}
        return Api(self.http, (await self.post("/v1/tokens", body))["token"])

    async def adjustments(self, run):
        """Those of the run's last call."""
        call = await self.get(f"/v1/calls/{run['call_ids'][-1]}")
        return {adjustment["type"] for adjustment in call["adjustments"]}
