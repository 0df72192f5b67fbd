"""Building a request, rebuilding it later, and knowing what the API would refuse."""
