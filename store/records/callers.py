"""Who is asking. Every use case takes a caller, and reaches only what that caller owns."""

from typing import Annotated, Literal

import msgspec

from store.db.tables.conversations import Conversation
from store.errors import Unauthenticated

KeyRole = Literal["admin", "app", "auditor"]
Role = Literal[KeyRole, "user", "operator"]


class IdempotentRequest(msgspec.Struct, frozen=True):
    """A request that came with an Idempotency-Key."""

    key: bytes
    request: bytes


class Caller(msgspec.Struct, frozen=True):
    tenant: int
    role: Role
    actor: str  # What the ledger calls it: a key's or a person's id, never a user's.
    user: str | None = None  # Set for a user token, which reaches this user's conversations alone.
    repeatable: IdempotentRequest | None = None
    token: bytes | None = None  # The digest of that user token.
    expires_at: int | None = None  # When its key or token ends.
    traceparent: str = ""  # Its request's header, where spans are exported.
    show_tools: tuple[str, ...] | None = None  # A token's own. None: each conversation's.

    @property
    def key_id(self) -> str:
        """The id of its key, or of the key that minted its token."""
        return self.actor.partition("/")[0]

    def owns(self, conversation: Conversation) -> bool:
        if self.role == "operator":
            return True
        return conversation.tenant == self.tenant and self.user in (None, conversation.user)


def invalid_key() -> Unauthenticated:
    return Unauthenticated("The API key is not valid, has expired or has been revoked.")


def invalid_token() -> Unauthenticated:
    message = "This session has expired, or is not valid. Sign in again."
    return Unauthenticated(message, code="token_expired")


# Operators: processes that open the database directly, and so reach every tenant.
WORKER = Caller(0, "operator", "worker")
COMMAND_LINE = Caller(0, "operator", "cli")


ONE_LINE = r"^[^\x00-\x1f]*$(?!\n)"  # In Python, `$` alone would let a final newline through.
User = Annotated[str, msgspec.Meta(pattern=ONE_LINE, min_length=1, max_length=256)]
