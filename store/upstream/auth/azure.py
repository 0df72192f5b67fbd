"""Microsoft Entra's tokens, by azure-identity."""

from functools import cache

from azure.identity import ClientSecretCredential, DefaultAzureCredential

from store.context.platforms.endpoint import Endpoint
from store.records.endpoints import EntraApplication
from store.upstream.auth.base import Authenticator, BearerTokens

_SCOPE = "https://ai.azure.com/.default"


def authenticator(endpoint: Endpoint, application: EntraApplication | None) -> Authenticator:
    @cache
    def credential() -> ClientSecretCredential | DefaultAzureCredential:
        if application is None:
            return DefaultAzureCredential()
        return ClientSecretCredential(
            application.tenant_id,
            application.client_id,
            application.client_secret,
            authority=application.authority,
            disable_instance_discovery=True,  # The authority is the usual one, or was allowed.
        )

    def fetch() -> tuple[str, float]:
        found = credential().get_token(_SCOPE)
        return found.token, found.expires_on

    return BearerTokens(fetch)
