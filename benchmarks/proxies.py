"""The servers that OnRecord's gateway is compared with, each before a loopback upstream."""

import json
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from benchmarks.corpus import MODEL
from tests.interop.environments import npm_environment
from tests.support.servers import free_port

PINS = Path(__file__).with_name("pins")
KEY = "sk-benchmark-0123456789abcdef0123456789abcdef"
# LiteLLM's pins conflict with OnRecord's, so `make bench` gives it an environment of its own.
_LITELLM = Path(__file__).parents[1] / ".venv-litellm" / "bin" / "litellm"
# Portkey has no option for its address, and would listen on all of them.
_ON_LOOPBACK = """data:text/javascript,import net from "node:net";
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", ...rest.filter((each) => each instanceof Function));
};"""


def installed(name, install):
    """What `install` gives, or None and a notice."""
    try:
        return install()
    except (AssertionError, pytest.skip.Exception) as error:
        print(f"\n{name} is skipped, since it cannot be installed: {str(error).strip()[-200:]}")
        return None


@asynccontextmanager
async def portkey(arena):
    """Its gateway, or None. A request names the upstream in `x-portkey-custom-host`."""
    if not (folder := installed("Portkey", lambda: npm_environment("portkey", PINS))):
        yield None
        return
    port, program = free_port(), folder / "node_modules/@portkey-ai/gateway/build/start-server.js"
    command = ["node", "--import", _ON_LOOPBACK, program, f"--port={port}", "--headless"]
    async with arena.server(command, port, {"NODE_ENV": "production"}) as server:
        yield server


def bare_relay(arena, upstream):
    port = free_port()
    return arena.server([sys.executable, "-m", "benchmarks.relay", str(port), upstream], port)


@asynccontextmanager
async def litellm(arena, upstream):
    port = free_port()
    model = {"model": f"anthropic/{MODEL}", "api_base": upstream, "api_key": "dummy"}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": model}],
        "general_settings": {"master_key": KEY},
        "litellm_settings": {"telemetry": False},
    }
    variables = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_LOCAL_BLOG_POSTS": "True",
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "ANTHROPIC_API_BASE": upstream,
        "ANTHROPIC_API_KEY": "dummy",
    }
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config, file)
        file.flush()
        command = [_LITELLM, "--config", file.name, "--host", "127.0.0.1", "--port", str(port)]
        async with arena.server([*command, "--telemetry", "False"], port, variables) as server:
            yield server
