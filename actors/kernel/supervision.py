"""Starting, restarting and stopping the children of one parent.

Children start in the order spawned and stop in reverse, so each may rely on its elders.
"""

import itertools
import logging
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import trio

from .actor import Actor, Job
from .cell import Cell, Recipe
from .errors import ActorStopped, Escalation
from .host import Host
from .policy import Restart, Strategy
from .ref import Ref
from .request import Reply
from .statistics import ActorStatistics
from .waiting import check_for_cycle, wait_for

log = logging.getLogger(__name__)

_LAST_WORDS = 1.0
"""Seconds past the shutdown deadline in which `on_stop` hooks may still run."""


class Member(Protocol):
    """An actor, or a group of keyed actors."""

    def stop_nowait(self) -> None: ...
    async def wait_stopped(self) -> None: ...
    def abandon(self) -> None: ...
    def statistics(self) -> ActorStatistics: ...


class Supervisor:
    def __init__(
        self,
        host: Host,
        path: str,
        strategy: Strategy,
        escalate: Callable[[Escalation], None],
        parent: Cell | None = None,
    ) -> None:
        if strategy not in ("one_for_one", "one_for_all", "rest_for_one"):
            raise ValueError(f"{strategy!r} is not one_for_one, one_for_all or rest_for_one")
        self.host = host
        self.path = path
        self.escalate = escalate
        self.members: dict[Hashable, Member] = {}
        self.closed = False
        self._strategy = strategy
        self._parent = parent
        self._serials = itertools.count(2)
        self._one_group_restart_at_a_time = trio.Lock()
        self._winding_down: set[Cell] = set()

    def for_children_of(self, cell: Cell, strategy: Strategy) -> "Supervisor":
        return Supervisor(self.host, cell.path, strategy, cell.crash, cell)

    def path_of(self, name: Hashable) -> str:
        return f"{self.path}/{name}"

    def ref_to(self, cell: Cell) -> Ref[Any]:
        return Ref(cell)

    def free_name(self, name: str | None, factory: object) -> str:
        if self.closed:
            raise ActorStopped(self.path or "/", factory, None, retry_safe=True)
        if name is None:
            name = stem = str(getattr(factory, "__name__", "actor"))
            while name in self.members:
                name = f"{stem}#{next(self._serials)}"
        elif name in self.members:
            raise ValueError(f"there already is an actor {self.path_of(name)}")
        return name

    async def spawn(
        self,
        factory: Callable[..., Actor[Any]],
        args: tuple[Any, ...],
        name: str | None,
        restart: Restart,
        capacity: int,
    ) -> Ref[Any]:
        cell = Cell(self, self.free_name(name, factory), Recipe(factory, args, restart, capacity))
        self.members[cell.name] = cell
        started = cell.spawner = Reply[None](cell, factory, trio.lowlevel.current_task())
        cell.schedule()
        try:
            await wait_for(started, check_for_cycle(started))
        except trio.Cancelled:
            cell.stop_nowait(drain=False)  # Nobody would ever get its address.
            raise
        return cell.ref

    def remove(self, name: Hashable) -> None:
        del self.members[name]
        if self._parent is not None:
            self._parent.note_progress()

    def child_rests(self, cell: Cell) -> None:
        """The child may have become idle. Only keyed actors do anything about it."""

    # Restarting.

    def child_crashed(self, cell: Cell, error: BaseException) -> None:
        policy, now = cell.recipe.restart, trio.current_time()
        recent = tuple(at for at in cell.recent_restarts if now - at < policy.within)
        if len(recent) >= policy.limit:
            log.error("actor spent its restart budget", extra={"actor": cell.path})
            if policy.escalate:
                cell.watchers[self] = lambda _: self.escalate(Escalation(cell.path, error))
            cell.stop_nowait()
        elif not cell.closed:
            cell.recent_restarts = (*recent, now)
            restart = self._restart if self._strategy == "one_for_one" else self._restart_group
            self.host.dispatcher.start_soon(restart, [cell], error, policy.delay(len(recent)))

    async def _restart_group(self, crashed: list[Cell], error: BaseException, delay: float) -> None:
        restarts_before = crashed[0].restarts
        async with self._one_group_restart_at_a_time:
            # A sibling's restart may have taken this one along in the meantime.
            if crashed[0].restarts == restarts_before and not crashed[0].closed:
                group = [member for member in self.members.values() if isinstance(member, Cell)]
                if self._strategy == "rest_for_one":
                    group = group[group.index(crashed[0]) :]
                await self._restart([cell for cell in group if not cell.spawner], error, delay)

    async def _restart(self, group: list[Cell], error: BaseException, delay: float) -> None:
        for cell in reversed(group):
            if not cell.closed:
                if cell.phase != "restarting":
                    cell.interrupt("restarting", error)
                await self.wind_down(cell, error)
        await trio.sleep(delay)
        for cell in group:
            if not cell.closed:
                cell.restarts += 1
                self.host.restarts += 1
                await self.revive(cell)
                if cell.phase == "restarting" and not cell.closed:
                    return  # It crashed again, and that restart covers the rest.

    async def revive(self, cell: Cell) -> None:
        cell.phase = "starting"
        cell.schedule()
        await cell.wait_until(lambda: cell.phase != "starting")

    # Stopping.

    async def wind_down(self, cell: Cell, error: BaseException | None) -> None:
        """See an interrupted instance out. Queued mail stays."""
        await cell.wait_until(lambda: cell not in self._winding_down)
        self._winding_down.add(cell)
        await cell.wait_until(lambda: cell.worker is None)
        if error is not None:
            # Before waiting for children, since they may be the very ones who asked.
            cell.fail_unanswered(error)
        await self._wait_for_jobs(cell)
        if cell.children is not None:
            await cell.children.stop_members()
        if cell.actor is not None:
            try:
                with trio.move_on_at(self.host.stop_deadline(grace=_LAST_WORDS)):
                    await cell.actor.on_stop()
            except Exception:
                log.exception("on_stop failed", extra={"actor": cell.path})
            cell.cancel_work()
            await self._wait_for_jobs(cell)
        cell.fail_unanswered(error)
        cell.actor = cell.children = None
        self._winding_down.discard(cell)
        cell.note_progress()

    async def _wait_for_jobs(self, cell: Cell) -> None:
        await cell.wait_until(lambda: not any(isinstance(item, Job) for item in cell.work))

    async def stop_child(self, cell: Cell) -> None:
        with trio.move_on_at(self.host.stop_deadline()):
            await cell.wait_until(
                lambda: not cell.scheduled or cell.phase not in ("starting", "running")
            )
        if cell.phase in ("starting", "running"):
            cell.interrupt("stopping", None)
        await self.wind_down(cell, cell.last_error if cell.phase == "restarting" else None)
        cell.finish()

    async def stop_members(self) -> None:
        self.closed = True
        for member in reversed(list(self.members.values())):
            member.stop_nowait()
            await member.wait_stopped()

    def abandon(self) -> None:
        self.closed = True
        for member in reversed(list(self.members.values())):
            member.abandon()

    def member_statistics(self) -> tuple[ActorStatistics, ...]:
        return tuple(member.statistics() for member in self.members.values())
