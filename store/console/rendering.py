"""Templates and links. Everything that a template prints is escaped, and none can opt out."""

import hashlib
import secrets
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from store.console import content, formats, forms, wording

# The holds on the page's conversation, for its heading. Imported macros cannot see page values.
_HELD_BY: ContextVar[list[str]] = ContextVar("held_by")
# The path under which the browser that is being answered sees the service.
PREFIX: ContextVar[str] = ContextVar("prefix", default="")


def link(*path: object, **query: object) -> str:
    """A console address. Parameters that are None, False or empty are left out."""
    parts = (quote(str(part), safe="") for part in path)
    return "/".join([PREFIX.get(), "console", *parts]) + _query(query)


def block_link(call_id: str, message: int, index: int, **query: object) -> str:
    """The address of one block in one call."""
    return f"{link('calls', call_id, at=message, **query)}#m{message}-{index}"


class PageAddress:
    """The address of the page being drawn. It holds all the page's state, so it can be shared."""

    def __init__(self, request: Request) -> None:
        self.path = PREFIX.get() + quote(request.scope["path"])
        self.query = dict(request.query_params)

    def __str__(self) -> str:
        return self.with_query()

    def with_query(self, **changes: object) -> str:
        return self.path + _query(self.query | changes)


def render(template: str, values: dict[str, Any], status: int = 200) -> Response:
    token = forms.REFUSED.set(values.get("refused") or forms.RefusedForm())
    _HELD_BY.set(values.get("held_by", []))
    try:
        return HTMLResponse(_environment().get_template(template).render(values), status)
    finally:
        forms.REFUSED.reset(token)


@cache
def asset(name: str) -> bytes:
    return files(__package__).joinpath("static", name).read_bytes()


def _asset_link(name: str) -> str:
    """A static file's address, with a digest so that a browser can keep the file for good."""
    return link("static", name, v=_asset_digest(name))


@cache
def _asset_digest(name: str) -> str:
    return hashlib.sha256(asset(name)).hexdigest()[:10]


def _query(query: dict[str, object]) -> str:
    given = {
        name: 1 if value is True else value
        for name, value in query.items()
        if value is not None and value is not False and value != ""
    }
    return f"?{urlencode(given)}" if given else ""


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
        auto_reload=False,
    )
    del environment.filters["safe"]
    environment.filters |= formats.FILTERS | {"visible": content.visible}
    environment.globals |= {"link": link, "asset": _asset_link, "block_link": block_link}
    environment.globals |= {"wording": wording, "split": content.marked}
    environment.globals |= {"split_words": content.marked_words}
    environment.globals |= {"refused_form": forms.REFUSED.get, "held_by": _HELD_BY.get}
    environment.globals |= {"new_form_id": lambda: secrets.token_hex(16)}
    return environment
