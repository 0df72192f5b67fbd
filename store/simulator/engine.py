"""From the bytes of a request to its outcome, with no I/O. Every request is logged first."""

import random
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import count

import msgspec

from store.simulator.blocks import Json, digest_of
from store.simulator.call import SimulatedCall
from store.simulator.check_carried import check_carried
from store.simulator.check_counting import check_countable
from store.simulator.check_history import check_history
from store.simulator.check_platform import check_platform
from store.simulator.check_settings import check_betas, check_settings
from store.simulator.context import Prompt
from store.simulator.delivery import ReadyResponse
from store.simulator.dialects import DIALECTS, Dialect
from store.simulator.errors import ERROR_TYPES, ApiError
from store.simulator.events import events_of
from store.simulator.files import SimulatedFiles
from store.simulator.log import Received, Seen
from store.simulator.memory import Memory
from store.simulator.resumption import check_token
from store.simulator.rules import Rules
from store.simulator.steps import COUNT_PATH, STREAM_FAULTS, Fault, Replay, Reply, Step

_RANDOM_FAULTS = ("429", "500", "529", *STREAM_FAULTS)


class Engine:
    def __init__(
        self,
        rules: Rules | None = None,
        context_tokens: int | None = None,
        refused_betas: Iterable[str] = (),
        seed: int = 0,
        responder: Callable[[Seen], Step | None] | None = None,
        *,
        fault_rate: float = 0.0,
        delay: float = 0.0,
        digest_only: bool = False,
        platform: str = "anthropic",
        deployments: Mapping[str, str] | None = None,
    ) -> None:
        if platform not in DIALECTS:
            raise ValueError(f"Unknown platform {platform!r}. Choose from {', '.join(DIALECTS)}.")
        self.platform = platform
        self.deployments = dict(deployments or {})  # An id that does not tell -> its model.
        self.rules = rules or Rules()
        self.context_tokens = context_tokens
        self.refused_betas = frozenset(refused_betas)
        self.responder = responder
        self.fault_rate = fault_rate
        self.delay = delay
        self.digest_only = digest_only
        self.requests: list[Received] = []
        self.files = SimulatedFiles(self.new_id)
        self._seed = seed
        self._random = random.Random(seed)
        self._serial = count()
        self._steps: deque[Step] = deque()
        self._memory = Memory()
        self._lock = threading.RLock()

    def script(self, *steps: Step) -> None:
        """Queue steps, one for each Messages request that passes validation."""
        self._steps.extend(steps)

    def forget(self) -> None:
        """Lose cached prompts, threads and containers, as time would."""
        self._memory = Memory(paused=self._memory.paused)

    def new_id(self, prefix: str, salt: str) -> str:
        """An id: repeatable for a seed, yet new in a conversation that outlives this simulator."""
        unique = digest_of(f"{self._seed} {next(self._serial)} {salt}".encode())
        return f"{prefix}_sim{unique.hex()[:21]}"

    def handle(self, received: Received) -> ReadyResponse:
        with self._lock:
            received.request_id = self.new_id("req", received.sha256)
            self.requests.append(received)
            dialect = DIALECTS[received.platform]
            try:
                outcome = self._respond(received, dialect)
            except ApiError as error:
                outcome = refuse(received, error)
            outcome = outcome if outcome.is_replay else dialect.answer(received, outcome)
            received.status = outcome.status
            if self.digest_only:
                received.forget_content()
            return outcome

    def _respond(self, received: Received, dialect: Dialect) -> ReadyResponse:
        head = self._steps[0] if self._steps else None
        paths = (received.path, received.route)
        replay = head if isinstance(head, Replay) and head.path in paths else None
        try:
            received.json = _parse(received.body, dialect.max_bytes)
        except ApiError:
            if not replay:
                raise
        if replay:
            self._steps.popleft()
            return _replay(received, replay)
        context = self._accept(received, dialect)
        if context.request.counting:
            received.passes = [context.look("message")]
            received.response = {"input_tokens": received.passes[0].tokens}
            if context.request.fields.context_management:
                original = {"original_input_tokens": context.original_tokens()}
                received.response["context_management"] = original
            return ReadyResponse.of(received.response)
        call = SimulatedCall(context, self._memory, partial(self._id_on, dialect, received.sha256))
        call.check_size(self.context_tokens)
        return self._perform(self._next_step(call), call, received)

    def _id_on(self, dialect: Dialect, salt: str, prefix: str) -> str:
        return self.new_id(dialect.id_prefix if prefix == "msg" else prefix, salt)

    def _accept(self, received: Received, dialect: Dialect) -> Prompt:
        dialect.check_key(received.headers)
        received.json = dialect.read(received, received.json, self.deployments)
        if dialect.name == "bedrock" and self.refused_betas.intersection(received.betas):
            raise ApiError("invalid beta flag")
        check_betas(received.betas, self.refused_betas)
        version, counting = received.version, received.route == COUNT_PATH
        request = self._memory.open_request(received.json, received.betas, version, counting)
        if dialect.name == "anthropic":
            request.strip_attribution()
        check_platform(request, dialect)
        check_settings(request)
        if counting:
            check_countable(request)
        else:
            check_token(request, self._memory.paused)
        check_history(request, self._memory.paused)
        check_carried(request)
        self.files.check_references(request.blocks)
        return Prompt(request, self.rules)

    def _next_step(self, call: SimulatedCall) -> Step:
        if self._steps:
            return self._steps.popleft()
        if self._random.random() < self.fault_rate:
            kind = self._random.choice(_RANDOM_FAULTS)
            return Fault(kind, after=self._random.randrange(8), seconds=self._random.random())
        step = self.responder(call.preview()) if self.responder else None
        return Reply() if step is None else step

    def _perform(self, step: Step, call: SimulatedCall, received: Received) -> ReadyResponse:
        if isinstance(step, Replay):
            return _replay(received, step)
        request = call.request
        fault, content = (step, step.reply) if isinstance(step, Fault) else (None, step)
        if fault:
            received.fault = fault.kind
            if fault.kind == "error_event" and not request.fields.stream:
                fault = replace(fault, kind="529")
            if fault.kind not in STREAM_FAULTS:
                return _fail(received, fault)
        reply = content if isinstance(content, Reply) else Reply(content)
        message = received.response = call.run(reply)
        received.passes = call.passes
        if request.fields.thread:
            self._memory.hold_thread(request, message)
        outcome = ReadyResponse(200, delay=reply.delay or self.delay, hold=reply.hold, fault=fault)
        if request.fields.stream:
            outcome.events = list(events_of(message, call.opening, call.iterations[0]))
        else:
            outcome.body = msgspec.json.encode(message)
        return outcome


