"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any, Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Operations, Write, segment
from ..sync_async import iteration, operation
from .conversations import Options


class ListKeysFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]


class KeyReport(TypedDict):
    id: str
    role: Literal["admin", "app", "auditor"]
    name: str
    created_at: str
    revoked_at: str | None
    expires_at: str | None


class CreateKeyFields(TypedDict):
    role: Literal["admin", "app", "auditor"]
    name: NotRequired[str]
    expires_in: NotRequired[int | None]


class CreatedKey(TypedDict):
    id: str
    role: Literal["admin", "app", "auditor"]
    name: str
    created_at: str
    revoked_at: str | None
    expires_at: str | None
    key: str


class Limits(TypedDict):
    budget_usd: NotRequired[str | None]
    budget_tokens: NotRequired[int | None]
    period: NotRequired[Literal["day", "month"]]
    concurrency: NotRequired[int | None]


class Retention(TypedDict):
    minimum_days: NotRequired[int | None]
    expire_after_days: NotRequired[int | None]


class UpstreamChoice(TypedDict):
    platform: Literal[
        "anthropic", "aws", "bedrock", "bedrock-messages", "foundry", "google-cloud", "vertex"
    ]
    region: NotRequired[str | None]
    project: NotRequired[str | None]
    workspace: NotRequired[str | None]
    resource: NotRequired[str | None]
    url: NotRequired[str | None]
    models: NotRequired[dict[str, str]]


class Policy(TypedDict):
    limits: NotRequired[Limits]
    user_limits: NotRequired[Limits]
    retention: NotRequired[Retention]
    require_user: NotRequired[bool]
    measure_in_background: NotRequired[bool]
    gateway_binding_report: NotRequired[bool]
    auditors_may_replay: NotRequired[bool]
    pin_tools: NotRequired[list[str]]
    workspaces: NotRequired[list[str]]
    upstream: NotRequired[UpstreamChoice | None]


class TenantReport(TypedDict):
    name: str
    policy: Policy
    has_upstream_key: bool
    created_at: str
    expiry_waits_until: str | None


class UpdateTenantFields(Write):
    policy: NotRequired[Mapping[str, Any]]
    upstream_key: NotRequired[str | None]


class RevokeTokensFields(TypedDict):
    user: str


class OneUser(TypedDict):
    user: str


class CreateTokenFields(TypedDict):
    user: str
    settings: Mapping[str, Any]
    options: NotRequired[Options]
    expires_in: NotRequired[int]
    keep_settings: NotRequired[bool]


class Minted(TypedDict):
    token: str
    expires_at: str


class GetUserLimitsFields(TypedDict):
    user: str


class UserLimitsReport(TypedDict):
    user: str
    limits: Limits
    overridden: bool


class SetUserLimitsFields(TypedDict):
    user: str
    limits: Limits | None


class AccessApi(Operations):
    @iteration
    def list_keys(self, **fields: Unpack[ListKeysFields]) -> AsyncGenerator[KeyReport, None]:
        """List the tenant's keys, revoked and expired ones too, oldest first."""
        return self._connection.items("GET", "/v1/keys", fields)

    @operation
    async def create_key(self, **fields: Unpack[CreateKeyFields]) -> CreatedKey:
        """Create a key. It is shown only in this answer, so a repeated request creates another."""
        return cast(CreatedKey, await self._connection.json("POST", "/v1/keys", fields))

    @operation
    async def revoke_key(self, key_id: str, **fields: Unpack[Write]) -> KeyReport:
        """Revoke a key and the tokens that it minted. Once this answers, no process accepts
        them."""
        return cast(
            KeyReport, await self._connection.json("DELETE", f"/v1/keys/{segment(key_id)}", fields)
        )

    @operation
    async def get_tenant(self) -> TenantReport:
        """Read the tenant's policy."""
        return cast(TenantReport, await self._connection.json("GET", "/v1/tenant", {}))

    @operation
    async def update_tenant(self, **fields: Unpack[UpdateTenantFields]) -> TenantReport:
        """Change the policy field by field, or set the tenant's upstream key (null removes it)."""
        return cast(TenantReport, await self._connection.json("PATCH", "/v1/tenant", fields))

    @operation
    async def revoke_tokens(self, **fields: Unpack[RevokeTokensFields]) -> OneUser:
        """End all of a user's tokens."""
        return cast(
            OneUser, await self._connection.json("DELETE", "/v1/tokens", fields, in_query=["user"])
        )

    @operation
    async def create_token(self, **fields: Unpack[CreateTokenFields]) -> Minted:
        """Mint a token with which a browser reaches one user's conversations."""
        return cast(Minted, await self._connection.json("POST", "/v1/tokens", fields))

    @operation
    async def get_current_token(self) -> OneUser:
        """Read whose token this is, so that a page can keep two people's drafts apart."""
        return cast(OneUser, await self._connection.json("GET", "/v1/tokens/current", {}))

    @operation
    async def get_user_limits(self, **fields: Unpack[GetUserLimitsFields]) -> UserLimitsReport:
        """Read the limits that apply to one user."""
        return cast(UserLimitsReport, await self._connection.json("GET", "/v1/user_limits", fields))

    @operation
    async def set_user_limits(self, **fields: Unpack[SetUserLimitsFields]) -> UserLimitsReport:
        """Give one user limits in place of the policy's `user_limits`; null goes back to those."""
        return cast(
            UserLimitsReport, await self._connection.json("POST", "/v1/user_limits", fields)
        )
