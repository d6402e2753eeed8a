"""What the task, session and janitor actors of one runtime share."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .approvals import ApprovalMail
from .board.boards import Boards
from .board.rules import BoardLimits
from .clock import Clock
from .content import HIDDEN
from .courier import Deliver, Nudge
from .kernel import Keyed, Ref
from .model import Models
from .sessions.messages import SessionMail
from .sessions.traits import Agent
from .storage.records import SUBAGENTS, Owner, SessionKey, WebhookKey
from .storage.store import Store
from .storage.writer import WriterMail
from .tasks.messages import TaskMail

_LINGER_SECONDS = 60.0

_SHORTEST_SECRET = 7
"""Shorter keys are placeholders, such as `ollama`. Hiding those would garble ordinary text."""


@dataclass(kw_only=True)
class Services:
    store: Store
    board_store: Store | None = None
    """If the blackboard is not to be in `store`."""
    deliver: Deliver
    agents: Mapping[str, Agent]
    models: Models
    clock: Clock = field(default_factory=Clock)
    turn_timeout: float = 600
    task_ttl: float = 7 * 24 * 3600
    conversation_ttl: float | None = None
    board_limits: BoardLimits = field(default_factory=BoardLimits)

    approvals: Ref[ApprovalMail] = field(init=False)
    couriers: Keyed[WebhookKey, Nudge] = field(init=False)
    boards: Boards = field(init=False)
    writer: Ref[WriterMail] = field(init=False)
    tasks: Keyed[str, TaskMail] = field(init=False)
    sessions: Keyed[SessionKey, SessionMail] = field(init=False)
    desks: dict[SessionKey, object] = field(init=False, default_factory=dict)
    """Of the sessions that editors have open."""
    closing: bool = field(init=False, default=False)
    """No new turn starts."""
    halted: bool = field(init=False, default=False)
    """No turn is running, and none will."""

    def __post_init__(self) -> None:
        self._secrets: list[str] = []
        self._feeds = itertools.count(1)
        # Nothing with a live actor is reclaimed, so no actor may idle past its time to live.
        self.linger = min(_LINGER_SECONDS, self.task_ttl, self.conversation_ttl or self.task_ttl)

    def agent_of(self, owner: Owner) -> Agent:
        return self.agents[owner.agent.removesuffix(SUBAGENTS)]

    def name_feed(self) -> str:
        return f"{self.store.epoch}.{next(self._feeds)}"

    def hide(self, secrets: Iterable[str]) -> None:
        real = {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}
        self._secrets = sorted(real.union(self._secrets), key=len, reverse=True)

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text
