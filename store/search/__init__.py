"""Full-text search of what users and the assistant said, and the packing that indexes it."""
