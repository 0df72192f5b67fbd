"""`make bench`, or `make bench ARGS="turns gateway"` for some of it."""

import importlib
import os
import platform
import sys
from importlib.metadata import distributions

import uvloop

from tests.support.isolation import isolate

PARTS = {
    "turns": "turns",
    "servers": "turns",
    "compacted": "turns",
    "throughput": "turns",
    "history": "history",
    "disk": "disk",
    "gateway": "gateway",
    "width": "width",
    "scale": "scale",
    "streams": "streams",
    "events": "events",
    "pins": "pin_costs",
    "audit": "audit",
}

isolate()
for name in list(os.environ):
    if name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_")):
        del os.environ[name]
os.environ |= {
    "AGNO_TELEMETRY": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
}


async def main(parts):
    from benchmarks.arena import Arena

    packages = ("anthropic", "agno", "openai-agents", "langgraph")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores ({platform.machine()})")
    installed = {each.name: each.version for each in distributions()}
    print(", ".join(f"{name} {installed[name]}" for name in packages if name in installed))
    async with Arena.open() as arena:
        for part in parts:
            await getattr(importlib.import_module(f"benchmarks.{PARTS[part]}"), part)(arena)


if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"{', '.join(unknown)}: choose from {', '.join(PARTS)}.")
uvloop.run(main(sys.argv[1:] or PARTS))
