"""Asking the OpenID provider who someone is: the code flow with PKCE, through Authlib."""

import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
import msgspec
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError

from store.access.people import Identity
from store.context.lenient import dig
from store.errors import UpstreamError
from store.records.resources import Resources

logger = logging.getLogger("onrecord.access")

_TIMEOUT_SECONDS = 10
_MAX_NAME_LENGTH = 200


class SignInAttempt(msgspec.Struct):
    """What must be remembered while the person is at the provider."""

    redirect_uri: str
    state: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    nonce: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    code_verifier: str = msgspec.field(default_factory=lambda: secrets.token_hex(32))


class OpenIdProvider:
    def __init__(self, store: Resources) -> None:
        config, secret = store.config, store.config.oidc_client_secret
        self._claim = config.oidc_claim
        self._client: Any = OAuth().register(
            "provider",
            client_id=config.oidc_client_id,
            client_secret=secret.get_secret_value() if secret else None,
            server_metadata_url=(
                f"{str(config.oidc_issuer).rstrip('/')}/.well-known/openid-configuration"
            ),
            client_kwargs={
                "scope": " ".join(dict.fromkeys(["openid", *config.oidc_scopes.split()])),
                "code_challenge_method": "S256",
                "timeout": _TIMEOUT_SECONDS,
            },
        )

    async def authorization_url(self, attempt: SignInAttempt) -> str:
        with _reporting_failure():
            made = await self._client.create_authorization_url(**msgspec.structs.asdict(attempt))
            return str(made["url"])

    async def identify(self, attempt: SignInAttempt, code: str) -> Identity:
        """Exchange the code that the person came back with, and check the ID token."""
        with _reporting_failure():
            token = await self._client.fetch_access_token(
                attempt.redirect_uri, code=code, code_verifier=attempt.code_verifier
            )
            claims = token["userinfo"] = await self._client.parse_id_token(token, attempt.nonce)
            if claims is None:
                raise ValueError("The answer has no ID token.")
            # Some providers put only the subject into the token.
            is_whole = self._values(claims) and ("name" in claims or "email" in claims)
            if not is_whole and "userinfo_endpoint" in self._client.server_metadata:
                claims = {**await self._client.userinfo(token=token), **claims}
            return Identity(str(claims["sub"]), _name(claims), self._values(claims))

    def _values(self, claims: Mapping[str, Any]) -> list[str]:
        if self._claim == "email" and claims.get("email_verified") not in (True, "true"):
            return []  # Anybody can type in somebody else's address.
        found = claims.get(self._claim) or dig(dict(claims), *self._claim.split("."))
        return [
            each
            for each in (found if isinstance(found, list) else [found])
            if isinstance(each, str)
        ]


def _name(claims: Mapping[str, Any]) -> str:
    """A name with the address or the user name, since two people can share a name."""
    is_doubted = claims.get("email_verified") in (False, "false")
    email = None if is_doubted else claims.get("email")
    account = str(email or claims.get("preferred_username") or claims["sub"])
    name = str(claims.get("name") or account)[:_MAX_NAME_LENGTH]
    whole = name if name == account else f"{name} ({account[:_MAX_NAME_LENGTH]})"
    return "".join(filter(str.isprintable, whole))


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        yield
    except (
        AuthlibBaseError,
        JoseError,
        httpx2.HTTPError,
        ValueError,
        KeyError,
        RuntimeError,
    ) as error:
        logger.warning("A sign-in through the OpenID provider failed: %r", error)
        raise UpstreamError(
            "The sign-in provider could not be reached, or did not confirm who you are. Try again."
            " If it goes on, the service's log has the reason."
        ) from None
