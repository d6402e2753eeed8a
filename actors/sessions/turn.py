"""What an agent function is given: one message, its conversation, and the means to answer."""

import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import msgspec
import trio
from msgspec.structs import asdict, replace

from ..activity import Approval, Decision, Proposal, Waiting
from ..approvals import Await
from ..board import Board
from ..board.rules import DEFAULT_WORKSPACE
from ..content import Content, DataPart, FilePart, Message, Metadata, Part, new_id, plain_json
from ..errors import Unavailable
from ..events import Task
from ..kernel import Ref
from ..lifecycle import TaskState
from ..storage.board_records import Author
from ..storage.records import Asked, Note, SessionOptions
from ..tasks.messages import Brief, Changes, Checkpoint, Reins, TaskMail
from . import delegation
from .conversation import Conversation, V
from .messages import Configure
from .voice import Voice

if TYPE_CHECKING:
    from ..services import Services

log = logging.getLogger(__name__)


class OptionChanges(TypedDict, total=False):
    model: str | None
    reasoning_effort: str | None
    title: str | None


class Turn(Voice):
    """One call of an agent function. Returning completes the task, and raising fails it."""

    def __init__(
        self,
        services: "Services",
        conversation: Conversation,
        task: Ref[TaskMail],
        brief: Brief,
        reins: Reins,
    ) -> None:
        super().__init__(task, brief, reins)
        record = self._record = brief.record
        self.task_id = record.id
        self.context_id = record.session.context_id
        self.caller = record.session.owner.caller
        self.message = brief.messages[0]
        self.models = services.models
        self.parent = record.parent
        """Set if this turn is a subagent's."""
        self.hops = record.hops
        """How many agents have passed this request on, by its `hops` metadata."""
        self.resumed = brief.resumed
        """A crash or a shutdown cut this turn short before. See `note`."""
        self._services = services
        self._conversation = conversation
        self._reply_kept = len(brief.reply)
        self._waits = 0
        self._time_left = math.inf

    # The message and its conversation.

    @property
    def text(self) -> str:
        """The message's text parts, one to a line."""
        return self.message.text

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.message.parts

    @property
    def files(self) -> list[FilePart]:
        return [part for part in self.parts if isinstance(part, FilePart)]

    @property
    def data(self) -> list[Any]:
        """The value of each data part."""
        return [plain_json(part.data, "data") for part in self.parts if isinstance(part, DataPart)]

    @property
    def metadata(self) -> Metadata:
        """The message's metadata, over that of the request which carried it."""
        return {**(self.message.request_metadata or {}), **(self.message.metadata or {})}

    @property
    def history(self) -> list[Message]:
        """The context's earlier messages and replies, without failed and rejected turns."""
        return list(self._conversation.history)

    @property
    def state(self) -> dict[str, Any]:
        """A JSON object for this context to keep, stored with the end of the turn."""
        return self._conversation.state

    @property
    def options(self) -> SessionOptions:
        """The session's model, reasoning effort and title. They may change while the turn runs."""
        return self._conversation.options

    async def configure(self, **changes: Unpack[OptionChanges]) -> None:
        options = {**asdict(self.options), **changes}
        self._conversation.options = msgspec.convert(plain_json(options, "options"), SessionOptions)
        await self._services.sessions[self._record.session].tell(Configure(None, keep=False))

    @property
    def steered(self) -> bool:
        return bool(self._reins.steering)

    def take_steering(self) -> list[Message]:
        """The messages sent to this task since the last call. They are now in the log."""
        messages, self._reins.steering = self._reins.steering, []
        for message in messages:
            self._conversation.append(Asked(self.task_id, message))
        return messages

    @property
    def board(self) -> Board:
        """The caller's blackboard. What goes on it bears this task's id, and a subagent's name."""
        author = Author("/".join(self.parent.names) if self.parent else "main", self.task_id)
        workspace = DEFAULT_WORKSPACE if self._record.board is None else self._record.board
        return self._services.boards.open(self.caller, workspace, author)

    @property
    def desk(self) -> object:
        """What the editor that attends this task has lent it, if one does."""
        if (session := self._record.attended) is None:
            return None
        if (desk := self._services.desks.get(session)) is None:
            raise Unavailable("The editor has closed this session.")
        return desk

    def redact(self, text: str) -> str:
        """The text without any token or key of the settings."""
        return self._services.redact(text)

    # Remembering.

    def note(self, kind: str, value: object) -> None:
        """Append to the session's log. It is stored at the next `checkpoint`, or at the end.

        A resumed turn finds the notes that were stored, and the reply as it was at the last.
        """
        self._count(0)
        json = msgspec.Raw(msgspec.json.encode(value))
        self._conversation.append(Note(self.task_id, kind, json))
        self._reply_kept = self._reply_length

    async def checkpoint(self) -> None:
        """Return once every note is on disk."""
        self._count(0)
        await self._task.ask(Checkpoint(self._take_changes))

    def view(self, kind: type[V]) -> V:
        """A `kind()` whose `apply` has seen the whole log, and sees each entry as it is added."""
        return self._conversation.view(kind)

    @property
    def suspended(self) -> bool:
        """The turn is being cancelled by a shutdown, and will be resumed."""
        outcome = self._reins.outcome
        return outcome is not None and outcome.state is TaskState.WORKING

    def _take_changes(self, state: bytes | None = None) -> Changes:
        return Changes(self._conversation.take_unsaved(), state, self._reply_kept)

    # Others.

    async def approve(self, proposal: Proposal, patience: float = 300) -> Decision | None:
        """Ask the operator. None means that no answer came within `patience` seconds."""
        services, parent = self._services, self.parent
        approval = Approval(
            **asdict(proposal),
            id=new_id(),
            task_id=self.task_id if parent is None else parent.root_id,
            caller=self.caller,
            subagent=None if parent is None else "/".join(parent.names),
        )
        if math.isfinite(patience):
            approval = replace(approval, expires_at=services.clock.now() + patience)
        fields = {"approval": approval.id, "task": approval.task_id, "tool": approval.tool}
        log.info("waiting for approval", extra=fields)
        async with self.waiting_for_a_person():
            await self.emit(approval)
            with trio.move_on_after(patience):
                return await services.approvals.ask(Await(approval))
        return None

    @asynccontextmanager
    async def waiting_for_a_person(self) -> AsyncIterator[None]:
        """Time spent in this block counts against neither this turn's timeout nor its parents'."""
        scope = self._reins.scope
        self._waits += 1
        try:
            if self._waits == 1:
                self._time_left, scope.deadline = scope.deadline - trio.current_time(), math.inf
                await self.emit(Waiting(True))
            yield
        finally:
            self._waits -= 1
            if not self._waits:
                scope.deadline = trio.current_time() + self._time_left
                await self.emit(Waiting(False))

    async def delegate(
        self,
        subagent_id: str,
        name: str,
        *content: Content,
        brief: Metadata | None = None,
        answer: str | None = None,
    ) -> Task:
        """Run this same agent in a child session, and return its task once it ends or pauses.

        If there is a subagent with this id it is picked up where it is, and given `answer` if it
        is paused. So make the id with `new_id`, and note it first. Its progress is emitted as
        `Delegated`. If this call is cancelled, the subagent is stopped before it returns.
        """
        self._count(0)
        child = delegation.Child(self, self._services, self._record, subagent_id, name)
        return await child.run(content, brief or {}, answer)
