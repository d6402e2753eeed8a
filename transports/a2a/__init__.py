"""The Agent2Agent protocol, versions 0.2, 0.3 and 1.0. The names here are the client's."""

from .client import (
    A2aError,
    A2aRefused,
    AgentCard,
    AgentSkill,
    BadAnswer,
    Interface,
    NotAllowed,
    RemoteAgent,
    RemoteEvent,
    RemoteEvents,
    TaskPage,
    Unauthorized,
    Unreachable,
    open_client,
)

__all__ = [
    "A2aError",
    "A2aRefused",
    "AgentCard",
    "AgentSkill",
    "BadAnswer",
    "Interface",
    "NotAllowed",
    "RemoteAgent",
    "RemoteEvent",
    "RemoteEvents",
    "TaskPage",
    "Unauthorized",
    "Unreachable",
    "open_client",
]
