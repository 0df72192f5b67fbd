"""A Messages request put in its platform's form, before it is recorded or sent."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from store.context import wire
from store.context.headers import BETA, VERSION
from store.context.platforms.base import Address
from store.context.platforms.endpoint import Endpoint
from store.context.wire import Json
from store.errors import InvalidInput

# An id becomes a segment of a path, where dots alone, or before a `;`, would lead elsewhere.
_MODEL_ID = re.compile(r"[A-Za-z0-9][!-~]{0,199}")


class PlatformForm(NamedTuple):
    fields: Json
    headers: dict[str, str]  # What the request means, even where the body carries one of them.
    adjustments: list[str]


def of(
    endpoint: Endpoint,
    address: Address,
    fields: Json,
    given: Mapping[str, str],
    betas: Sequence[str] = (),
) -> PlatformForm:
    """The form of a request with these fields, each of which may still be in its own bytes."""
    checked_model(address.model)
    headers = endpoint.headers(given, address)
    adjustments = ["first_api_version"] * (headers[VERSION] != given.get(VERSION, headers[VERSION]))
    if wire.plain(fields.get("model")) != address.model:
        fields = fields | {"model": address.model}
        adjustments.append("model_mapped")
    body = endpoint.platform.body(fields, headers | {BETA: ",".join(betas)} if betas else headers)
    return PlatformForm(body, headers, adjustments + ["platform_form"] * (body is not fields))


def split(body: bytes) -> tuple[Json, str]:
    """A Messages request's fields, each in its own bytes, and its model."""
    fields: Json = wire.decode(body, dict[str, msgspec.Raw])
    return fields, checked_model(wire.plain(fields.get("model")))


def checked_model(model: object) -> str:
    if not (isinstance(model, str) and _MODEL_ID.fullmatch(model)):
        raise InvalidInput("model: must be a model's id, of up to 200 characters without spaces.")
    return model
