"""What stands in the way of an erasure: a legal hold first, then the minimum retention period.

Both are read as part of a change to the tenant's chain, never from a cache. Placing a hold and
changing the policy move that chain, so an erasure that has missed either cannot commit.
"""

from datetime import datetime
from typing import Literal

import msgspec

from store.access import policy_changes
from store.calls.calls import last_turn_call
from store.db import Database
from store.db.tables.conversations import Call, Conversation, SettingsVersion
from store.db.tables.files import FileRow
from store.db.tables.retention import Hold
from store.db.tables.tenants import Tenant
from store.errors import Conflict
from store.files import files
from store.records import clock, ids
from store.records.policy import Policy, Retention
from store.retention import holds


class NamedHold(msgspec.Struct):
    id: str
    name: str


class Kept(msgspec.Struct):
    """Something that an erasure has to leave in place."""

    conversation_id: str | None  # None for a file, or a user's data outside conversations.
    why: Literal[
        "legal_hold",
        "minimum_retention",
        "started_meanwhile",
        "changed_meanwhile",
        "child_remains",
        "file_remains",
        "no_owner",
    ]
    holds: list[NamedHold]
    until: datetime | None  # When minimum retention ends, if it has not.
    file_id: str | None = None  # If it is a file. Empty for one that the model API never named.

    def explained(self) -> str:
        subject = self.conversation_id or "The user's data outside conversations"
        if self.file_id is not None:
            subject = f"The file {self.file_id}" if self.file_id else "A file"
        if self.why == "file_remains":
            return f"{subject} was in use or held at the time. Erase it by itself."
        if self.why == "no_owner":
            return (
                f"{subject} has no owner, so it may be the application's, and stays here and at the"
                f" model API. If it is a person's, send POST /v1/files/{self.file_id}/erase."
            )
        if self.why == "started_meanwhile":
            return f"{subject} began during the erasure. Stop the user's traffic, and erase again."
        if self.why == "changed_meanwhile":
            return f"{subject} has grown since the preview. Preview the erasure again."
        if self.why == "child_remains":
            return f"{subject} is a child that has not been erased. Erase its parent again."
        if self.holds:
            names = ", ".join(f"{hold.name!r} ({hold.id})" for hold in self.holds)
            return f"{subject} is under legal hold: {names}."
        return f"{subject} is under minimum retention until {self.until:%Y-%m-%d %H:%M} UTC."

    def refusal(self) -> Conflict:
        if self.why == "changed_meanwhile":
            return preview_changed()
        way_out = "Release each hold first." if self.holds else "Erase it after that."
        return Conflict(f"{self.explained()} Nothing was erased. {way_out}", code=self.why)


def preview_changed() -> Conflict:
    return Conflict(
        "What would be erased has changed since the preview, so nothing was erased. Look at the new"
        " preview, and confirm that.",
        code="preview_changed",
    )


def rules(tenant: Tenant) -> Retention:
    return msgspec.json.decode(tenant.policy, type=Policy).retention


async def for_conversation(database: Database, tenant: Tenant, row: Conversation) -> Kept | None:
    """Why the conversation may not be erased now, if it may not."""
    held = await holds.covering(database, tenant.id, row.user, row.id)
    days = rules(tenant).minimum_days
    end = await _last_recorded(database, row) + days * clock.DAY if days else 0
    return _kept(ids.conversation_id(row.id), held, end if end > clock.now() else None)


async def for_user_data(database: Database, tenant: Tenant, user: str) -> Kept | None:
    return _kept(None, await holds.covering(database, tenant.id, user), None)


async def for_file(database: Database, tenant: Tenant, row: FileRow) -> Kept | None:
    """Why a file may not be erased now: for its own sake, its owner's, or a conversation's."""
    end = row.created_at + (rules(tenant).minimum_days or 0) * clock.DAY
    held = await holds.covering(database, tenant.id, row.user)
    kept = _kept(None, held, end if rules(tenant).minimum_days and end > clock.now() else None)
    for conversation in await files.referring(database, row):
        kept = kept or await for_conversation(database, tenant, conversation)
    return kept and msgspec.structs.replace(kept, conversation_id=None, file_id=row.file_id)


async def expiry_cutoff(database: Database, tenant: int, retention: Retention) -> int | None:
    """The time before which a conversation's last change makes it expired, or None for never."""
    if retention.erases_after_days is None:
        return None
    waiting = await policy_changes.waiting_period(database, tenant, retention)
    days = (waiting.earlier if waiting else retention).erases_after_days
    return None if days is None else clock.now() - days * clock.DAY


async def _last_recorded(database: Database, row: Conversation) -> int:
    """When it last got a record. Failed calls and new settings count, but side calls do not."""
    call = await database.get(Call, conversation=row.id, number=last_turn_call(row))
    settings = await database.get(SettingsVersion, conversation=row.id, version=row.settings)
    called_at = (call.ended_at or call.started_at) if call else 0
    return max(row.updated_at, called_at, settings.created_at if settings else 0)


def _kept(conversation_id: str | None, held: list[Hold], until: int | None) -> Kept | None:
    if not held and until is None:
        return None
    named = [NamedHold(holds.public_id(hold.seq), hold.name) for hold in held]
    why: Literal["legal_hold", "minimum_retention"] = "legal_hold" if held else "minimum_retention"
    return Kept(conversation_id, why, named, clock.shown_if(until))
