"""Pins: content that a run keeps in the model's view, and that the gateway watches."""
