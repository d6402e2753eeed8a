"""A subagent is an ordinary task in a session of its own, which its parent's turn follows."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING

import trio

from ..activity import Delegated, UsageReport, Waiting
from ..content import Content, Message, Metadata, as_parts, new_id, plain_json
from ..errors import TaskNotFound
from ..events import REPLY, ArtifactUpdate, Event, StatusUpdate, Task
from ..kernel import ActorError, Refused
from ..lifecycle import PAUSED, TaskState
from ..storage.records import SUBAGENTS, Owner, Parent, TaskRecord
from ..tasks.messages import Cancel, Get, Submission
from ..tasks.subscription import Subscription

if TYPE_CHECKING:
    from ..services import Services
    from .turn import Turn

_STOP_SECONDS = 30.0


class Child:
    def __init__(
        self, turn: "Turn", services: "Services", parent: TaskRecord, task_id: str, name: str
    ) -> None:
        owner = parent.session.owner
        self._owner = Owner(owner.agent.removesuffix(SUBAGENTS) + SUBAGENTS, owner.caller)
        self._turn = turn
        self._parent = parent
        self._task = services.tasks[task_id]
        self._id = task_id
        self._name = name
        self._has_spoken = False

    async def run(self, content: Sequence[Content], brief: Metadata, answer: str | None) -> Task:
        try:
            try:
                task = await self._follow(None)
            except TaskNotFound:
                return await self._follow(self._submission(content, self._as_parent(brief)))
            if answer is not None and task.state in PAUSED:
                return await self._follow(self._submission([answer], None))
            return task
        except BaseException:
            if not self._turn.suspended:
                with trio.move_on_after(_STOP_SECONDS, shield=True), suppress(Refused, ActorError):
                    await self._task.ask(Cancel(self._owner), urgent=True)
            raise

    def _as_parent(self, brief: Metadata) -> Parent:
        turn = self._turn
        root_id, names = (
            (turn.parent.root_id, turn.parent.names) if turn.parent else (turn.task_id, ())
        )
        return Parent(turn.task_id, root_id, (*names, self._name), plain_json(brief, "brief"))

    def _submission(self, content: Sequence[Content], parent: Parent | None) -> Submission:
        message = Message(new_id(), "user", as_parts(content))
        return Submission(
            self._id,
            self._owner,
            None,
            message,
            parent is not None,
            parent,
            self._parent.board,
            self._parent.attended,
            self._parent.hops,
        )

    async def _follow(self, opening: Submission | None) -> Task:
        subscription = Subscription(self._id, self._task, self._owner, opening)
        async with subscription as events, AsyncExitStack() as waiting:
            async for event in events:
                if isinstance(event, Waiting):
                    await waiting.aclose()
                    if event.for_a_person:
                        await waiting.enter_async_context(self._turn.waiting_for_a_person())
                elif (news := self._as_news(event)) is not None:
                    await self._turn.emit(news)
            return await self._task.ask(Get(self._owner))

    def _as_news(self, event: Event) -> Delegated | None:
        match event:
            case StatusUpdate(state):
                return Delegated(self._name, self._id, state)
            case ArtifactUpdate(artifact, append):
                if artifact.id != REPLY or (self._has_spoken and not append):
                    return None  # The closing update repeats what has been passed on.
                self._has_spoken = True
                return Delegated(self._name, self._id, text=artifact.text)
            case Task(history=(prompt,), status=StatusUpdate(TaskState.SUBMITTED)):
                return Delegated(self._name, self._id, prompt=prompt.text)
            case Task() | UsageReport():
                return None
        return Delegated(self._name, self._id, activity=event)
