"""A conversation's message bodies, read past every cache and checked as they are unpacked."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Sequence

import sqlalchemy as sa

from store.context.blocks import read_facts
from store.context.message import Body
from store.db import Database
from store.db.statements import Query, columns, param, table
from store.db.tables.conversations import Pack
from store.evidence.findings import Verification
from store.records import ids, offload, packs
from store.records.shared import SharedReader

_KEPT_BYTES = 8 << 20
_BYTES_PER_BODY = 200
_EXPANSION = 32  # Many small blocks compress well, and are slow to decode.
_pack = columns(Pack)
_FROM = Query(
    sa.select(table(Pack))
    .where(_pack.conversation == param("conversation"), _pack.last >= param("number"))
    .order_by(_pack.last)
    .limit(24)
)


class StoredBodies:
    def __init__(
        self,
        database: Database,
        conversation: int,
        result: Verification,
        ahead: Sequence[Pack] = (),
    ) -> None:
        self._database = database
        self._conversation = conversation
        self._name = ids.conversation_id(conversation)
        self._result = result
        self._ahead = ahead
        self._kept: OrderedDict[int, bytes] = OrderedDict()
        self._kept_bytes = 0
        self._checked: set[int] = set()  # Their facts have been compared with their bytes.
        self.hashed: dict[int, str] = {}  # The SHA-256 of each body that is kept.
        self._damaged: set[int] = set()
        self.highest = 0  # The highest body number that was asked for.

    async def get(self, number: int) -> bytes | None:
        if number > self.highest:
            self.highest = number
        if number not in self._kept:
            if not any(pack.first <= number <= pack.last for pack in self._ahead):
                params = {"conversation": self._conversation, "number": number}
                self._ahead = await self._database.rows(Pack, _FROM, **params)
            pack = next((pack for pack in self._ahead if pack.first <= number <= pack.last), None)
            if pack and pack.last not in self._damaged:
                await asyncio.sleep(0)  # Other requests get a turn between packs.
                self._damaged.add(pack.last)
                with self._result.guard(self._name, f"The pack that holds body {number}"):
                    await self._unpack(pack)
                    self._damaged.remove(pack.last)
        return self._kept.get(number)

    async def _unpack(self, pack: Pack) -> None:
        while self._kept_bytes > _KEPT_BYTES:
            number, raw = self._kept.popitem(last=False)
            self._kept_bytes -= len(raw) + _BYTES_PER_BODY
            del self.hashed[number]
        reader = SharedReader(self._database, self._conversation)
        stored = await offload.for_size(
            len(pack.data) * _EXPANSION, lambda: packs.decode_bodies(pack.data)
        )
        bodies = await packs.expand(reader, stored)
        if pack.shared_bytes != packs.shared_bytes(bodies, stored):
            message = f"The pack of bodies {pack.first} to {pack.last} misstates its size."
            self._result.fail("altered", self._name, message)
        if len(bodies) != pack.last - pack.first + 1:
            message = f"The pack of bodies {pack.first} to {pack.last} holds {len(bodies)}."
            self._result.fail("altered", self._name, message)
            return
        await offload.for_bodies(bodies, lambda: self._keep(pack.first, bodies))

    def _keep(self, first: int, bodies: list[Body]) -> None:
        for number, body in enumerate(bodies, first):
            if number not in self._kept:
                self._kept[number] = body.raw
                self._kept_bytes += len(body.raw) + _BYTES_PER_BODY
                self.hashed[number] = hashlib.sha256(body.raw).hexdigest()
            if number not in self._checked:
                self._checked.add(number)
                if read_facts(body.raw) != body.facts:
                    message = f"The facts stored with body {number} are not those of its bytes."
                    self._result.fail("facts", self._name, message)
