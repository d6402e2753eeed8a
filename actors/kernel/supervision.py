"""Starting, restarting and stopping the children of one parent.

Children start in the order spawned and stop in reverse, so each may rely on its elders.
"""

import itertools
import logging
import math
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import trio

from .actor import Actor
from .cell import Cell, Recipe
from .ending import wind_down
from .errors import ActorStopped, Escalation
from .host import Host
from .policy import Restart, Strategy
from .ref import Ref
from .request import Reply
from .statistics import ActorStatistics
from .waiting import check_for_cycle, wait_for

log = logging.getLogger(__name__)


class Member(Protocol):
    """An actor, or a group of keyed actors."""

    def stop_nowait(self, *, drain: bool = True) -> None: ...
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
        self._joint_restart: list[Cell] = []
        """Those whom the joint restart under way has yet to bring back, eldest first."""
        self._joint_restart_at = -math.inf

    def for_children_of(self, cell: Cell, strategy: Strategy) -> "Supervisor":
        return Supervisor(self.host, cell.path, strategy, cell.crash, cell)

    def path_of(self, name: Hashable) -> str:
        return f"{self.path}/{name}"

    def ref_to(self, cell: Cell) -> Ref[Any]:
        return Ref(cell)

    def actors(self) -> list[Cell]:
        return [member for member in self.members.values() if isinstance(member, Cell)]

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

    @trio.lowlevel.enable_ki_protection
    async def spawn(
        self,
        factory: Callable[..., Actor[Any]],
        args: tuple[Any, ...],
        name: str | None,
        restart: Restart,
        capacity: int,
    ) -> Ref[Any]:
        await trio.lowlevel.checkpoint_if_cancelled()
        cell = Cell(self, self.free_name(name, factory), Recipe(factory, args, restart, capacity))
        self.members[cell.name] = cell
        started = cell.spawner = Reply[None](cell, factory, trio.lowlevel.current_task())
        cell.schedule()
        try:
            await wait_for(started, check_for_cycle(started))
        except BaseException:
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
            group, at = [cell], now + policy.delay(len(recent))
            if self._strategy != "one_for_one":
                group = self._take_over_joint_restart(cell)
                at = self._joint_restart_at = max(at, self._joint_restart_at)
            self.host.dispatcher.start_soon(self._restart, group, error, at)

    def _take_over_joint_restart(self, crashed: Cell) -> list[Cell]:
        """Merge this crash with the restart under way, which ends on finding its list empty.

        Waiting for that one instead would deadlock if an `on_start` in it asked `crashed`.
        """
        group = [cell for cell in self.actors() if cell.spawner is None]
        if self._strategy == "rest_for_one":
            down = {crashed, *self._joint_restart}
            group = list(itertools.dropwhile(lambda cell: cell not in down, group))
        self._joint_restart.clear()
        self._joint_restart = group
        return group

    async def _restart(self, group: list[Cell], error: BaseException, at: float) -> None:
        for cell in reversed(group):
            if not cell.closed:
                if cell.is_live():
                    cell.interrupt("restarting", error)
                await wind_down(cell)
        await trio.sleep_until(at)
        for elder, younger in itertools.pairwise(group):
            younger.starts_after = elder
        while group:
            await self._bring_back(group[0])
            del group[:1]

    async def _bring_back(self, cell: Cell) -> None:
        cell.starts_after = None
        if not cell.closed:
            cell.restarts += 1
            self.host.restarts += 1
            cell.revive()
            await cell.wait_until(lambda: cell.phase != "starting")

    # Stopping.

    async def stop_members(self, *, drain: bool = True) -> None:
        self.closed = True
        for member in reversed(list(self.members.values())):
            member.stop_nowait(drain=drain)
            await member.wait_stopped()

    def abandon(self) -> None:
        self.closed = True
        for member in reversed(list(self.members.values())):
            member.abandon()

    def member_statistics(self) -> tuple[ActorStatistics, ...]:
        return tuple(member.statistics() for member in self.members.values())
