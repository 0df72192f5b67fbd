"""A working request for any route in the table, built from the names of what it takes.

A route that takes text under a name which is not listed here fails the isolation test. If the text
can name something, add it to `Holdings`; otherwise to `PLAIN`.
"""

import itertools
import re
from dataclasses import dataclass
from urllib.parse import quote

import msgspec
from msgspec import inspect

from store.api import routes
from store.api.routing import ROUTES
from tests.support.api import Api
from tests.support.messages import SETTINGS, text, tool_use, user
from tests.support.webhooks import idle_webhook

routes.load()

# The name of a field -> the kind of thing that it names.
NAMING = {
    "conversation_id": "conversation",
    "conversation": "conversation",
    "onrecord-conversation": "conversation",
    "onrecord-parent": "conversation",
    "parent_conversation_id": "conversation",
    "message_id": "message",
    "parent_id": "message",
    "head": "message",
    "expected_head": "head",
    "run_id": "run",
    "call_id": "call",
    "since": "call",
    "key_id": "key",
    "actor": "key",
    "hold_id": "hold",
    "pin_id": "pin",
    "webhook_id": "webhook",
    "file_id": "file",
    "receipt_id": "receipt",
    "user": "user",
    "onrecord-user": "user",
}
# Fields that name nothing, with a value for where they are required.
PLAIN = {
    "settings": SETTINGS,
    "limits": {"concurrency": 100},
    "role": "app",
    "model_id": SETTINGS["model"],
    **dict.fromkeys(("model_or_arn", "project", "region"), "somewhere"),
    "q": "hello",
    "phrase": "hello",
    "name": "A name",
    "reason": "A reason",
    "anthropic-workspace-id": None,
    "preview": None,
    "onrecord-keep": None,
    "onrecord-metadata": None,
    "until": None,
    "text": "Remember this",
    "types": None,
    "claim_id": "claim_0",
    "tool_use_id": "toolu_0",
    "approved": True,
    "results": [{"type": "tool_result", "tool_use_id": "toolu_0"}],
    "rating": "up",
    "restore": "all",
    "comment": None,
    "url": "http://127.0.0.1/unlisted",
    "project_key": "project",  # These three name a session only within the caller's tenant.
    "session_id": "session",
    "subpath": None,
    "lines": ['{"type":"x"}'],
    "summary": {},
    "summarised": 0,
    **dict.fromkeys(("page", "after", "Last-Event-ID", "title", "model", "metadata", "path")),
    **dict.fromkeys(("instructions", "upstream_key", "kind", "checkpoint", "anthropic-beta")),
}
_MESSAGES = {"messages": [user("Hi")]}
# What a route needs beyond its required fields, by its handler's name.
ALSO = {
    "create_conversation": {"body": {"settings": SETTINGS}},
    "create_run": {"body": _MESSAGES},
    "append_messages": {"body": _MESSAGES},
    "create_message": {"body": SETTINGS | _MESSAGES},
    "count_message_tokens": {"body": {"model": SETTINGS["model"]} | _MESSAGES},
    "import_file": {"body": SETTINGS | _MESSAGES},
}
# Routes that need exactly one of several optional fields.
ONE_OF = {
    "create_pin": ("body", "message_id"),
    "place_hold": ("body", "conversation_id"),
    "list_memory_files": ("query", "user"),
    "list_memory_versions": ("query", "user"),
    "export": ("query", "conversation"),
    "scan": ("query", "user"),
}
# What the owner gets, where that is not a 200.
REFUSED = {
    "set_session_summary": 404,
    "refuse_batch": 403,
    "create_webhook": 400,
    "get_receipt": 404,
    "take_back_retention": 409,
    "give_feedback": 400,  # The message is the user's own.
    **dict.fromkeys(
        ("claim_run", "claim_tool_calls", "add_tool_results", "approve_tool_call"), 409
    ),
}
REFUSED |= {  # The tests' tenant is on Anthropic's own API.
    route.handler.__name__: 403 if "converse" in route.path else 400
    for route in ROUTES
    if route.path.startswith(("/bedrock", "/vertex", "/foundry"))
}

_FORM = {"content-type": "multipart/form-data; boundary=b"}
_UPLOAD = b'--b\r\ncontent-disposition: form-data; name="file"\r\n\r\nA file\r\n--b--'
_numbers = itertools.count()


