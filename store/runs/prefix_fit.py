"""Finding the longest prefix of a history that a summariser can still read."""

from store.context.history import summaries
from store.context.requests import request
from store.context.requests.envelope import SUMMARY_MAX_TOKENS
from store.errors import UpstreamError
from store.records import clock
from store.runs.steps import FindFit
from store.upstream.client import Upstream
from store.upstream.counting import count


async def longest_fit(upstream: Upstream, step: FindFit) -> int | None:
    """The message that follows the longest prefix that a summariser can read, if any fits.

    An estimate may be too low. The run then shortens the prefix when the API refuses it.
    """
    limit = await upstream.context_tokens(step.tenant, step.settings.model)
    points = [message.number for message in summaries.cut_points(step.window)]
    low, high = 0, len(points)
    room = limit - min(SUMMARY_MAX_TOKENS, limit // 5)
    can_count, is_estimate = True, False
    while low < high:
        middle = (low + high) // 2
        window = summaries.before(step.window, points[middle])
        now = clock.now() / clock.SECOND
        built = request.build(window, step.settings, step.account, now, summarise=True)
        can_send = built.size <= step.settings.endpoint.platform.max_body_bytes
        tokens, is_estimate = built.estimated_tokens(summaries.BYTES_PER_TOKEN), True
        if can_send and can_count:
            try:
                counted = await count(upstream, step.tenant, built)
                tokens, is_estimate = counted.before_edits, counted.estimated
            except UpstreamError:
                can_count = False
        is_estimate &= can_send
        if can_send and tokens <= room:
            low = middle + 1
        else:
            high = middle
    # An estimate may also be too high, so the shortest prefix is still worth a try.
    return points[max(low - 1, 0)] if low or is_estimate else None
