"""A gateway request on its way to a platform other than Anthropic's own API."""

from store.context import wire
from store.context.headers import BETA, read_betas
from store.context.platforms.base import Address
from store.context.platforms.endpoint import Endpoint
from store.context.requests import platform_form, unsupported
from store.errors import InvalidInput, TooLarge
from store.ingest.incoming import Incoming

_BINDING_ADDED = "binding_report_added"


def prepare(
    endpoint: Endpoint,
    address: Address | None,
    body: bytes,
    headers: dict[str, str],
    adjustments: list[str],
) -> tuple[bytes, dict[str, str], Incoming]:
    """The body and headers to send, and their record. Raises for what the platform lacks.

    With an address, the request is in the platform's form already. Without one it is a Messages
    request, whose top level is rewritten while every value keeps its own bytes.
    """
    platform = endpoint.platform
    if address is None:
        fields, model = platform_form.split(body)
        address = endpoint.address(model, wire.plain(fields.get("stream")) is True)
        form = platform_form.of(endpoint, address, fields, headers)
        body = body if form.fields is fields else wire.encode(form.fields)
        headers, adjustments = form.headers, adjustments + form.adjustments
    else:
        if _BINDING_ADDED in adjustments and BETA in platform.headers_in_body:
            body, adjustments = _with_betas(address, body, headers[BETA])
        headers = {name: headers[name] for name in headers if name not in platform.headers_in_body}
    if len(body) > platform.max_body_bytes:
        limit = f"{platform.title} takes {platform.max_body_bytes:,}"
        raise TooLarge(f"The request has {len(body):,} bytes, and {limit}.")
    incoming = Incoming.of(body, headers, adjustments, address)
    model = address.known_as or address.model
    problem = unsupported.in_settings(platform, model, incoming.settings)
    if problem := problem or unsupported.in_messages(platform, incoming.raws):
        raise InvalidInput(str(problem), code=problem.code)
    return body, headers, incoming


def _with_betas(address: Address, body: bytes, header: str) -> tuple[bytes, list[str]]:
    given = read_betas(address.headers(wire.decode_object(body), {}).get(BETA, ""))
    betas = list(dict.fromkeys([*given, *read_betas(header)]))
    if betas == given:
        return body, []
    return wire.encode(wire.fields(body) | {"anthropic_beta": betas}), [_BINDING_ADDED]
