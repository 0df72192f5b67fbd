"""Short ways to write settings, messages and blocks."""

MODEL = "claude-sonnet-5-5"
SETTINGS = {"model": MODEL, "max_tokens": 1024}
TOOLS = [{"name": "lookup", "description": "Look up.", "input_schema": {"type": "object"}}]


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(words):
    return {"type": "text", "text": words}


def tool_use(id, name="lookup", **input):  # noqa: A002
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def tool_result(id, content="found"):  # noqa: A002
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def with_moving_marker(history):
    """As clients send it: with a cache marker on the last message alone."""
    *earlier, last = history
    block = {"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}
    return [*earlier, user([block])]


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)
