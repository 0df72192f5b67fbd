"""The servers that OnRecord's gateway is compared with, each before a loopback upstream."""

import json
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.corpus import MODEL
from tests.support.servers import free_port

KEY = "sk-benchmark-0123456789abcdef0123456789abcdef"
# LiteLLM's pins conflict with OnRecord's, so `make bench` gives it an environment of its own.
_LITELLM = Path(__file__).parents[1] / ".venv-litellm" / "bin" / "litellm"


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
