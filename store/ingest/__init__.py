"""Turning gateway requests and imported files into conversations.

`lookup` finds the conversation that a request may belong to, `histories` reads what that holds, and
`alignment` compares the two. `grouping` decides whether that is enough to join, and `side_requests`
whether the request belongs in the transcript. `placement` puts what is new into the tree, and
`recording` writes the call. `importer` does the same for each of a file's `entries`, and
`older_logs` fits those among what earlier imports brought.
"""
