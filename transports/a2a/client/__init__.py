"""Calls any A2A agent: versions 0.2, 0.3 and 1.0, over JSON-RPC or HTTP+JSON."""

from .agent import RemoteAgent, open_client
from .card import AgentCard, AgentSkill, Interface
from .errors import A2aError, A2aRefused, BadAnswer, NotAllowed, Unauthorized, Unreachable
from .following import RemoteEvents
from .reading import RemoteEvent, TaskPage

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
