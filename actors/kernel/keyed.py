"""Actors addressed by key, which start on their first message and retire when idle.

A key never has two live actors, and a message that races a retirement is delivered: the cell
stays under its key, with its mailbox open, until the very instant it is found empty.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Any, Generic, TypeVar, cast

import trio

from .actor import Actor
from .cell import Cell, Recipe
from .ending import wind_down
from .ref import Ref
from .statistics import ActorStatistics
from .supervision import Supervisor

K = TypeVar("K", bound=Hashable)
M = TypeVar("M")


def _ends_in_an_instant(cell: Cell) -> bool:
    return cell.actor is not None and type(cell.actor).on_stop is Actor.on_stop and cell.is_idle()


class Group(Supervisor):
    """The supervisor of one family of keyed actors."""

    def __init__(
        self, parent: Supervisor, name: str, recipe: Recipe, idle_timeout: float, max_idle: int
    ) -> None:
        if not (idle_timeout >= 0 and max_idle >= 0):
            raise ValueError("idle_timeout and max_idle must be 0 or more")
        super().__init__(parent.host, parent.path_of(name), "one_for_one", parent.escalate)
        self.cells = cast("dict[Hashable, Cell]", self.members)
        self._recipe = recipe
        self._idle_timeout = idle_timeout
        self._max_idle = max_idle
        self._idle_until: OrderedDict[Hashable, float] = OrderedDict()
        self._sweep_pending = False

    def path_of(self, name: Hashable) -> str:
        return f"{self.path}[{name}]"

    def ref_to(self, cell: Cell) -> Ref[Any]:
        return KeyedRef(self, cell.name)

    def activate(self, key: Hashable) -> Cell:
        recipe = self._recipe
        cell = Cell(
            self, key, Recipe(recipe.factory, (key, *recipe.args), recipe.restart, recipe.capacity)
        )
        if self.closed:
            cell.phase, cell.closed = "stopped", True
        else:
            self.cells[key] = cell
            cell.schedule()
        return cell

    def remove(self, name: Hashable) -> None:
        del self.members[name]
        self._idle_until.pop(name, None)

    def child_rests(self, cell: Cell) -> None:
        match self._wish_of(cell):
            case "retire":
                self._retire(cell)
            case "linger":
                self._idle_until[cell.name] = trio.current_time() + self._idle_timeout
                self._idle_until.move_to_end(cell.name)
                if len(self._idle_until) > self._max_idle:
                    self._retire_longest_idle()
                if not self._sweep_pending:
                    self._sweep_pending = True
                    self.host.timers.start(self._idle_timeout, self._sweep)

    def _wish_of(self, cell: Cell) -> str:
        try:
            return cell.actor.when_idle() if cell.actor is not None and cell.is_idle() else "stay"
        except Exception as error:
            cell.crash(error)
            return "stay"

    def _sweep(self) -> None:
        now = trio.current_time()
        while self._idle_until and (due := next(iter(self._idle_until.values()))) <= now:
            self._retire_longest_idle()
        if self._idle_until:
            self.host.timers.start(due - now, self._sweep)
        else:
            self._sweep_pending = False

    def _retire_longest_idle(self) -> None:
        cell = self.cells[self._idle_until.popitem(last=False)[0]]
        if self._wish_of(cell) != "stay":  # One that found work joins the list again afterwards.
            self._retire(cell)

    def _retire(self, cell: Cell) -> None:
        if _ends_in_an_instant(cell):
            cell.finish()
        else:
            cell.interrupt("retiring", None)
            self.host.dispatcher.start_soon(self._retire_slowly, cell)

    async def _retire_slowly(self, cell: Cell) -> None:
        await wind_down(cell)
        if cell.phase != "retiring":
            return  # A stop ran out of patience and took over.
        if cell.mailbox:
            cell.revive()
        else:
            cell.finish()

    def stop_nowait(self, *, drain: bool = True) -> None:
        self.closed = True
        for cell in list(self.cells.values()):
            if _ends_in_an_instant(cell):
                cell.finish()
            else:
                cell.stop_nowait(drain=drain)

    async def wait_stopped(self) -> None:
        for cell in list(self.cells.values()):
            await cell.wait_stopped()

    def statistics(self) -> ActorStatistics:
        phase = "stopping" if self.closed else "running"
        return ActorStatistics(path=self.path, phase=phase, children=self.member_statistics())


class KeyedRef(Ref[M]):
    __slots__ = ("_group", "_key")

    def __init__(self, group: Group, key: Hashable) -> None:
        self._group = group
        self._key = key

    def _cell(self) -> Cell:
        return self._group.cells.get(self._key) or self._group.activate(self._key)

    @property
    def path(self) -> str:
        return self._group.path_of(self._key)

    def _identity(self) -> object:
        return self._group, self._key

    def stop_nowait(self) -> None:
        if self._key in self._group.cells:
            super().stop_nowait()

    async def stop(self) -> None:
        if self._key in self._group.cells:
            await super().stop()
        else:
            await trio.lowlevel.checkpoint()


class Keyed(Generic[K, M]):
    """A family of actors. `family[key]` is an address that outlasts retirements and stops."""

    def __init__(self, group: Group) -> None:
        self._group = group

    def __getitem__(self, key: K) -> Ref[M]:
        return KeyedRef(self._group, key)

    def __contains__(self, key: K) -> bool:
        """Whether that actor is live now."""
        return key in self._group.cells

    def __iter__(self) -> Iterator[K]:
        return iter(cast("list[K]", list(self._group.cells)))

    def __len__(self) -> int:
        return len(self._group.cells)
