"""Requests and logs that somebody else wrote."""
