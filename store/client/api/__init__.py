"""A method for each route, and the types of its JSON.

Written by `python -m tests.client.generate`. Do not edit.
"""

# ruff: noqa: F403, F405
from .access import *
from .calls import *
from .chat import *
from .conversations import *
from .evidence import *
from .health import *
from .imports import *
from .lifecycle import *
from .measuring import *
from .memory import *
from .questions import *
from .runs import *
from .upkeep import *


class Api(
    RunsApi,
    ConversationsApi,
    CallsApi,
    AccessApi,
    ChatApi,
    EvidenceApi,
    HealthApi,
    ImportsApi,
    LifecycleApi,
    MeasuringApi,
    MemoryApi,
    QuestionsApi,
    UpkeepApi,
):
    pass
