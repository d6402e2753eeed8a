"""The root of a supervision tree, and the scope that it lives in."""

import sys
from collections.abc import AsyncIterator, Callable, Hashable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar, TypeVarTuple

import trio

from .actor import Actor
from .cell import Recipe
from .host import Host
from .keyed import Group, Keyed
from .nursery import open_plain_nursery
from .policy import DEFAULT_CAPACITY, DEFAULT_RESTART, Restart, Strategy
from .ref import Ref
from .statistics import ActorStatistics, DeadLetter, SystemStatistics
from .supervision import Supervisor

K = TypeVar("K", bound=Hashable)
M = TypeVar("M")
Args = TypeVarTuple("Args")


class System:
    """Made by `open_system`."""

    def __init__(self, root: Supervisor) -> None:
        self._root = root

    async def spawn(
        self,
        factory: Callable[[*Args], Actor[M]],
        *args: *Args,
        name: str | None = None,
        restart: Restart = DEFAULT_RESTART,
        capacity: int = DEFAULT_CAPACITY,
    ) -> Ref[M]:
        """Start `factory(*args)` and wait for its `on_start`, whose exception is raised here."""
        return await self._root.spawn(factory, args, name, restart, capacity)

    def keyed(
        self,
        factory: Callable[[K, *Args], Actor[M]],
        *args: *Args,
        name: str | None = None,
        idle_timeout: float = 60.0,
        max_idle: int = sys.maxsize,
        restart: Restart = DEFAULT_RESTART,
        capacity: int = DEFAULT_CAPACITY,
    ) -> Keyed[K, M]:
        """A family in which `factory(key, *args)` starts on the first message to its key.

        A member retires after `idle_timeout` seconds without work, or sooner if more than
        `max_idle` are idle. Members restart one for one, whatever the system's strategy.
        """
        name = self._root.free_name(name, factory)
        recipe = Recipe(factory, args, restart, capacity)
        group = self._root.members[name] = Group(self._root, name, recipe, idle_timeout, max_idle)
        return Keyed(group)

    @property
    def dead_letters(self) -> tuple[DeadLetter, ...]:
        """The latest hundred."""
        return tuple(self._root.host.dead_letters)

    def statistics(self) -> SystemStatistics:
        children, host = self._root.member_statistics(), self._root.host
        families = sum(isinstance(member, Group) for member in self._root.members.values())
        return SystemStatistics(
            actors=_count(children) - families,
            restarts=host.restarts,
            dead_letters=host.dead_letter_count,
            children=children,
        )


def _count(nodes: Iterable[ActorStatistics]) -> int:
    return sum(1 + _count(node.children) for node in nodes)


@asynccontextmanager
async def open_system(
    *,
    strategy: Strategy = "one_for_one",
    stop_timeout: float = 5.0,
    on_dead_letter: Callable[[DeadLetter], object] | None = None,
) -> AsyncIterator[System]:
    """Run actors for the length of the block.

    On the way out they stop youngest first, each handling its queued mail. After `stop_timeout`
    seconds in all, or at once on an exception or a cancellation, handlers are cancelled and
    the rest of the mail is refused; `on_stop` hooks get one more second.
    """
    if not stop_timeout >= 0:
        raise ValueError(f"stop_timeout must be 0 or more, not {stop_timeout}")
    fatal: list[BaseException] = []
    block = trio.CancelScope()

    def give_up(error: BaseException) -> None:
        fatal.append(error)
        block.cancel()

    async def host_actors(task_status: trio.TaskStatus[tuple[Supervisor, trio.Nursery]]) -> None:
        # Shielded, so that a cancellation from outside stops actors in order and not all at once.
        # The `finally` below always ends this, within the deadline.
        with trio.CancelScope(shield=True):
            async with open_plain_nursery() as nursery:
                host = Host(nursery, stop_timeout, on_dead_letter, give_up)
                root = Supervisor(host, "", strategy, give_up)
                task_status.started((root, nursery))
                try:
                    await trio.sleep_forever()
                finally:
                    root.abandon()

    async with open_plain_nursery() as outer:
        root, actors = await outer.start(host_actors)
        try:
            with block:
                yield System(root)
                root.host.shut_down_within(stop_timeout)
                await root.stop_members()
        finally:
            root.host.shut_down_within(0)
            try:
                with trio.CancelScope(shield=True):
                    await root.stop_members()
            finally:
                actors.cancel_scope.cancel()
    if fatal:
        raise fatal[0]
