"""A test of the view rules that needs no trust in them: the model says what it can see.

Each tool result holds a random code word that stands nowhere else, so the model can repeat it only
if the result was in front of it. The conversations go through the whole service, on scratch data.
"""

import secrets
import tempfile
from pathlib import Path
from typing import NamedTuple

import httpx2
import typer

from store.access.keys import ApiKeys
from store.cli import processes, rendering, terminal
from store.client import AsyncClient
from store.config import Config
from store.context.billing.prices import Prices, usd
from store.context.lenient import as_text, objects
from store.context.platforms.base import REGIONAL_PRICE, Platform
from store.context.settings import CLEAR_TOOL_USES
from store.context.wire import Json
from store.errors import Misconfigured, UpstreamError
from store.records import clock
from store.records.callers import COMMAND_LINE
from store.records.endpoints import Endpoints

_MAX_INPUT_TOKENS = 6000  # Of one call, with room to spare.
_MAX_OUTPUT_TOKENS = 1024
_FILLER = "The crate was weighed, sealed and signed for at the loading bay. " * 15
_QUESTION = (
    "List the code words that you can see in the tool results above, exactly as they are written."
    " Do not call a tool, and do not guess at any that are gone."
)
_TOOLS = [
    {"name": name, "description": "Read one entry.", "input_schema": {"type": "object"}}
    for name in ("read", "notes")
]


class Case(NamedTuple):
    name: str
    turns: tuple[str, ...]  # A letter for each parallel call: Long, short, Error or Notes.
    keep: int
    results_reversed: bool = False


_CASES = (
    Case("oldest first", ("L", "L", "N", "L", "L"), keep=2),
    Case("short results", ("s", "L", "s", "L", "L", "s", "L"), keep=2),
    Case("parallel calls and an error", ("E", "LLL", "L"), keep=2, results_reversed=True),
)


class CodeWord(NamedTuple):
    case: str
    tool_use_id: str
    first: Json  # Its row in the view as it was stored, and once measured.
    measured: Json
    repeated: bool

    def contradicts(self, row: Json) -> bool:
        state: str = row["state"]
        return state != "unknown" and (state == "seen") != self.repeated


class SelfTestResult(NamedTuple):
    planted: list[CodeWord]
    notes: list[str]
    simulated: bool


def usual_model(config: Config) -> str:
    return Endpoints(config).service.platform.small_model


def notice(config: Config, model: str) -> str:
    endpoint = Endpoints(config).service
    has_identity = config.machine_identity_tenants and endpoint.platform.cloud != Platform.cloud
    if not (config.upstream_api_key or has_identity):
        raise Misconfigured("The self-test needs a key. Set ONRECORD_UPSTREAM_API_KEY.")
    tokens = (len(_CASES) * _MAX_INPUT_TOKENS, len(_CASES) * _MAX_OUTPUT_TOKENS)
    address = endpoint.address(model, stream=True)
    known_as = address.known_as or address.model
    cost = Prices.load().estimate(known_as, *tokens, clock.shown(clock.now()).date())
    cost = cost and int(
        cost * (endpoint.platform.price_factor(address, known_as) or REGIONAL_PRICE)
    )
    amount = "at a price that is not listed" if cost is None else f"about ${usd(cost)} at most"
    return (
        f"This makes {len(_CASES)} calls to {model} at {endpoint.url}: up to {tokens[0]:,}"
        f" input and {tokens[1]:,} output tokens, {amount}. Token counts are free. Only made-up"
        " text is sent, and your own data is not opened."
    )


async def perform(config: Config, model: str) -> SelfTestResult:
    with tempfile.TemporaryDirectory(prefix="onrecord-selftest-") as folder:
        scratch: Json = {"data_dir": Path(folder), "database_url": None, "redis_url": None}
        scratch |= {"machine_identity_tenants": ["*"] * bool(config.machine_identity_tenants)}
        scratch |= {"metrics_port": None}  # A running service may be listening on it.
        # One attempt each, so that no retry spends more than was stated.
        config = config.model_copy(update=scratch | {"key_file": None, "max_attempts": 1})
        async with processes.serving(config) as serving:
            store = serving.service.store
            tenant, _ = await store.tenants.ensure(COMMAND_LINE, "selftest")
            _, key = await store.shared(ApiKeys).create(COMMAND_LINE, tenant.id, "admin")
            direct = httpx2.AsyncHTTPTransport()  # A proxy is for the upstream, not for loopback.
            async with AsyncClient(serving.url, key, transport=direct) as client:
                outcomes = [await _run_case(client, model, case) for case in _CASES]
    return SelfTestResult(
        [planted for each in outcomes for planted in each.planted],
        [note for each in outcomes for note in each.notes],
        any(each.simulated for each in outcomes),
    )


