"""The time that a gateway adds to a streamed call, as a conversation goes on through it."""

import json
import random
import tempfile
from pathlib import Path

from benchmarks.arena import Timings
from benchmarks.corpus import MODEL, SETTINGS, Writer
from benchmarks.deployments import OnRecord
from tests.support.servers import free_port

# LiteLLM's pins conflict with OnRecord's, so `make bench` gives it an environment of its own.
LITELLM = Path(__file__).parents[1] / ".venv-litellm" / "bin" / "litellm"
_KEY = "sk-benchmark-0123456789abcdef0123456789abcdef"


async def gateway(arena):
    port = free_port()
    model = {"model": f"anthropic/{MODEL}", "api_base": arena.upstream, "api_key": "dummy"}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": model}],
        "general_settings": {"master_key": _KEY},
        "litellm_settings": {"telemetry": False},
    }
    variables = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_LOCAL_BLOG_POSTS": "True",
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "ANTHROPIC_API_BASE": arena.upstream,
        "ANTHROPIC_API_KEY": "dummy",
    }
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config, file)
        file.flush()
        command = [LITELLM, "--config", file.name, "--host", "127.0.0.1", "--port", str(port)]
        async with (
            arena.server([*command, "--telemetry", "False"], port, variables) as litellm,
            arena.contender(OnRecord) as store,
        ):
            routes = {
                "direct": (arena.upstream, "dummy"),
                "OnRecord": (store.url, store.key),
                "LiteLLM": (litellm, _KEY),
                "LiteLLM, pass-through": (f"{litellm}/anthropic", _KEY),
            }
            await _added(arena, routes, 0, 10, 3)
            (await _added(arena, routes, 0, 80, 3)).show(
                "Time that the gateway adds, 5 KB requests"
            )
            (await _added(arena, routes, 164, 10, 20)).show(
                "Time that the gateway adds, 600 KB requests"
            )


async def _added(arena, routes, messages, conversations, turns):
    async def post(url, key, body):
        headers = {
            "x-api-key": key,
            "anthropic-version": "2026-10-21",
            "content-type": "application/json",
        }
        arena.http.post(f"{url}/v1/messages", content=body, headers=headers).raise_for_status()

    timings, order = Timings(), random.Random(messages)
    for number in range(conversations):
        writer = Writer(f"gateway {messages} {conversations} {number}")
        history = writer.history(messages)
        for turn in range(turns + 1):
            history.append(writer.question())
            body = json.dumps(SETTINGS | {"stream": True, "messages": history}).encode()
            history.append(
                {"role": "assistant", "content": [{"type": "text", "text": writer.prose(1400)}]}
            )
            for name, route in order.sample(list(routes.items()), len(routes)):
                arena.next_reply(history[-1])
                await (timings.time(name, post(*route, body)) if turn else post(*route, body))
    direct = timings.median("direct")
    del timings.samples["direct"]
    for name, samples in timings.samples.items():
        timings.samples[name] = [sample - direct for sample in samples]
    return timings
