"""Replay: asking the model a past call again, as it was and with lost content restored."""