def conclude(outcome: SelfTestResult) -> int:
    """Print the comparison, and give the exit code."""
    grid = terminal.table("Case", "Result", "First view", "Once measured", "Repeated", "")
    wrong = guesses = 0
    for each in outcome.planted:
        rows = (each.first, each.measured)
        is_wrong = each.contradicts(each.measured)
        wrong += is_wrong
        guesses += each.contradicts(each.first) and not is_wrong
        verdict = "DISAGREES" if is_wrong else "corrected" * each.contradicts(each.first)
        states = (rendering.state(row["state"], row["basis"]) for row in rows)
        grid.add_row(
            each.case, each.tool_use_id, *states, "yes" if each.repeated else "no", verdict
        )
    console = terminal.console()
    console.print(*[rendering.SIMULATED] * outcome.simulated, grid, sep="\n")
    for note in outcome.notes:
        console.print(terminal.plain(note))
    if guesses:
        typer.echo(f"Measuring corrected {guesses} inferred marks.")
    if wrong:
        typer.echo(f"The model's answers contradict the view for {wrong} results.", err=True)
        return 1
    if all(each.repeated for each in outcome.planted):
        typer.echo("Nothing was cleared, so the rules were not put to the test.", err=True)
        return 1
    typer.echo(f"The view agrees with the model for all {len(outcome.planted)} results.")
    return 0


async def _run_case(client: AsyncClient, model: str, case: Case) -> SelfTestResult:
    messages, words = _history(case)
    edit = {
        "type": CLEAR_TOOL_USES,
        "trigger": {"type": "input_tokens", "value": 500},
        "keep": {"type": "tool_uses", "value": case.keep},
        "exclude_tools": ["notes"],
    }
    settings = {
        "model": model,
        "max_tokens": _MAX_OUTPUT_TOKENS,
        "tools": _TOOLS,
        "tool_choice": {"type": "none"},
        "context_management": {"edits": [edit]},
    }
    options = {"auto_compact": False, "auto_cache": False}
    made = await client.request("POST", "/v1/conversations", settings=settings, options=options)
    run = await client.request("POST", f"/v1/conversations/{made['id']}/runs", messages=messages)
    if run["status"] != "completed":
        reason = run["error"]["message"] if run["error"] else run["status"]
        raise UpstreamError(f"The self-test's call did not complete: {reason}")
    blocks = objects(run["messages"][-1]["content"])
    answer = "".join(as_text(block.get("text")) for block in blocks)
    call = f"/v1/calls/{run['call_ids'][-1]}"
    first = await client.request("GET", f"{call}/view")
    measured = await client.request("POST", f"{call}/measure")
    rows = [
        {row["tool_use_id"]: row for row in view["blocks"] if row["type"] == "tool_result"}
        for view in (first, measured)
    ]
    planted = [
        CodeWord(case.name, name, rows[0][name], rows[1][name], word in answer)
        for name, word in words.items()
    ]
    measurement = measured["measurement"]
    note = f"{case.name}: {measurement['message']} {measurement['error'] or ''}"
    return SelfTestResult(planted, [note.strip()], first["simulated"])


def _history(case: Case) -> tuple[list[Json], dict[str, str]]:
    """The messages, and the code word in each result by its tool_use_id."""
    messages: list[Json] = [{"role": "user", "content": "Read the shipping entries."}]
    words: dict[str, str] = {}
    for turn in case.turns:
        calls, results = [], []
        for letter in turn:
            name = f"entry_{len(words) + 1}"
            word = words[name] = f"CODE-{secrets.token_hex(4)}"
            tool = "notes" if letter == "N" else "read"
            calls.append({"type": "tool_use", "id": name, "name": tool, "input": {}})
            content = word if letter == "s" else f"The code word is {word}. {_FILLER}"
            result = {"type": "tool_result", "tool_use_id": name, "content": content}
            results.append(result | {"is_error": letter == "E"})
        if case.results_reversed:
            results.reverse()
        messages += [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    messages[-1]["content"].append({"type": "text", "text": _QUESTION})
    return messages, words
