"""Runs, from their submission to their end."""
