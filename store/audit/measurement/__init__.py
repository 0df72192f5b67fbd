"""Measuring which tool results the API cleared, by counting tokens."""
