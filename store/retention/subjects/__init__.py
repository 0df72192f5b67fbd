"""The export that answers a person's request for their own data."""

from store.retention.subjects.exporter import export

__all__ = ["export"]
