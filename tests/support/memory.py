"""How much memory a piece of work takes."""

import tracemalloc
from contextlib import contextmanager


@contextmanager
def tracing_memory():
    """Gives a function that says how many bytes the block has held at once so far."""
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
