"""Files through the gateway, with the real SDK."""

import anthropic

from tests.support.messages import SETTINGS, text, user

WORDS = b"The vault opens with the word\nPERIWINKLE at dawn.\r\n--"


def sdk(world, api=None):
    """A client that is closed with the world."""
    client = anthropic.AsyncAnthropic(base_url=world.url, api_key=(api or world).key, max_retries=0)
    world.stack.push_async_callback(client.close)
    return client


async def upload(world, data=WORDS, name="notes.txt", kind="text/plain", *, api=None, **headers):
    headers = {f"onrecord-{key}": value for key, value in headers.items()}
    uploading = sdk(world, api).files.upload(file=(name, data, kind), extra_headers=headers)
    return (await uploading).id


def document(file_id):
    return {"type": "document", "source": {"type": "file", "file_id": file_id}}


def request(*blocks):
    return SETTINGS | {"messages": [user([*blocks, text("Read this.")])]}


async def ask(world, file_id, owner="ann", name=None):
    """Give a document to the model. Gives the ids of the conversation and the call."""
    headers = {"onrecord-user": owner, "onrecord-conversation": name or owner}
    body = request(document(file_id))
    response = await world.request("POST", "/v1/messages", body, headers=headers)
    assert response.status_code == 200, response.text
    return response.headers["onrecord-conversation-id"], response.headers["onrecord-call-id"]


async def on_record(api, file_id):
    """The stored bytes, or the status with which they are refused."""
    response = await api.request("GET", f"/v1/files/{file_id}/record/content")
    return response.content if response.status_code == 200 else response.status_code


def creating(file_id):
    """A reply in which code execution creates a file."""
    outputs = [{"type": "bash_code_execution_output", "file_id": file_id}]
    result = {"type": "bash_code_execution_result", "stdout": "", "stderr": "", "return_code": 0}
    call = {"id": "srvtoolu_1", "name": "bash_code_execution", "input": {"command": "plot"}}
    return [
        {"type": "server_tool_use", **call},
        {
            "type": "bash_code_execution_tool_result",
            "tool_use_id": "srvtoolu_1",
            "content": result | {"content": outputs},
        },
        text("Here is the chart."),
    ]
