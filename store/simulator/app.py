"""The simulator's routes: the API's, and under /simulator/ those that script and configure it."""

import logging
import threading
from typing import Annotated

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from store.simulator.blocks import Json
from store.simulator.delivery import Delivery, ReadyResponse
from store.simulator.dialects import DIALECTS, recognise
from store.simulator.engine import Engine, refuse
from store.simulator.errors import ApiError
from store.simulator.files import FILES_PATH
from store.simulator.log import Received
from store.simulator.models import MODEL_IDS, Model
from store.simulator.steps import COUNT_PATH, MESSAGES_PATH, Fault, Replay, Reply, Step

_LOG_FIELDS = ("path", "platform", "sha256", "request_id", "status", "error", "fault", "completed")


class _Script(msgspec.Struct, forbid_unknown_fields=True):
    steps: list[str | list[Json] | Json]


class _ConfigUpdate(msgspec.Struct, forbid_unknown_fields=True):
    fault_rate: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    delay: Annotated[float, msgspec.Meta(ge=0)] | None = None


class App:
    """The simulator as plain ASGI, so that a fault can drop the connection."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.stopping = threading.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        try:
            body = await request.body()
        except ClientDisconnect:
            return
        headers = {name: ",".join(request.headers.getlist(name)) for name in request.headers}
        received = Received(scope["path"], headers, body)
        try:
            outcome = self._respond(request.method, received, scope["query_string"].decode())
        except ApiError as error:
            outcome = refuse(received, error)
        except Exception as error:
            # Most likely a mistake in a script or responder, which its author needs to see.
            logging.getLogger(__name__).exception("The simulator could not answer")
            outcome = refuse(received, ApiError(f"The simulator failed: {error!r}", 500))
        await Delivery(receive, send, self.stopping).deliver(outcome, received)

    def _respond(self, method: str, received: Received, query: str) -> ReadyResponse:
        recognise(received, self._engine.platform)
        if method == "POST" and received.route in (MESSAGES_PATH, COUNT_PATH):
            return self._engine.handle(received)
        received.request_id = self._engine.new_id("req", received.path)
        if received.path.startswith(FILES_PATH):
            DIALECTS[received.platform].check_key(received.headers)
            return self._engine.files.respond(method, received, query)
        return ReadyResponse.of(self._route(method, received))

    def _route(self, method: str, received: Received) -> Json:
        engine = self._engine
        match method, received.path.strip("/").split("/"):
            case "GET", ["v1", "models"]:
                DIALECTS[received.platform].check_key(received.headers)
                data = [Model.named(name).describe(engine.context_tokens) for name in MODEL_IDS]
                ends = {"first_id": MODEL_IDS[0], "last_id": MODEL_IDS[-1]}
                return {"data": data, "has_more": False, **ends}
            case "GET", ["v1", "models", name]:
                DIALECTS[received.platform].check_key(received.headers)
                return Model.named(name).describe(engine.context_tokens)
            case "GET", ["simulator", "requests"]:
                log = engine.requests
                return {"data": [{key: getattr(r, key) for key in _LOG_FIELDS} for r in log]}
            case "POST", ["simulator", ("script" | "config") as control]:
                try:
                    return (self._script if control == "script" else self._configure)(received.body)
                except (TypeError, ValueError) as error:
                    raise ApiError(str(error)) from None
        raise ApiError("Not found", 404)

    def _script(self, body: bytes) -> Json:
        steps = list(map(_step, msgspec.json.decode(body, type=_Script).steps))
        self._engine.script(*steps)
        return {"queued": len(steps)}

    def _configure(self, body: bytes) -> Json:
        config, engine = msgspec.json.decode(body, type=_ConfigUpdate), self._engine
        if config.fault_rate is not None:
            engine.fault_rate = config.fault_rate
        if config.delay is not None:
            engine.delay = config.delay
        return {"fault_rate": engine.fault_rate, "delay": engine.delay}


def _step(value: str | list[Json] | Json) -> Step:
    if not isinstance(value, dict):
        return value
    if "kind" in value:
        return Fault(**value)
    return Replay(**value) if "status" in value else Reply(**value)
