"""Finding words in messages, and saying whether a call had them in view."""
