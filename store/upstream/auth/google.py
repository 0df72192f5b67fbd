"""Google's access tokens, by google-auth."""

import math
from datetime import UTC
from functools import cache
from typing import Any

import google.auth
import msgspec
from google.auth.transport.requests import Request
from google.oauth2 import service_account

from store.context.platforms.endpoint import Endpoint
from store.records.endpoints import GoogleServiceAccount
from store.upstream.auth.base import Authenticator, BearerTokens

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


def authenticator(endpoint: Endpoint, account: GoogleServiceAccount | None) -> Authenticator:
    @cache
    def credentials() -> Any:
        if account is None:
            return google.auth.default(scopes=_SCOPES)[0]
        kind: Any = service_account.Credentials  # It has no annotations.
        return kind.from_service_account_info(msgspec.structs.asdict(account), scopes=_SCOPES)

    def fetch() -> tuple[str, float]:
        found = credentials()
        found.refresh(Request())
        expiry = found.expiry
        return found.token, expiry.replace(tzinfo=UTC).timestamp() if expiry else math.inf

    return BearerTokens(fetch)
