"""Questions about what the model saw: phrases, blocks, scans, timelines and measurement."""
