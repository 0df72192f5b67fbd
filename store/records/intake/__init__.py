"""Conversations out of stateless requests, for the gateway and for imports.

`finding` says which conversation a request may belong to, `histories` what that holds of it,
and `belonging` whether that is enough. `placing` puts its messages into the tree, and `recording`
writes the call. `entries` reads the requests out of a file.
"""