def _parse(body: bytes, limit: int) -> Json:
    if len(body) > limit:
        raise ApiError("Request exceeds the maximum allowed number of bytes.", 413)
    try:
        return msgspec.json.decode(body, type=Json)
    except (ValueError, RecursionError) as error:
        raise ApiError(f"The request body is not valid JSON: {error}") from None


def refuse(received: Received, error: ApiError) -> ReadyResponse:
    received.status, received.error = error.status, str(error)
    received.response = error.body(received.request_id)
    return ReadyResponse.of(received.response, error.status)


def _fail(received: Received, fault: Fault) -> ReadyResponse:
    status = int(fault.kind)
    message = fault.message or f"Simulated {ERROR_TYPES[status]}"
    outcome = refuse(received, ApiError(message, status, fault.error_code))
    if fault.retry_after is not None:
        outcome.headers["retry-after"] = f"{fault.retry_after:g}"
    return outcome


def _replay(received: Received, replay: Replay) -> ReadyResponse:
    headers = {name.lower(): value for name, value in replay.headers.items()}
    named = headers.get("request-id") or headers.get("x-amzn-requestid")
    received.request_id = named or received.request_id
    id_headers = DIALECTS[received.platform].id_headers
    body = replay.body.encode() if isinstance(replay.body, str) else replay.body
    return ReadyResponse(replay.status, body, headers, id_headers=id_headers, is_replay=True)
