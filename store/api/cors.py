"""Letting pages of the allowed origins call the API. No cookie is ever part of such a call."""

from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware

from store.config import Config

_SENT = ("authorization", "content-type", "idempotency-key", "last-event-id", "x-api-key")
_READ = (
    "onrecord-call-id",
    "onrecord-conversation-id",
    "onrecord-run-id",
    "retry-after",
    "x-should-retry",
)
_PREFLIGHT_SECONDS = 7200


def install(app: Starlette, config: Config) -> None:
    if config.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            # An origin copied from an address bar has a slash that the browser will not send.
            allow_origins=[origin.lower().rstrip("/") for origin in config.cors_origins],
            allow_methods=("GET", "POST", "PATCH", "DELETE"),
            allow_headers=_SENT,
            expose_headers=_READ,
            max_age=_PREFLIGHT_SECONDS,
        )
