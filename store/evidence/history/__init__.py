"""A chain's events together with the records that they commit to.

The database and a bundle both give a history in the same structs, and `HistoryCheck` checks either.
"""
