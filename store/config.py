"""What an operator can set, read from `ONRECORD_*` environment variables."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from platformdirs import user_data_path
from pydantic import (
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from store.errors import Misconfigured

KEY_PREFIX = "onr_"

PlatformName = Literal[
    "anthropic", "bedrock", "bedrock-messages", "vertex", "foundry", "aws", "google-cloud"
]
_ROLE_RULE = re.compile(r"\s*(.+?)=([A-Za-z0-9][A-Za-z0-9._-]*):(admin|auditor)\s*(?:,|$)")
_PUBLIC_URL = re.compile(r"https?://[A-Za-z0-9.:\[\]-]+(/[\w~-][\w.~-]*)*", re.ASCII)
_ISSUER = re.compile(
    r"(https://[^/?#\s]+|http://(localhost|127\.0\.0\.1|\[::1])(:\d+)?)(/[^?#\s]*)?"
)


class RoleRule(NamedTuple):
    """Whoever has this value in the sign-in's claim has this role in this tenant."""

    value: str
    tenant: str
    role: Literal["admin", "auditor"]


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ONRECORD_", env_ignore_empty=True, hide_input_in_errors=True
    )

    data_dir: Path = Field(default_factory=lambda: user_data_path("onrecord"))
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    key_file: Path | None = None
    master_key: str | None = None
    previous_master_key: str | None = None
    prices_file: Path | None = None
    upstream_platform: PlatformName = "anthropic"
    upstream_url: str | None = Field(None, pattern=r"^https?://\S+$")
    upstream_api_key: SecretStr | None = Field(None, validation_alias="ONRECORD_UPSTREAM_API_KEY")
    upstream_region: str | None = None
    upstream_project: str | None = None
    upstream_workspace: str | None = None
    upstream_resource: str | None = None
    upstream_models: Annotated[dict[str, str], NoDecode] = {}
    upstream_origins: Annotated[list[str], NoDecode] = []
    machine_identity_tenants: Annotated[list[str], NoDecode] = []
    shared_skills: Annotated[list[str], NoDecode] = []
    cors_origins: Annotated[list[str], NoDecode] = []
    public_url: str | None = None
    oidc_issuer: str | None = None
    oidc_client_id: str | None = Field(None, validate_default=True)
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "openid profile email"
    oidc_claim: str = "groups"
    oidc_roles: Annotated[list[RoleRule], NoDecode] = []
    oidc_allow_keys: bool = False
    webhook_origins: Annotated[list[str], NoDecode] = []
    metrics_port: int | None = Field(None, ge=1, le=65535)
    metrics_host: str = "127.0.0.1"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    lease_seconds: float = Field(30, gt=0)
    drain_seconds: float = Field(25, ge=0)
    stall_seconds: float = Field(300, gt=0)
    retry_seconds: float = Field(1, ge=0)
    max_attempts: int = Field(6, ge=1)
    worker_concurrency: int = Field(1024, ge=1)
    pool_size: int = Field(10, ge=1)
    cache_megabytes: int = Field(192, ge=0)
    seal_seconds: float = Field(2, gt=0)
    pack_after_seconds: float = Field(30, ge=0)
    webhook_timeout_seconds: float = Field(15, gt=0)
    gateway_deadline_seconds: float = Field(3900, gt=0)

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        try:
            return cls(**overrides)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0]).upper()
            name = name if name.startswith("ONRECORD_") else f"ONRECORD_{name}"
            raise Misconfigured(f"{name}: {first['msg'].removeprefix('Value error, ')}") from None

    @field_validator("upstream_api_key")
    @classmethod
    def _is_an_upstream_key(cls, key: SecretStr | None) -> SecretStr | None:
        return key and SecretStr(check_upstream_key(key.get_secret_value()))

    @model_validator(mode="after")
    def _take_usual_key(self) -> Self:
        """Fall back on ANTHROPIC_API_KEY. A cloud's variables are the machine's own identity."""
        key = os.environ.get("ANTHROPIC_API_KEY")
        if key and self.upstream_api_key is None and self.upstream_platform == "anthropic":
            try:
                self.upstream_api_key = SecretStr(check_upstream_key(key))
            except ValueError as error:
                raise Misconfigured(f"ANTHROPIC_API_KEY: {error}") from None
        return self

    @field_validator("upstream_models", mode="before")
    @classmethod
    def _split_pairs(cls, given: str | dict[str, str]) -> dict[str, str]:
        if not isinstance(given, str):
            return given
        pairs = [pair.rpartition("=") for pair in given.replace(",", " ").split()]
        if not all(name and model for name, _, model in pairs):
            raise ValueError("must be pairs such as `support-chat=claude-sonnet-5-5`.")
        return {name: model for name, _, model in pairs}

    @field_validator("public_url")
    @classmethod
    def _is_a_public_url(cls, url: str | None) -> str | None:
        if url is not None and not _PUBLIC_URL.fullmatch(url.rstrip("/")):
            raise ValueError("must be an address such as `https://example.com/onrecord`.")
        return url and url.rstrip("/")

    @field_validator("oidc_issuer")
    @classmethod
    def _is_an_issuer(cls, url: str | None) -> str | None:
        if url is not None and not _ISSUER.fullmatch(url):
            raise ValueError("must be an `https://` address, or an `http://` one on loopback.")
        return url

    @field_validator("oidc_client_id")
    @classmethod
    def _goes_with_an_issuer(cls, client: str | None, info: ValidationInfo) -> str | None:
        if (client is None) != (info.data.get("oidc_issuer") is None):
            raise ValueError("set both this and ONRECORD_OIDC_ISSUER, or neither.")
        return client

    @field_validator("oidc_roles", mode="before")
    @classmethod
    def _split_rules(cls, given: str | list[RoleRule]) -> list[Any]:
        if not isinstance(given, str):
            return given
        rules = _ROLE_RULE.findall(given)
        # A value may hold commas, as a directory's names do. One that holds a rule is a mistake.
        if _ROLE_RULE.sub("", given).strip() or any(
            re.search(r"=[\w.-]+:", each[0]) for each in rules
        ):
            raise ValueError(
                "must be rules such as `compliance=default:auditor`, separated by commas. The role"
                " is `admin` or `auditor`."
            )
        return rules

    @field_validator("master_key", "previous_master_key")
    @classmethod
    def _names_a_master_key(cls, setting: str | None) -> str | None:
        if setting is not None and not re.fullmatch(r"none|(file|aws-kms):.+", setting):
            raise ValueError("must be `file:PATH`, `aws-kms:KEY` or `none`, not the key itself.")
        return setting

    @field_validator(
        "cors_origins",
        "upstream_origins",
        "webhook_origins",
        "machine_identity_tenants",
        "shared_skills",
        mode="before",
    )
    @classmethod
    def _split(cls, origins: str | list[str]) -> list[str]:
        return origins.replace(",", " ").split() if isinstance(origins, str) else origins

    @field_validator("webhook_origins")
    @classmethod
    def _are_origins(cls, origins: list[str]) -> list[str]:
        if not all(re.fullmatch(r"https?://[^/?#@*]+/?", each) for each in origins):
            raise ValueError("must be origins such as `https://hooks.example.com`, without a path.")
        return origins

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.sqlite_path}"

    @property
    def sqlite_path(self) -> Path:
        return self.data_dir / "onrecord.db"

    @property
    def keys_path(self) -> Path:
        return self.key_file or self.data_dir / "keys.json"


def check_upstream_key(key: str) -> str:
    """A key, or a cloud's credentials as a JSON object, on one line."""
    key = key.strip()
    if key.startswith("{"):
        try:
            return json.dumps(json.loads(key))
        except (ValueError, RecursionError):
            raise ValueError("it starts like a JSON object, but is not one.") from None
    if key.startswith(KEY_PREFIX):
        raise ValueError(
            "this is an OnRecord key. Set ONRECORD_UPSTREAM_API_KEY to your Anthropic key."
        )
    if not key or not key.isascii() or not key.isprintable():
        raise ValueError("an API key is one line of plain ASCII.")
    return key
