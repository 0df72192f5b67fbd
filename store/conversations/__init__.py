"""Conversations: their settings, details and messages, with lists, branches and forks."""
