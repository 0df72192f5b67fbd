"""What an admin can set for a tenant."""

from decimal import Decimal
from typing import Annotated, Literal

import msgspec

from store.context.settings import ToolNames
from store.errors import Forbidden, InvalidInput
from store.records.endpoints import UpstreamChoice

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Days = Annotated[int, msgspec.Meta(ge=0, le=36_500)]

Workspace = Annotated[str, msgspec.Meta(pattern=r"^[!-~]{1,200}$(?!\n)")]
_MAX_USD = 10**9


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Budgets and concurrency. None means no limit. Budgets start afresh each `period`, in UTC."""

    budget_usd: Decimal | None = None
    budget_tokens: Count | None = None
    period: Literal["day", "month"] = "month"
    concurrency: Count | None = None

    def __post_init__(self) -> None:
        usd = self.budget_usd
        if usd is not None and not (usd.is_finite() and 0 <= usd <= _MAX_USD):
            raise ValueError(f"`budget_usd` must be from 0 to {_MAX_USD:,}")
        if usd is not None and usd != round(usd, 12):
            raise ValueError("`budget_usd` must have at most 12 decimal places")


class Retention(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Days to keep a conversation. Expiry counts from the last time that its head moved. The
    minimum counts from that, its last call or its last change of settings, whichever is latest.
    """

    minimum_days: Days | None = None
    expire_after_days: Days | None = None

    @property
    def erases_after_days(self) -> int | None:
        """How long an idle conversation lasts, since the minimum wins over expiry."""
        if self.expire_after_days is None:
            return None
        return max(self.expire_after_days, self.minimum_days or 0)


class Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    limits: Limits = Limits()
    user_limits: Limits = Limits()
    retention: Retention = Retention()
    require_user: bool = False
    measure_in_background: bool = False
    gateway_binding_report: bool = False
    auditors_may_replay: bool = False
    pin_tools: ToolNames = []  # Pinned in every native conversation, and watched at the gateway.
    workspaces: Annotated[list[Workspace], msgspec.Meta(max_length=1000)] = []
    upstream: UpstreamChoice | None = None  # None for the service's own.

    def check_user(self, user: str) -> None:
        """Raise if a conversation may not be without a user, and this one is."""
        if self.require_user and not user:
            raise InvalidInput(
                "This tenant's policy requires a user for each conversation. Give `user`, or at the"
                " gateway the header `onrecord-user`.",
                code="user_required",
            )

    def check_workspace(self, workspace: str | None) -> None:
        """Raise unless requests may name this workspace of the upstream account."""
        if workspace is not None and workspace not in self.workspaces:
            raise Forbidden(
                f"The workspace {workspace[:80]!r} is not allowed for this tenant. Leave it out, or"
                " have an admin add it to `workspaces` in the policy (PATCH /v1/tenant).",
                code="workspace_not_allowed",
            )
