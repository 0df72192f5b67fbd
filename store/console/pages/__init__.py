"""The pages, a module for each topic. Each parses, calls a use case and renders."""

from importlib import import_module


def load() -> None:
    """Fill the table of pages."""
    for name in (
        "sign_in",
        "find",
        "conversation",
        "family",
        "call",
        "measure",
        "replay",
        "ask",
        "cost",
        "evidence",
        "erasure",
        "retention",
        "settings",
        "keys",
        "policy",
        "webhooks",
    ):
        import_module(f"{__name__}.{name}")
