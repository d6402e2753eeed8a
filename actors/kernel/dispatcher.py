"""Lends trio tasks to actors that have mail, and to their jobs.

An idle actor holds no task, which is why it is small and cheap to start. The invariant: while
anything is ready, some worker that is not inside a handler or a job is scheduled to run. So one
that blocks holds up nobody but its own actor.
"""

import contextvars
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol

import trio
from trio.lowlevel import Abort, Task, current_task

if TYPE_CHECKING:
    from .cell import Cell

BATCH = 128
"""How many messages are sent, or handled, in a row before other tasks get their turn."""

_SPARE_WORKERS = 64


class Runnable(Protocol):
    """A cell with mail, or a job."""

    async def run(self, worker: "Worker") -> int: ...
    def crash(self, error: BaseException) -> None: ...
    def release(self) -> None: ...


class Worker:
    __slots__ = ("cancelled", "cell", "running", "scope", "task")

    def __init__(self) -> None:
        self.task = current_task()
        self.scope = trio.CancelScope()
        self.running: Runnable | None = None
        self.cell: Cell | None = None
        """Set while that actor's handlers are what is running."""
        self.cancelled = False

    def cancel(self) -> None:
        self.cancelled = True  # Far cheaper to read than the scope's own flag.
        self.scope.cancel()


_worker: contextvars.ContextVar[Worker | None] = contextvars.ContextVar("worker", default=None)


def handler_of(task: Task) -> "Cell | None":
    """The actor whose handler is the current task, or is waiting for it in a nursery."""
    if (worker := _worker.get()) is None or worker.cell is None:
        return None
    while task is not worker.task:
        if task.parent_nursery is None:
            return None  # A handler started it elsewhere, so it only inherited the variable.
        task = task.parent_nursery.parent_task
    return worker.cell


class Dispatcher:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._context = contextvars.copy_context()
        self._ready: deque[Runnable] = deque()
        self._parked: list[Task] = []
        self._scheduled_workers = 0
        self.sends_until_yield = BATCH

    def start_soon(self, function: Callable[..., Awaitable[object]], *args: Any) -> None:
        """Start a task in the system's context, whoever asked for it."""
        self._context.run(self._nursery.start_soon, function, *args)

    def is_torn_down(self) -> bool:
        """Whether every task is being cancelled, with no ordered stop left to do."""
        return self._nursery.cancel_scope.cancel_called

    def schedule(self, runnable: Runnable) -> None:
        self._ready.append(runnable)
        if not self._scheduled_workers:
            self._wake_a_worker()

    def schedule_slow(self, runnable: Runnable) -> None:
        """For what is likely to block. Waking workers one by one would cost a trio tick each."""
        self._ready.append(runnable)
        self._wake_a_worker()

    def _wake_a_worker(self) -> None:
        self._scheduled_workers += 1
        if self._parked:
            trio.lowlevel.reschedule(self._parked.pop())
        else:
            self.start_soon(self._work)

    async def _work(self) -> None:
        worker = Worker()
        _worker.set(worker)
        try:
            with worker.scope:
                await self._serve(worker)
        except BaseException as error:
            # A job's failure, Ctrl-C, or what a cancelled handler's nursery raised besides.
            if worker.running is None or self.is_torn_down():
                raise
            worker.running.crash(error)
        finally:
            if worker.running is not None:
                worker.running.release()

    async def _serve(self, worker: Worker) -> None:
        ready, task = self._ready, worker.task
        clean_context = task.context.copy()

        def leave(_raise_cancel: object) -> Abort:
            self._parked.remove(task)
            return Abort.SUCCEEDED

        while True:
            self._scheduled_workers -= 1
            budget = BATCH
            while ready and budget > 0:
                running = worker.running = ready.popleft()
                if ready and not self._scheduled_workers:
                    self._wake_a_worker()
                budget -= await running.run(worker)
                worker.running = worker.cell = None
                running.release()
                del running  # A parked worker must not keep it in memory.
                # A context variable that was set must not be passed on to another actor.
                if worker.cancelled or task.context != clean_context:
                    return
            if ready:
                self._scheduled_workers += 1
                await trio.lowlevel.checkpoint()
            elif len(self._parked) < _SPARE_WORKERS:
                self._parked.append(task)
                await trio.lowlevel.wait_task_rescheduled(leave)
            else:
                return
