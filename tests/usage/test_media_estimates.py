"""Images and PDFs are estimated by what the model reads of them, not by their bytes."""

import pytest

from store.simulator import Fault
from store.usage import estimates
from tests.support.gateway import Chat
from tests.support.messages import assistant, text, tool_result, tool_use, user
from tests.support.world import sqlite_only

pytestmark = sqlite_only


def media(kind, media_type):
    source = {"type": "base64", "media_type": media_type, "data": "AAAA" * 1_000_000}
    return {"type": kind, "source": source}


PHOTO, PDF = media("image", "image/png"), media("document", "application/pdf")
LINK = {"type": "url", "url": "https://example.com/a"}


@pytest.mark.parametrize("by_gateway", [False, True])
@pytest.mark.parametrize(
    ("content", "least", "most"),
    [
        ([PHOTO], 1_500, 6_000),
        ([PHOTO, text("word " * 40_000), PHOTO], 53_000, 62_000),
        ([PDF], 50_000, 250_000),
        ([{"type": "image", "source": LINK}], 1_500, 6_000),
        ([{"type": "document", "source": LINK}], 10_000, 50_000),
    ],
)
async def test_media_count_apart_from_the_text_beside_them(
    world, monkeypatch, by_gateway, content, least, most
):
    estimated, in_flight = [], estimates.in_flight

    def noting(prices, request, now):
        estimate = in_flight(prices, request, now)
        estimated.append(estimate.tokens - estimates.max_tokens(request))
        return estimate

    monkeypatch.setattr(estimates, "in_flight", noting)
    nested = [user("Look"), assistant([tool_use("a")]), user([tool_result("a", content)])]
    for history in ([user(content)], nested):
        if by_gateway:
            await Chat(world).send(history)
        else:
            await world.run(await world.create(messages=history))
        assert least < estimated.pop() < most


async def test_a_dropped_call_with_a_photo_does_not_use_up_a_small_budget(world):
    await world.set_policy(user_limits={"budget_usd": "2", "period": "day"})
    conversation = await world.create(user="ann")
    world.sim.script(Fault("cut", after=0))
    for content in ([PHOTO, text("What is it?")], "Thanks"):
        assert (await world.run(conversation, content))["error"] is None
