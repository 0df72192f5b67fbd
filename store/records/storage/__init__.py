"""Messages at rest: their bodies in packs, and their tree in spans."""
