"""Turning gateway requests and imported files into conversations.

`lookup` finds the conversation that a request may belong to, `histories` reads what that holds of
it, and `grouping` decides whether that is enough. `placement` puts its messages into the tree, and
`recording` writes the call. `importer` does the same for each of a file's `entries`.
"""
