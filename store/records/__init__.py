"""The kernel: the store, its two ways into a conversation, the journal, and stored content.

It knows no feature. A feature adds its writes through `Change.part`, and keeps what it remembers
within a process in `Resources.shared`.
"""
