"""The memory tool's files."""
