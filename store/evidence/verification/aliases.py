"""A tenant's aliases against the users of its conversations, which the ledger commits to.

A missing alias would let a conversation escape a hold. A wrong one would give it to a stranger.
"""

from store.context import claude_code
from store.db import Database
from store.db.encryption import is_damaged
from store.db.tables.access import UserAlias
from store.db.tables.conversations import Conversation
from store.evidence.findings import Verification
from store.records import ids


class AliasCheck:
    def __init__(self, database: Database, tenant: int, result: Verification) -> None:
        self._database = database
        self._tenant = tenant
        self._result = result
        self._users: dict[str, str] = {}  # By alias. Both are hashes.

    async def start(self) -> None:
        rows = await self._database.find(UserAlias, tenant=self._tenant)
        self._users = {row.alias: row.user for row in rows}

    def check(self, row: Conversation) -> None:
        if row.erased_at is not None or is_damaged(row.user):  # Damage has its own finding.
            return
        account, stored = claude_code.account(row.user) or "", self._users.get(row.user_hash)
        subject = ids.conversation_id(row.id)
        if stored and stored != self._database.encryption.digest(account):
            self._result.fail("altered", subject, "Its user is filed as an alias of another.")
        elif account and not stored and row.source == "gateway":
            self._result.fail("missing", subject, "Its user is not filed under their account.")
