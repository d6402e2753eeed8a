"""The class that users subclass. The kernel owns the loop; an actor supplies a few callbacks."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, TypeVar, TypeVarTuple, cast

from . import errands
from .errands import Job
from .policy import DEFAULT_CAPACITY, DEFAULT_RESTART, Restart, Strategy, WhenIdle
from .ref import Ref
from .request import Asks, Reply
from .timers import Timer

if TYPE_CHECKING:
    from .cell import Cell

M = TypeVar("M")
Child = TypeVar("Child")
R = TypeVar("R")
Args = TypeVarTuple("Args")


class _NoCellYet:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Tools that inspect a class probe for such names.
            raise AttributeError(name)
        raise RuntimeError("this actor has not started: use `on_start`, not the constructor")


class Actor(Generic[M]):
    """State that handles one message at a time.

    A crash discards the instance with its jobs, timers, watches and children, and builds a new one
    from the same constructor arguments. The helpers below work from `on_start` onwards.
    """

    strategy: ClassVar[Strategy] = "one_for_one"
    """How this actor's children restart."""

    _kernel_cell = cast("Cell", _NoCellYet())

    async def receive(self, message: M) -> object:
        """Handle one message. The result answers an `ask`.

        Raising `Refused` fails that request alone; any other exception crashes the actor.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define `receive`")

    async def on_start(self) -> None:
        """Runs before the first message, and again in each restarted instance."""

    async def on_stop(self) -> None:
        """Runs last, after jobs and children have ended: on stop, retirement and crash alike."""

    def on_crash(self, error: BaseException) -> None:
        """Runs at the moment of a crash, before anything is cancelled."""

    def when_idle(self) -> WhenIdle:
        """Consulted whenever a keyed actor has no queued, running or deferred work."""
        return "linger"

    @property
    def ref(self) -> Ref[M]:
        return self._kernel_cell.ref

    def defer(self, request: Asks[M, R]) -> Reply[R]:
        """Answer the request being handled later; what `receive` returns is then ignored."""
        return errands.defer(self._kernel_cell, request)

    def start_job(self, function: Callable[[*Args], Awaitable[object]], *args: *Args) -> Job:
        """Run slow work without holding up the mailbox. If it raises, the actor crashes."""
        return errands.start_job(self._kernel_cell, function, args)

    def after(self, seconds: float, message: M) -> Timer:
        """Send this actor a message later, even if its mailbox is full by then."""
        return errands.start_timer(self._kernel_cell, seconds, message, repeat=False)

    def every(self, seconds: float, message: M) -> Timer:
        """Send this actor a message at intervals. A tick is skipped while the last is queued."""
        return errands.start_timer(self._kernel_cell, seconds, message, repeat=True)

    def watch(self, ref: Ref[Any]) -> None:
        """Receive `Terminated` when that actor stops, or at once if it already has."""
        errands.watch(self._kernel_cell, ref)

    def unwatch(self, ref: Ref[Any]) -> None:
        errands.untie(self._kernel_cell, ref)

    async def spawn(
        self,
        factory: Callable[[*Args], "Actor[Child]"],
        *args: *Args,
        name: str | None = None,
        restart: Restart = DEFAULT_RESTART,
        capacity: int = DEFAULT_CAPACITY,
    ) -> Ref[Child]:
        """Start a child, as `System.spawn` does. It stops before this actor does."""
        supervisor = self._kernel_cell.supervise(self.strategy, factory)
        return await supervisor.spawn(factory, args, name, restart, capacity)
