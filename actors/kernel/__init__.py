"""Supervised actors for trio. The kernel knows nothing of agents."""

from .actor import Actor
from .errands import Job, Terminated
from .errors import (
    ActorCrashed,
    ActorError,
    ActorStopped,
    AskCycle,
    Escalation,
    MailboxFull,
    Refused,
)
from .keyed import Keyed
from .nursery import open_plain_nursery
from .policy import Restart, Strategy, WhenIdle
from .ref import Ref
from .request import Reply, Request
from .statistics import ActorStatistics, DeadLetter, SystemStatistics
from .system import System, open_system
from .timers import Timer

__all__ = [
    "Actor",
    "ActorCrashed",
    "ActorError",
    "ActorStatistics",
    "ActorStopped",
    "AskCycle",
    "DeadLetter",
    "Escalation",
    "Job",
    "Keyed",
    "MailboxFull",
    "Ref",
    "Refused",
    "Reply",
    "Request",
    "Restart",
    "Strategy",
    "System",
    "SystemStatistics",
    "Terminated",
    "Timer",
    "WhenIdle",
    "open_plain_nursery",
    "open_system",
]
