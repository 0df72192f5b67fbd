"""Refusing a logged history or reply that the API never takes or sends."""

from store.context.lenient import as_object, objects
from store.context.responses.exchange import Exchange
from store.context.view.passes import count_breaks
from store.errors import InvalidInput
from store.ingest.incoming import Incoming, UnreadableMessages

_MAX_PASSES = 1000  # A view holds every block for each. The API pauses its own loop after ten.


def check_history(incoming: Incoming) -> None:
    if not incoming.raws:
        raise InvalidInput("messages: must be a list with at least one message.")
    for position in range(len(incoming.raws)):
        try:
            incoming.facts(position)
        except UnreadableMessages as error:  # Only the gateway must record such a request.
            raise InvalidInput(str(error)) from None


def check_reply(exchange: Exchange) -> None:
    """Refuse a reply that the API never sends, since the log must have been altered."""
    if any(each.get("type") == "malformed_response" for each in exchange.fragments):
        raise InvalidInput(exchange.problem()[1])
    if exchange.reply and count_breaks(exchange.reply.body.facts.blocks) > _MAX_PASSES:
        raise InvalidInput(
            f"response.content: holds more than {_MAX_PASSES:,} server tool results."
        )
    usage = as_object(exchange.reply.values.get("usage") if exchange.reply else None)
    for part in (usage, *objects(usage.get("iterations"))):
        for name, count in part.items():
            is_sound = count is None or (type(count) is int and count >= 0)
            if name.endswith("_tokens") and not is_sound:
                raise InvalidInput(f"response.usage: {name} is {count!r:.40}, not a whole number.")
