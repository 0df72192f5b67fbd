"""Every other route, console page and command, on five shapes of conversation at two sizes.

A read counts as the median of three tries, and anything else as the median of as many as the
tour makes. Where the simulator has to answer, the figure is the processor time of OnRecord alone.
Commands run within this process; what a new process adds to each is measured once. On
PostgreSQL they run on the first shape alone.
"""

import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import agent_tour, tour
from benchmarks.processes import DATABASES, cpu_seconds, deployed
from benchmarks.shapes import SHAPES, agent
from store.api import routes
from store.api.routing import ROUTES
from store.console import pages
from store.console.routing import PAGES
from tests.support.commands import ONRECORD, Process, onrecord
from tests.support.servers import free_port

SCALES = (1, 10)
_ROWS = 20
_SERVE = ("serve", "--port", "0")
# Growth counts as too fast beyond these factors, once the difference is more than noise.
_FIXED_GROWTH, _LINEAR_GROWTH, _NOISE_MS = 3, 15, 10


class Results:
    def __init__(self):
        self.samples = defaultdict(lambda: {scale: [] for scale in SCALES})
        self.fixed = set()

    def add(self, stop, case, ms, fixed):
        stop, (database, shape, scale) = _starred(stop), case
        self.samples[stop, shape, database][scale].append(ms)
        self.fixed |= {stop} if fixed else set()

    def show(self):
        rows = [
            (*key, *map(statistics.median, each.values())) for key, each in self.samples.items()
        ]
        rows.sort(key=lambda row: -row[-1])
        stops = {row[0] for row in rows}
        print(f"\n{len(stops)} routes, pages and commands; ms at the usual size and at ten times")
        _table("The slowest, each at its worst", rows)
        _table("Growing faster than their job", [row for row in rows if self._outgrows(row)])
        routes.load()
        pages.load()
        every = {_starred(f"{each.method} {each.path}") for each in (*ROUTES, *PAGES)}
        missed = every - {re.split(r"\?| \(", stop)[0] for stop in stops}
        print(f"  Not timed: {', '.join(sorted(missed))}", flush=True)

    def _outgrows(self, row):
        stop, *_, usual, larger = row
        allowed = _FIXED_GROWTH if stop in self.fixed else _LINEAR_GROWTH
        return larger > usual * allowed + _NOISE_MS


def _starred(stop):
    return re.sub(r"\{[\w:]+\}", "*", stop)


def _table(title, rows):
    print(f"  {title}{'' if rows else ': none'}")
    worst = {}
    for row in rows:
        worst.setdefault(row[0], row)
    for stop, shape, database, usual, larger in list(worst.values())[:_ROWS]:
        print(f"    {stop[:56]:56} {shape:9} {database:11} {usual:7.1f} {larger:8.1f}")


class Visitor:
    """One tenant's administrator. `names` fill the braces in paths and arguments."""

    def __init__(self, http, store, simulated, results, case):
        self.http, self.store, self.simulated = http, store, simulated
        self.results, self.case = results, case
        self.names = {"tenant": f"{case[1]}-{case[2]}"}

    async def sign_in(self):
        self.key = await self.store.key(self.names["tenant"])
        self.http.post(f"{self.store.api.url}/console/sign-in", data={"key": self.key})
        page = self.http.get(f"{self.store.api.url}/console/evidence").text
        self.form_token = re.search(r'name="form_token" value="(\w+)"', page)[1]

    async def send(
        self, stop, body=None, *, fixed=False, simulated=False, refusable=False, **given
    ):
        """A stop is a method, a path and perhaps a remark in brackets. `given` goes to httpx."""
        method, path, *_ = stop.format(**self.names).split(" ")
        headers = given.pop("headers", {}) | {"x-api-key": self.key}
        given["json"] = body
        if method == "POST" and path.startswith("/console"):
            given = {"data": (body or {}) | {"form_token": self.form_token}}
        url = (self.simulated if simulated else self.store.api).url + path
        request = self.http.build_request(method, url, headers=headers, **given)
        clock = (lambda: cpu_seconds(self.simulated)) if simulated else time.perf_counter
        for _ in range(3):
            started = clock()
            response = self.http.send(request)
            ms = (clock() - started) * 1000
            assert response.status_code < (500 if refusable else 400), (stop, response.text[-600:])
            self.results.add(stop + " (CPU)" * simulated, self.case, ms, fixed)
            if method != "GET" and not path.endswith("/preview"):
                break
        return response

    async def command(self, *arguments, fixed=False):
        started = time.perf_counter()
        printed = await self.store.command(*(each.format(**self.names) for each in arguments))
        name = " ".join(arguments[: 1 + (arguments[0] in ("keys", "holds"))])
        self.results.add(
            f"onrecord {name}", self.case, (time.perf_counter() - started) * 1000, fixed
        )
        return printed


async def width(arena):
    results, port, start_up = Results(), free_port(), {}
    async with arena.server([*ONRECORD, "simulate", "--port", str(port)], port) as (simulator, _):
        for database in DATABASES:
            async with deployed(arena, database, arena.upstream) as store:
                variables = store.variables | {"ONRECORD_UPSTREAM_URL": simulator}
                async with Process(variables, *_SERVE, "--no-worker") as simulated:
                    for shape in SHAPES:
                        for scale in SCALES:
                            case = (database, shape.__name__, scale)
                            if sys.stderr.isatty():
                                print(*case, end="\x1b[K\r", file=sys.stderr)
                            visitor = Visitor(arena.http, store, simulated, results, case)
                            await _visit(visitor, arena, shape, scale)
                started = time.perf_counter()
                await onrecord(store.variables, "usage", "--tenant", "agent-1")
                start_up[database] = time.perf_counter() - started
    results.show()
    figures = ", ".join(f"{seconds:.2f} s on {name}" for name, seconds in start_up.items())
    print(f"  `onrecord usage` as a new process: {figures}")


async def _visit(visitor, arena, shape, scale):
    messages = shape(f"width {scale}", scale)
    await visitor.sign_in()
    await tour.build(visitor, arena, messages, shape, scale)
    await visitor.store.settle()
    with tempfile.TemporaryDirectory() as folder:
        await tour.read(visitor)
        if shape is agent or visitor.store.worker is None:
            await tour.commands(visitor, Path(folder))
        if shape is agent:
            await tour.administer(visitor, messages, Path(folder))
            # Its worker would take anybody's runs, so it lives only for as long as it is needed.
            workerless = visitor.simulated
            async with Process(workerless.variables, *_SERVE) as visitor.simulated:
                await tour.consult(visitor, messages)
            visitor.simulated = workerless
    await agent_tour.use_tools(visitor, arena)
    await agent_tour.rewrite(visitor, arena, messages)
    await agent_tour.keep_session(visitor, messages)
    await agent_tour.import_logs(visitor, messages)
    await agent_tour.use_file(visitor, scale)
    await tour.write(visitor, messages)
    erased = await visitor.send("POST /v1/users/erase", {"user": "u", "reason": "Asked to."})
    visitor.names["receipt_id"] = erased.json()["id"]
    for prefix in ("/v1", "/console"):
        await visitor.send(f"GET {prefix}/receipts/{{receipt_id}}")
