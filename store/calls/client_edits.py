"""What a client removed, changed or put in, laid over the view of what it sent.

A stored view has a mark for each block that was sent. The call's recipe says which blocks of the
transcript those stand for, and which it lacks. Both are on record, so all of this is certain.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

import msgspec
from msgspec.structs import replace

from store.calls.call_reports import StoredCall
from store.context import ranges, wire
from store.context.blocks import content_blocks
from store.context.message import Message
from store.context.requests.recipe import CLIENT, Source
from store.context.view import BlockRow, Sent
from store.context.wire import Json


class ClientEdits:
    """Renames the rows of a view that was rendered from `sent`, and adds those of lost blocks."""

    def __init__(self, call: StoredCall, sent: list[Sent], said: list[Message]) -> None:
        self._call, self._said = call, said
        self.sent = list(sent)
        # A message can be sent in parts, so each rewritten one goes by its position meanwhile.
        self._aliases: dict[str, tuple[str, tuple[Source, ...]]] = {}
        sources, outside = call.recipe.sources, call.public_id
        for position, body in enumerate(ranges.expand(call.recipe.bodies)):
            message = sent[position]
            if body in sources or (message.id == outside and body):
                own = (Source(),) * len(message.facts.blocks)
                self._aliases[str(position)] = message.id, sources.get(body, own)
                self.sent[position] = replace(message, id=str(position))

    @classmethod
    async def of(cls, call: StoredCall, sent: list[Sent]) -> Self:
        numbers = sorted(number for number, lost in call.recipe.rewritten.items() if lost)
        said = await call.snapshot.messages(await call.snapshot.nodes(numbers), keep=False)
        return cls(call, sent, said)

    def message_ids(self, names: list[str]) -> list[str]:
        aliases = self._aliases
        return [aliases[name][0] if name in aliases else name for name in names]

    def blocks(self, rows: list[BlockRow]) -> list[BlockRow]:
        """The rows under the transcript's numbering, with each lost block where it was said."""
        if not self._aliases:
            return rows
        lost: defaultdict[str, list[BlockRow]] = defaultdict(list)
        for message in self._said:
            for row in self._lost(message):
                lost[row.message_id].append(row)
        found: list[BlockRow] = []
        previous = ""
        for row, is_kept in self._renamed(rows):
            if row.message_id != previous:
                found += lost.pop(previous, ())
            waiting, previous = lost[row.message_id], row.message_id
            while waiting and waiting[0].index <= row.index:
                found.append(waiting.pop(0))
            found += [row] * is_kept
        return found + [row for rest in lost.values() for row in rest]

    def removed(self, removed: list[Json]) -> list[Json]:
        """What the API removed, and what the client did, each as it was first said."""
        found = []
        for item in removed:
            renamed = self._renamed([msgspec.convert(item, BlockRow)])
            found += [item | msgspec.to_builtins(row) for row, is_kept in renamed if is_kept][:1]
        for message in self._said:
            contents = content_blocks(wire.decode(message.raw, dict))
            found += [
                msgspec.to_builtins(row) | {"edit": row.cause, "content": contents[row.index]}
                for row in self._lost(message)
            ]
        return sorted(found, key=_order) if self._said else found

    def _renamed(self, rows: Iterable[BlockRow]) -> Iterator[tuple[BlockRow, bool]]:
        """Each row, and whether its block is what was said and not a stand-in for that."""
        for row in rows:
            if row.message_id not in self._aliases:
                yield row, True
                continue
            source = self._aliases[row.message_id][1][row.index]
            if not source.message:
                yield replace(row, message_id=self._call.public_id, cause=row.cause or CLIENT), True
            for index in source.blocks:
                name = self._call.snapshot.message_id(source.message)
                yield replace(row, message_id=name, index=index), not source.changed

    def _lost(self, message: Message) -> Iterator[BlockRow]:
        name = self._call.snapshot.message_id(message.number)
        for index in self._call.recipe.rewritten[message.number]:
            block = message.facts.blocks[index]
            cause = self._call.recipe.remover(message.number, index)
            yield BlockRow(name, index, block.type, "cleared", "derived", cause, block.tool_use_id)


async def own_blocks(call: StoredCall) -> list[Json]:
    """The blocks that the client put into a request, other than stand-ins for what was said."""
    found = []
    for message in await call.messages():
        sources = call.recipe.sources.get(message.body, ())
        own = {index for index, source in enumerate(sources) if not source.message}
        if own or (message.body and not message.number):
            contents = content_blocks(wire.decode(message.raw, dict))
            blocks = zip(message.facts.blocks, contents, strict=True)
            found += [each for block, each in blocks if block.index in own or not sources]
    return found


def _order(item: Json) -> tuple[int, int]:
    name: str = item["message_id"]
    return int(name.rpartition("_")[2]) if name.startswith("msg_") else 0, item["index"]
