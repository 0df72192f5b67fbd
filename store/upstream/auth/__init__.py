"""Authenticating to a platform. Each cloud's library is an extra, and is imported when needed."""

import asyncio
import importlib
import re

from store.context.platforms.endpoint import Endpoint
from store.errors import UpstreamError
from store.records.endpoints import CloudCredential
from store.upstream.auth.base import Authenticator, FixedHeaders

_JWT = re.compile(r"eyJ[\w-]*\.[\w-]+\.[\w-]*")


async def authenticator(endpoint: Endpoint, given: str | CloudCredential | None) -> Authenticator:
    """What authenticates with a key, with a cloud's credentials, or as the machine for None."""
    platform = endpoint.platform
    if isinstance(given, str):
        if platform.key_headers and not _JWT.fullmatch(given):
            return FixedHeaders(dict.fromkeys(platform.key_headers, given))
        return FixedHeaders({"Authorization": f"Bearer {given}"})
    try:
        # These libraries take long enough to import to hold up every stream.
        module = await asyncio.to_thread(importlib.import_module, f"{__name__}.{platform.cloud}")
    except ImportError:
        raise UpstreamError(
            f"These credentials need OnRecord's `{platform.cloud}` extra. Install it.",
            code="no_upstream_key",
        ) from None
    found: Authenticator = module.authenticator(endpoint, given)
    return found
