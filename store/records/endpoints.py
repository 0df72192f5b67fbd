"""Which platform a tenant's requests go to, and the forms that its credentials can take."""

from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from store.config import Config, PlatformName
from store.context.platforms import PLATFORMS
from store.context.platforms.base import Platform
from store.context.platforms.endpoint import Endpoint
from store.errors import InvalidInput, Misconfigured

# These become part of a host's name or of a path, so none can lead to another.
HostLabel = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9][a-zA-Z0-9-]{0,62}$(?!\n)")]
PathSegment = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9][a-zA-Z0-9_.:-]{0,99}$(?!\n)")]
ModelId = Annotated[str, Meta(pattern=r"^[!-~]{1,200}$(?!\n)")]
BaseUrl = Annotated[str, Meta(pattern=r"^https?://[!-~]{1,500}$(?!\n)")]
HeaderValue = Annotated[str, Meta(pattern=r"^[!-~]+$(?!\n)")]

_PLACE = ("platform", "region", "project", "workspace", "resource", "url")
_GOOGLE_TOKENS = "https://oauth2.googleapis.com/token"
_ENTRA = "https://login.microsoftonline.com"


class UpstreamChoice(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A platform, and where on it. `models` says which model each of its ids stands for."""

    platform: PlatformName
    region: HostLabel | None = None
    project: PathSegment | None = None
    workspace: PathSegment | None = None
    resource: HostLabel | None = None
    url: BaseUrl | None = None
    models: Annotated[dict[ModelId, ModelId], Meta(max_length=1000)] = {}


class AwsKeys(msgspec.Struct):
    aws_access_key_id: HeaderValue
    aws_secret_access_key: str
    aws_session_token: HeaderValue | None = None


class GoogleServiceAccount(msgspec.Struct):
    """Its key file's other kinds and fields can make google-auth read files and run programs."""

    client_email: str
    private_key: str
    private_key_id: str | None = None
    token_uri: BaseUrl = _GOOGLE_TOKENS


class EntraApplication(msgspec.Struct):
    tenant_id: PathSegment
    client_id: str
    client_secret: str
    authority: BaseUrl = _ENTRA


CloudCredential = AwsKeys | GoogleServiceAccount | EntraApplication
_CREDENTIALS: dict[str, type[CloudCredential]] = {
    "aws": AwsKeys,
    "google": GoogleServiceAccount,
    "azure": EntraApplication,
}


class Endpoints:
    """One endpoint for each choice, so that what is learnt of it is kept."""

    def __init__(self, config: Config) -> None:
        self._origins = {_origin(url) for url in config.upstream_origins}
        self._chosen: dict[int, tuple[UpstreamChoice, Endpoint]] = {}
        given = {name: getattr(config, f"upstream_{name}") for name in (*_PLACE, "models")}
        try:
            self._choice = msgspec.convert(given, UpstreamChoice)
        except msgspec.ValidationError as error:
            wrong = next(name for name in given if f"$.{name}" in str(error))
            raise Misconfigured(f"ONRECORD_UPSTREAM_{wrong.upper()} is not valid.") from None
        if name := _missing(self._choice):
            setting = f"ONRECORD_UPSTREAM_{name.upper()}"
            raise Misconfigured(f"The platform {config.upstream_platform} needs {setting}.")
        self.service = _endpoint(self._choice)

    def of(self, tenant: int, choice: UpstreamChoice | None) -> Endpoint:
        if choice is None:
            return self.service
        if tenant not in self._chosen or self._chosen[tenant][0] != choice:
            self._chosen[tenant] = choice, _endpoint(self._completed(choice))
        return self._chosen[tenant][1]

    def check(self, choice: UpstreamChoice | None) -> None:
        """Raise unless a tenant may make this choice, and it says enough."""
        if choice and choice.url:
            self._check_origin(choice.url, "policy.upstream.url")
        if choice and (name := _missing(self._completed(choice))):
            raise InvalidInput(f"policy.upstream.{name}: the platform {choice.platform} needs it.")

    def read_credential(
        self, platform: Platform, key: str, *, is_tenants: bool
    ) -> str | CloudCredential:
        """A key as it is, or the cloud's credentials if it is a JSON object."""
        if not key.startswith("{"):
            return key
        if platform.cloud not in _CREDENTIALS:
            raise InvalidInput(f"upstream_key: {platform.title} takes a key, not a JSON object.")
        shape = _CREDENTIALS[platform.cloud]
        try:
            found: CloudCredential = msgspec.json.decode(key, type=shape)
        except msgspec.MsgspecError:
            fields = [each.name for each in msgspec.structs.fields(shape) if each.required]
            problem = f"credentials for {platform.title} have {', '.join(fields)}"
            raise InvalidInput(f"upstream_key: {problem}.") from None
        issuer = getattr(found, "token_uri", None) or getattr(found, "authority", None)
        if is_tenants and issuer not in (None, _GOOGLE_TOKENS, _ENTRA):
            self._check_origin(str(issuer), "upstream_key")
        return found

    def _completed(self, choice: UpstreamChoice) -> UpstreamChoice:
        """A choice that names no other place than the service's is one of that place, and URL."""
        ours = self._choice
        if all(getattr(choice, name) in (None, getattr(ours, name)) for name in _PLACE):
            return msgspec.structs.replace(ours, models=choice.models)
        return choice

    def _check_origin(self, url: str, field: str) -> None:
        if _origin(url) not in self._origins:
            raise InvalidInput(
                f"{field}: the operator has not allowed {_origin(url)[:80]!r}. It has to be in"
                " ONRECORD_UPSTREAM_ORIGINS.",
                code="origin_not_allowed",
            )


def _missing(choice: UpstreamChoice) -> str | None:
    platform = PLATFORMS[choice.platform]
    needed = platform.needs + (() if choice.url else platform.url_needs)
    return next((name for name in needed if not getattr(choice, name)), None)


def _endpoint(choice: UpstreamChoice) -> Endpoint:
    platform = PLATFORMS[choice.platform]
    place = {name: getattr(choice, name) or "" for name in _PLACE}
    url = (choice.url or platform.base_url(place)).rstrip("/")
    return Endpoint(
        platform, url, place["region"], place["project"], place["workspace"], choice.models
    )


def _origin(url: str) -> str:
    try:
        parts = urlsplit(url.lower())
    except ValueError:
        return url
    return f"{parts.scheme}://{parts.netloc}"
