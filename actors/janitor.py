"""Picks up tasks that lost their actor, and reclaims what has outlived its time."""

import logging
import math
from collections import defaultdict
from contextlib import suppress

import trio
from msgspec import Struct

from .courier import Nudge
from .errors import StoreError
from .kernel import Actor, ActorError, Refused
from .lifecycle import TaskState
from .services import Services
from .storage.records import SUBAGENTS, SessionKey, Stale
from .storage.writer import Delete
from .tasks.actor import RESTARTED
from .tasks.messages import Cancel, Recover

log = logging.getLogger(__name__)

_BATCH = 500
"""Small enough that a commit does not notice waiting behind one deletion."""


class Sweep(Struct, frozen=True):
    pass


class Janitor(Actor[Sweep]):
    def __init__(self, services: Services) -> None:
        self._services = services

    async def on_start(self) -> None:
        # Before the runtime takes requests, so that new tasks queue behind the old ones.
        await self._recover(RESTARTED)
        self.after(0, Sweep())

    async def receive(self, message: Sweep) -> None:
        self.start_job(self._sweep)

    async def _sweep(self) -> None:
        try:
            await self._recover("The task was lost after repeated failures of the store.")
            for key in await self._services.store.webhooks_owed():
                if key not in self._services.couriers:
                    self._services.couriers[key].tell_nowait(Nudge())
            await self._reclaim()
            await self._services.boards.sweep(_BATCH)
        except (StoreError, ActorError) as error:
            log.error("sweep failed", extra={"reason": str(error)})
        self.after(self._services.linger / 2, Sweep())

    async def _recover(self, reason: str) -> None:
        services = self._services
        records = await services.store.active_tasks()
        queues: defaultdict[SessionKey, list[str]] = defaultdict(list)
        active = {record.id for record in records}
        for record in sorted(records, key=lambda r: r.status.state is not TaskState.WORKING):
            owner = record.session.owner
            if record.parent is None:
                if record.id not in services.tasks and owner.agent in services.agents:
                    queues[record.session].append(record.id)
            elif (
                record.parent.task_id not in active and record.parent.task_id not in services.tasks
            ):
                # A subagent is woken by its parent's turn, and this one's will never come.
                with suppress(Refused, ActorError):
                    await services.tasks[record.id].ask(Cancel(owner))

        async def recover_in_order(task_ids: list[str]) -> None:
            for task_id in task_ids:
                if task_id not in services.tasks:
                    with suppress(StoreError, ActorError):  # The next sweep tries again.
                        await services.tasks[task_id].ask(Recover(reason))

        async with trio.open_nursery() as nursery:
            for task_ids in queues.values():
                nursery.start_soon(recover_in_order, task_ids)

    async def _reclaim(self) -> None:
        services = self._services
        now = services.clock.now()
        kept_before = now - (services.conversation_ttl or math.inf)
        # Other processes on the same store have agents, and times to live, of their own.
        agents = [name + suffix for name in services.agents for suffix in ("", SUBAGENTS)]
        while True:
            found = await services.store.find_stale(
                agents, now - services.task_ttl, kept_before, _BATCH
            )
            # No await from this check to the send: an actor that starts later reads after it.
            stale = Stale(
                {id: at for id, at in found.tasks.items() if id not in services.tasks},
                {
                    key: at
                    for key, at in found.sessions.items()
                    if key not in services.sessions and key not in services.desks
                },
            )
            if not (stale.tasks or stale.sessions):
                return
            await services.writer.ask(Delete(stale))
