"""The files behind file ids: whose each is, its bytes, and who refers to it."""
