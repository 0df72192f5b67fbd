"""A stateless client of the gateway, which checks every call against its record."""

import json

from tests.support.messages import SETTINGS, assistant, user


class Chat:
    """Keeps its own history, as applications do. `shape` rewrites it just before each request."""

    def __init__(self, world, *, name=None, user=None, betas=None, shape=list, **settings):
        self.world = world
        self.shape = shape
        self.settings = SETTINGS | settings
        given = {"onrecord-conversation": name, "onrecord-user": user, "anthropic-beta": betas}
        self.headers = {header: value for header, value in given.items() if value}
        self.history = []

    async def say(self, content, reply=None, **settings):
        if reply is not None:
            self.world.sim.script(reply)
        self.history.append(user(content))
        response = await self.send(self.shape(self.history), **settings)
        self.history.append(assistant(response.json()["content"]))
        return self.conversation

    async def send(self, messages, *, status=200, **settings):
        body = json.dumps(self.settings | {"messages": messages} | settings).encode()
        return await self.send_bytes(body, status=status)

    async def send_bytes(self, body, *, status=200):
        response = await self.world.request("POST", "/v1/messages", body, headers=self.headers)
        assert response.status_code == status, response.text
        self.conversation = response.headers["onrecord-conversation-id"]
        self.call = response.headers["onrecord-call-id"]
        assert await self.world.rebuilt(self.call) == body
        return response

    async def view(self):
        return await self.world.get(f"/v1/calls/{self.call}/view")

    async def transcript(self):
        return await self.world.messages(self.conversation)


async def count_conversations(world):
    return len(await world.all("/v1/conversations"))
