"""A person's or a script's exchange with one agent: turns, questions, Ctrl-C and outcomes."""

import shlex
from collections.abc import Callable

import trio

from tercet.actors.content import Content, Message
from tercet.actors.events import StatusUpdate, Task
from tercet.actors.lifecycle import ACTIVE, PAUSED, TERMINAL, TaskState
from tercet.transports import a2a

from .a2a_printer import Printer
from .a2a_screen import Screen
from .a2a_target import Target
from .interrupts import on_first_interrupt
from .terminal import Exit, one_line

_OUTCOMES = {
    TaskState.COMPLETED: (Exit.DONE, "The task is completed"),
    TaskState.FAILED: (Exit.FAILED, "The task failed"),
    TaskState.REJECTED: (Exit.FAILED, "The agent rejected the task"),
    TaskState.CANCELED: (Exit.CANCELED, "The task was canceled"),
    TaskState.INPUT_REQUIRED: (Exit.NEEDS_INPUT, "The agent asks"),
    TaskState.AUTH_REQUIRED: (Exit.NEEDS_INPUT, "The agent needs authorization"),
    TaskState.SUBMITTED: (Exit.UNFINISHED, "The task is waiting to start"),
    TaskState.WORKING: (Exit.UNFINISHED, "The task is still working"),
}


class Dialogue:
    def __init__(
        self,
        agent: a2a.RemoteAgent,
        target: Target,
        screen: Screen,
        printers: Callable[[], Printer],
    ) -> None:
        self._agent = agent
        self._target = target
        self._screen = screen
        self._new_printer = printers
        self._printer = printers()
        self._attached: list[Content] = []
        """Files that go with the next message."""
        self._context_id: str | None = None
        self._interrupted = False

    async def get(self, task_id: str) -> Exit:
        task = await self._agent.get(task_id, history_length=0)
        self._printer.finish(task)
        return self._conclude(task)

    async def watch(self, task_id: str) -> Exit:
        async with self._agent.subscribe(task_id) as events:
            async for event in events:
                self._printer.show(event)
        task = _task_of(events)
        self._printer.finish(task)
        return self._conclude(task)

    async def send(
        self, text: str | None, attached: list[Content], context_id: str | None, task_id: str | None
    ) -> Exit:
        """With no text it is a chat. After Ctrl-C it raises `KeyboardInterrupt`."""
        task, self._attached, self._context_id = None, attached, context_id
        if task_id is not None:
            task = await self._agent.get(task_id, history_length=0)
            self._printer.skip(task)
            self._context_id = context_id or task.context_id
        if text is None:
            return await self._chat(task)
        task = await self._answer_questions(await self._turn(text, task_id))
        code = self._conclude(task, asked=self._screen.can_ask and not self._interrupted)
        if self._interrupted:
            raise KeyboardInterrupt
        if task.state is TaskState.COMPLETED and context_id is None and self._screen.streams:
            self._suggest_going_on()
        return code

    async def _chat(self, task: Task | None) -> Exit:
        name = one_line(self._agent.card.name)
        self._screen.step(f"Talking to {name}. Ctrl-C cancels a reply, and Ctrl-D leaves.")
        try:
            while True:
                if task is not None:
                    task = await self._answer_questions(task)
                    if self._conclude(task, asked=not self._interrupted) is Exit.NEEDS_INPUT:
                        return Exit.NEEDS_INPUT
                if (line := self._screen.ask()) is None:
                    return Exit.DONE
                self._printer, self._interrupted = self._new_printer(), False
                task = await self._turn(line, None)
        finally:
            self._suggest_going_on()

    async def _answer_questions(self, task: Task) -> Task:
        while task.state in PAUSED and self._screen.can_ask and not self._interrupted:
            self._screen.tell(outcome(task), bold=True)
            try:
                line = self._screen.ask()
            except KeyboardInterrupt:
                self._interrupted = True
                return await self._stop(task)
            if line is None:
                break
            task = await self._turn(line, task.id)
        return task

    async def _turn(self, text: str, task_id: str | None) -> Task:
        following, loop = trio.CancelScope(), trio.lowlevel.current_trio_token()

        def interrupt() -> None:
            self._interrupted = True
            self._screen.interrupted()
            self._screen.tell("Canceling the task. Ctrl-C again leaves at once.", dim=True)
            following.cancel()

        content, self._attached = [text, *self._attached] if text else self._attached, []
        events = self._agent.stream(*content, context_id=self._context_id, task_id=task_id)
        self._screen.begin("waiting")
        with on_first_interrupt(lambda: loop.run_sync_soon(interrupt)):
            # Entering is not cancelled, since only the first event names the task to stop.
            async with events:
                self._context_id = events.context_id or self._context_id
                with following:
                    async for event in events:
                        self._printer.show(event)
            task = _task_of(events)
            if self._interrupted and task.state not in TERMINAL:
                task = await self._stop(task)
        self._printer.finish(task)
        return task

    async def _stop(self, task: Task) -> Task:
        self._screen.begin("canceling")
        try:
            return await self._agent.cancel(task.id)
        except a2a.A2aRefused:  # It has just ended, or this agent cancels nothing.
            return await self._agent.get(task.id, history_length=0)

    def _conclude(self, task: Task, *, asked: bool = False) -> Exit:
        """Say how the task stands, and what to type next. If `asked`, any question was shown."""
        id, target = one_line(shlex.quote(task.id)), self._target.arguments
        if self._printer.left_unsaved:
            again = f"To save: tercet task get {target} {id} --save DIR"
            self._screen.step(again if task.id else "To save, send again with --save DIR.")
        if task.state is not TaskState.COMPLETED and not (asked and task.state in PAUSED):
            self._screen.tell(outcome(task))
        if task.state in PAUSED:
            self._screen.tell(f"To answer: tercet send {target} --task {id} TEXT")
        elif task.state in ACTIVE:
            self._screen.tell(f"To follow: tercet task watch {target} {id}")
        return exit_code(task)

    def _suggest_going_on(self) -> None:
        if self._context_id:
            option = f"--context {one_line(shlex.quote(self._context_id))}"
            self._screen.step(f"To go on: tercet send {self._target.arguments} {option}")


def exit_code(task: Task) -> Exit:
    return _OUTCOMES[task.state][0]


def outcome(task: Task) -> str:
    words = _OUTCOMES[task.state][1]
    reason = task.status.message.text.strip() if task.status.message else ""
    return f"{words}: {reason}" if reason else f"{words}."


def _task_of(events: a2a.RemoteEvents) -> Task:
    """A bare message counts as a completed task with no id."""
    if isinstance(answer := events.answer, Message):
        return Task("", events.context_id or "", StatusUpdate(TaskState.COMPLETED, 0, answer))
    return answer
