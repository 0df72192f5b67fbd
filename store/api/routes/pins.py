"""Pins: content that must stay in the model's view."""

from store.api.routing import READERS, WRITERS, RequestContext, route
from store.api.schemas import Input
from store.context.pins.pin import Pin
from store.errors import InvalidInput
from store.pins import pins
from store.pins.pins import PinReport
from store.records import ids, paging
from store.records.change import Change
from store.records.paging import Page, Paging


class NewPin(Input):
    """Either `text`, or `message_id` with `index`. A message of one block needs no `index`."""

    text: str | None = None
    message_id: str | None = None
    index: paging.Number | None = None


@route("POST", "/v1/conversations/{conversation_id}/pins", WRITERS)
async def create_pin(ctx: RequestContext, conversation_id: str, body: NewPin) -> PinReport:
    """Pin a text, or a block of the transcript. What is pinned already keeps its pin."""

    async def add(change: Change) -> Pin:
        if body.text is not None and body.message_id is None and body.index is None:
            return await pins.add_text(change, body.text)
        if body.text is None and body.message_id is not None:
            number = ids.parse_message(change.id, body.message_id)
            return await pins.add_block(change, number, body.index)
        raise InvalidInput("Give either `text`, or `message_id` and `index`.")

    async def create(change: Change) -> PinReport:
        return pins.report(change.id, await add(change))

    return await ctx.change(conversation_id, create)


@route("GET", "/v1/conversations/{conversation_id}/pins", READERS)
async def list_pins(ctx: RequestContext, conversation_id: str, query: Paging) -> Page[PinReport]:
    """List a conversation's pins, oldest first, with those that have ended or were lost."""
    return await pins.page(await ctx.conversation(conversation_id), query)


@route("DELETE", "/v1/pins/{pin_id}", WRITERS)
async def remove_pin(ctx: RequestContext, pin_id: str) -> PinReport:
    """Stop keeping a pin in view. It stays on the record."""
    conversation, number = ids.parse("pin", pin_id)

    async def remove(change: Change) -> PinReport:
        return pins.report(change.id, await pins.remove(change, number))

    return await ctx.change(ids.conversation_id(conversation), remove)
