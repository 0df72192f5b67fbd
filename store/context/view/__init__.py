"""What the model saw, block by block, worked out from a request and its response.

The API never returns the prompt that it built. A view is a reconstruction, and each mark in it says
how well it is founded. A view never claims more than is known.
"""

from store.context.view.display import render
from store.context.view.marks import MARKS, Mark
from store.context.view.outline import Outline
from store.context.view.reading import BlockRow, Sent, marked_blocks, removed
from store.context.view.record import Caveat, View
from store.context.view.rules import Outcome, derive, unrecorded

__all__ = [
    "MARKS",
    "BlockRow",
    "Caveat",
    "Mark",
    "Outcome",
    "Outline",
    "Sent",
    "View",
    "derive",
    "marked_blocks",
    "removed",
    "render",
    "unrecorded",
]
