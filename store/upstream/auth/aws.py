"""SigV4, by botocore."""

import math
import time
from typing import Any

import boto3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import NoCredentialsError

from store.context.platforms.endpoint import Endpoint
from store.errors import UpstreamError
from store.records.endpoints import AwsKeys
from store.upstream.auth.base import Authenticator, Renewed, Unsigned

# botocore renews a role's keys ten minutes or more before they expire, when it is asked for them.
_TRUSTED_SECONDS = 480


class _SigV4Signer:
    def __init__(self, endpoint: Endpoint, keys: AwsKeys | None) -> None:
        self._scope = endpoint.platform.signing_name, endpoint.region
        self._given = keys
        self._session: Any = None
        self._keys = Renewed(self._fetch)

    async def headers(self, request: Unsigned) -> dict[str, str]:
        # With the body's hash in a header, the body is never needed in one piece.
        digest = {"X-Amz-Content-SHA256": await request.sha256()}
        signed = AWSRequest(request.method, request.url, {**request.headers, **digest})
        SigV4Auth(await self._keys.get(), *self._scope).add_auth(signed)
        return {
            name: value for name, value in signed.headers.items() if name not in request.headers
        }

    def _fetch(self) -> tuple[Any, float]:
        if keys := self._given:
            secret, token = keys.aws_secret_access_key, keys.aws_session_token
            return ReadOnlyCredentials(keys.aws_access_key_id, secret, token), math.inf
        self._session = self._session or boto3.Session(region_name=self._scope[1])
        if (found := self._session.get_credentials()) is None:
            raise NoCredentialsError
        return found.get_frozen_credentials(), time.time() + _TRUSTED_SECONDS


def authenticator(endpoint: Endpoint, keys: AwsKeys | None) -> Authenticator:
    if not endpoint.region:
        message = "AWS credentials need a region to sign for. Set ONRECORD_UPSTREAM_REGION."
        raise UpstreamError(message, code="no_upstream_key")
    return _SigV4Signer(endpoint, keys)
