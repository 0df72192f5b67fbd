"""The part of a transcript that a request carries, and whose turn it is."""
