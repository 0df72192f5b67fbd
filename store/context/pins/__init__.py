"""Pins: what they hold, the copies that carry them, and whether a request has them in view."""