@dataclass
class Holdings:
    """A caller, and one of each kind of thing that it owns."""

    api: Api
    ids: dict[str, str]

    @classmethod
    async def of(cls, world, admin, role="admin", name=None, said="hello", secret="SECRET"):
        """`said` is what the user and the assistant say. A user may never read `secret`."""
        name = name or f"user{next(_numbers)}"
        settings, options = {"system": secret}, {"memory": "user"}
        conversation = await admin.create(
            settings, options=options, user=name, title=said, metadata={"note": secret}
        )
        saving = {"command": "create", "path": "/memories/a", "file_text": secret}
        thinking = {"type": "thinking", "thinking": secret}
        world.sim.script(
            [tool_use(f"t{next(_numbers)}", "memory", **saving)], [thinking, text(said)]
        )
        run = await admin.run(conversation, said)
        assert run["status"] == "completed", run
        hold = await admin.post("/v1/holds", {"name": said, "user": f"held {name}"})
        key = await admin.post(
            "/v1/keys", {"role": "app" if role == "user" else role, "name": said}
        )
        receipt = await admin.erase_user(f"gone {name}")
        file = await admin.post("/v1/files", _UPLOAD, headers=_FORM | {"onrecord-user": name})
        world.sim.files.stored[file["id"]].metadata["downloadable"] = True
        pin = await admin.post(f"/v1/conversations/{conversation}/pins", {"text": secret})
        ids = {
            "file": file["id"],
            "conversation": conversation,
            "message": run["input_message_ids"][0],
            "head": run["messages"][-1]["id"],
            "run": run["id"],
            "call": run["call_ids"][-1],
            "key": key["id"],
            "hold": hold["id"],
            "pin": pin["id"],
            "webhook": await idle_webhook(world, admin),
            "receipt": receipt["id"],
            "user": name,
        }
        if role == "user":
            return cls(await admin.mint(name, settings, options=options), ids)
        return cls(Api(admin.http, key["key"]), ids)


def every_route():
    return sorted(ROUTES, key=lambda route: (route.path, route.method))


def uses_up(route):
    """Whether a request may leave its caller's holdings unfit for the next route."""
    is_final = re.search("erase|holds|compact|tenant|user_limits", route.path)
    return route.method == "DELETE" or (route.method != "GET" and bool(is_final))


def fields(route):
    """(place, name, whether it is required, whether it is free text) for all that a route takes."""
    found = [("path", name, True, True) for name in re.findall(r"{(\w+)", route.path)]
    found += [("headers", name, False, True) for name in route.headers]
    for place, shape in (("query", route.query), ("body", route.body)):
        for field in inspect.type_info(shape).fields if shape else ():
            found.append((place, field.encode_name, field.required, _is_text(field.type)))
    return found


def naming_fields(route):
    """(place, name) of each field through which a request could point at somebody's things."""
    unknown = [
        name
        for _, name, required, is_text in fields(route)
        if (required or is_text) and name not in NAMING | PLAIN
    ]
    assert not unknown, f"{route.method} {route.path}: say in {__name__} what {unknown} name"
    return [
        (place, name) for place, name, _, is_text in fields(route) if is_text and name in NAMING
    ]


def build(route, holdings, replaced=None):
    """The arguments of `Api.request`. `replaced` maps (place, name) to a value."""
    name, replaced = route.handler.__name__, replaced or {}
    is_chosen = any(field in NAMING for _, field in replaced)
    parts = {"path": {}, "query": {}, "headers": {}, "body": {}}
    parts["body"] |= ALSO.get(name, {}).get("body", {})
    if holdings.api.key.startswith("onr_user."):
        parts["body"].pop("settings", None)
    for place, field, required, _ in fields(route):
        if required or (not is_chosen and ONE_OF.get(name) == (place, field)):
            parts[place][field] = holdings.ids[NAMING[field]] if field in NAMING else PLAIN[field]
    for (place, field), value in replaced.items():
        parts[place][field] = value
    body = msgspec.json.encode(parts["body"]) if route.method != "GET" else None
    if name == "upload_file":
        body, parts["headers"] = _UPLOAD, parts["headers"] | _FORM
    path = route.path.format(**{key: quote(value, "") for key, value in parts["path"].items()})
    arguments = (route.method, path, body)
    return arguments, {"params": parts["query"], "headers": parts["headers"]}


async def send(route, holdings, replaced=None, api=None):
    arguments, options = build(route, holdings, replaced)
    return await (api or holdings.api).request(*arguments, **options)


def _is_text(kind):
    if isinstance(kind, inspect.Metadata):
        return _is_text(kind.type)
    if isinstance(kind, inspect.UnionType):
        return any(map(_is_text, kind.types))
    return isinstance(kind, inspect.StrType)
