"""Delivers a task's changes of state to one of its webhooks: in order, and at least once.

A notification is stored in the commit of the change that it tells of, and deleted only after it has
been delivered. The task hands it no more than a nudge, so a dead webhook slows nobody.
"""

import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio
from msgspec import Struct
from msgspec.structs import replace

from .errors import StoreError
from .events import Task
from .kernel import Actor, ActorError, Restart, WhenIdle
from .storage.records import Delivered, Webhook, WebhookKey
from .storage.writer import Commit
from .tasks.contents import snapshot_of

if TYPE_CHECKING:
    from .services import Services

log = logging.getLogger(__name__)

Deliver = Callable[[Webhook, Task], Awaitable[None]]
"""Is given the task with the status to tell of. Raises `NotDelivered`."""

GIVE_UP_SECONDS = 24 * 3600

_BACKOFF = Restart(min_delay=0.5, max_delay=300)
_BATCH = 100
_FRESH_SECONDS = 1.0
"""How long a webhook is used before it is read again: it may have been changed or deleted."""


class NotDelivered(Exception):
    """The message says why, and holds no credential."""


class Nudge(Struct, frozen=True):
    pass


class Courier(Actor[Nudge]):
    def __init__(self, key: WebhookKey, services: "Services") -> None:
        self._key = key
        self._services = services
        self._running = False
        self._nudged = False
        self._failures = 0

    async def receive(self, message: Nudge) -> None:
        self._nudged = True
        if not self._running:
            self._running = True
            self.start_job(self._run)

    def when_idle(self) -> WhenIdle:
        return "retire"

    async def _run(self) -> None:
        while self._nudged:
            self._nudged = False
            try:
                self._nudged = await self._deliver_some() or self._nudged
            except (NotDelivered, StoreError, ActorError) as error:
                if not self._failures:
                    log.warning(
                        "webhook failed", extra={"task": self._key.task_id, "reason": str(error)}
                    )
                await trio.sleep(_BACKOFF.delay(self._failures))
                self._nudged, self._failures = True, self._failures + 1
        self._running = False

    async def _deliver_some(self) -> bool:
        services, key = self._services, self._key
        pending = await services.store.load_notifications(key, _BATCH)
        if not pending or (stored := await services.store.load_task(key.task_id)) is None:
            return False
        webhook = next((each for each in stored.record.webhooks if each.id == key.webhook_id), None)
        if webhook is None:
            await services.writer.ask(Commit(Delivered(key, pending[-1].position)))
            return True
        task, stale_at = snapshot_of(stored), trio.current_time() + _FRESH_SECONDS
        for notification in pending:
            await self._deliver(webhook, replace(task, status=notification.status))
            # One by one, so that a crash repeats only the last, and no state is seen to go back.
            await services.writer.ask(Commit(Delivered(key, notification.position)))
            self._failures = 0
            if trio.current_time() > stale_at:
                break
        return True

    async def _deliver(self, webhook: Webhook, task: Task) -> None:
        try:
            await self._services.deliver(webhook, task)
        except NotDelivered as error:
            if self._services.clock.read() - task.status.at < GIVE_UP_SECONDS:
                raise
            log.error("notification given up", extra={"task": task.id, "reason": str(error)})
