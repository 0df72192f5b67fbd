"""A method for each route, and the types of its JSON.

Written by `python -m scripts.generate_client`. Do not edit.
"""

# ruff: noqa: F403, F405
from .access import *
from .audit import *
from .calls import *
from .chat import *
from .conversations import *
from .events import *
from .evidence import *
from .feedback import *
from .files import *
from .health import *
from .imports import *
from .memory import *
from .owners import *
from .pins import *
from .repair import *
from .replay import *
from .retention import *
from .runs import *
from .sessions import *
from .tools import *


class Api(
    RunsApi,
    ConversationsApi,
    CallsApi,
    AccessApi,
    AuditApi,
    ChatApi,
    EventsApi,
    EvidenceApi,
    FeedbackApi,
    FilesApi,
    HealthApi,
    ImportsApi,
    MemoryApi,
    OwnersApi,
    PinsApi,
    RepairApi,
    ReplayApi,
    RetentionApi,
    SessionsApi,
    ToolsApi,
):
    pass
