"""Sessions of Claude Code and the Agent SDK, whether they are appended to or imported.

`keys` finds a session's conversation, `transcripts` adds entries to it, and `batches` keeps those
as they came. `entries` groups them into replies and prompts, which `placing` turns into messages
and calls.
"""
