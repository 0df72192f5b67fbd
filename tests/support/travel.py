"""Moving the store's clock, in place of waiting."""

from store.records import clock


def travel(monkeypatch, days=0, seconds=0):
    """Move the clock on. It keeps running from there."""
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: clock.after(seconds, now() + days * clock.DAY))
