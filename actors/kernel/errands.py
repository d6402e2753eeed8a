"""What an actor can start: deferred replies, jobs, timers and watches.

Each is entered in its cell's `work` or `ties`, and so ends with the instance that started it.
One that is started by an instance on its way out is cancelled from the start.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from trio.lowlevel import enable_ki_protection

from .dispatcher import Worker
from .ref import Ref
from .request import Reply
from .timers import Timer

if TYPE_CHECKING:
    from .cell import Cell

Function = Callable[..., Awaitable[object]]


class Terminated(Struct, frozen=True):
    """A watched actor has stopped for good. `error` is the crash that ended it, if one did."""

    ref: Ref[Any]
    error: BaseException | None


class Job:
    """Work that runs beside an actor's handlers."""

    __slots__ = ("_args", "_cancelled", "_cell", "_function", "_worker")

    def __init__(self, cell: "Cell", function: Function, args: tuple[Any, ...]) -> None:
        self._cell = cell
        self._function: Function | None = function
        self._args = args
        self._cancelled = not cell.is_live()
        self._worker: Worker | None = None

    def cancel(self) -> None:
        self._cancelled = True
        if self._worker is not None:
            self._worker.cancel()

    async def run(self, worker: Worker) -> int:
        self._worker = worker
        if self._cancelled:
            worker.cancel()
        function, args, self._function, self._args = self._function, self._args, None, ()
        assert function is not None
        await function(*args)
        return 1

    def crash(self, error: BaseException) -> None:
        self._cell.crash(error)

    def release(self) -> None:
        self._worker = None
        self._cell.forget(self)


def defer(cell: "Cell", request: object) -> Reply[Any]:
    if cell.handling is None or cell.handling[0] is not request:
        raise RuntimeError("only the message being handled can be deferred")
    reply = cell.handling[1] or Reply(cell, request, None)
    reply._deferred = True
    if reply._asker is not None:
        cell.work[reply] = None
    return reply


@enable_ki_protection
def start_job(cell: "Cell", function: Function, args: tuple[Any, ...]) -> Job:
    job = Job(cell, function, args)
    cell.work[job] = None
    cell.dispatcher.schedule_slow(job)
    return job


def start_timer(cell: "Cell", seconds: float, message: object, *, repeat: bool) -> Timer:
    def tick() -> None:
        if not any(queued is message for queued, _ in cell.mailbox.letters):
            cell.post(message)

    def ring() -> None:
        cell.post(message)
        cell.forget(timer)

    timer = cell.supervisor.host.timers.start(seconds, tick if repeat else ring, repeat=repeat)
    if repeat:
        cell.ties[timer] = timer.cancel
        timer._on_cancel = partial(untie, cell)
    else:
        cell.work[timer] = None
        timer._on_cancel = cell.forget
    if not cell.is_live():
        timer.cancel()
    return timer


def watch(cell: "Cell", ref: Ref[Any]) -> None:
    def report(error: BaseException | None) -> None:
        cell.ties.pop(ref, None)
        cell.post(Terminated(ref, error))

    if not cell.is_live():
        return
    target = ref._cell()
    if target.phase == "stopped":
        report(target.cause)
    else:
        target.watchers[cell] = report
        cell.ties[ref] = partial(target.watchers.pop, cell, None)


def untie(cell: "Cell", tie: Timer | Ref[Any]) -> None:
    if (end := cell.ties.pop(tie, None)) is not None:
        end()
