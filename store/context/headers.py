"""The headers that change what a request means. A call records them, and settings carry them."""

from collections.abc import Mapping

from store.context.wire import Json

API_VERSION = "2026-10-21"
FIRST_VERSION = "2023-06-01"
VERSION = "anthropic-version"
BETA = "anthropic-beta"
WORKSPACE = "anthropic-workspace-id"
USER_PROFILE = "anthropic-user-profile-id"
# Response headers. Each platform names a request in one of these, or in two.
REQUEST_IDS = ("request-id", "x-amzn-requestid", "apim-request-id")

# By the field of the settings that stands for each.
FIELDS = {"anthropic_version": VERSION, "workspace_id": WORKSPACE, "user_profile_id": USER_PROFILE}


def request_id(headers: Mapping[str, str]) -> str | None:
    return next((headers[name] for name in REQUEST_IDS if name in headers), None)


def read_betas(header: str) -> list[str]:
    return [name for part in header.split(",") if (name := part.strip())]


def recorded(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in FIELDS.values() if name in headers}


def from_settings(settings: Json) -> dict[str, str]:
    given = {name: settings[field] for field, name in FIELDS.items() if settings.get(field)}
    return {VERSION: API_VERSION} | given


def to_settings(headers: Mapping[str, str]) -> Json:
    """The fields that make a native run send these headers."""
    usual = from_settings({})
    return {
        field: headers[name]
        for field, name in FIELDS.items()
        if headers.get(name) and headers[name] != usual.get(name)
    }
