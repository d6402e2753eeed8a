"""One task: its state, artifacts and events.

Invariants:
- No handler waits for a commit, a session or a turn. Only waking a cold task reads the store.
- A client learns of a state only after the commit that holds it (see `outbox.py`).
- An active task's actor never retires. So one that is loaded in an active state has lost its turn
  or its place in the queue, to a crash or a restart, and loading is what repairs that.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ..content import Message, agent_message, new_id, size_of
from ..errors import InvalidRequest, TaskNotCancelable, TaskNotFound, TaskNotWaiting
from ..events import REPLY, ArtifactUpdate, StatusUpdate, Task
from ..kernel import Actor, ActorError, MailboxFull, Refused, Reply, Timer, WhenIdle
from ..lifecycle import ACTIVE, PAUSED, TERMINAL, TRANSITIONS, TaskState
from ..sessions.messages import QUEUE_FULL, Enqueue, Open, Withdraw
from ..storage.records import LogEntry, Owner, SessionKey, TaskRecord, Write
from ..storage.writer import Claim, Flush, Save, Saved
from . import messages as mail
from .contents import Contents
from .feed import Feed, Page
from .outbox import Outbox

if TYPE_CHECKING:
    from ..services import Services

_PRIVATE_SECONDS = 0.025
"""A blocking send that ends this soon is stored once, at its end. A slower one is listed."""

_LINGER_BYTES = 1024 * 1024
"""A settled task with a feed smaller than this stays a while, for followers that come back."""

RESTARTED = "The server restarted while this task was running."


class TaskActor(Actor[mail.TaskMail]):
    _record: TaskRecord
    _contents: Contents
    _feed: Feed
    _outbox: Outbox
    _epoch: int

    def __init__(self, task_id: str, services: "Services") -> None:
        self._id = task_id
        self._services = services
        self._loaded = False
        self._keep_session = False
        self._reins: mail.Reins | None = None
        self._reply_open = False
        self._save_timer: Timer | None = None
        self._senders: list[Reply[Task]] = []
        self._cancellers: list[Reply[Task]] = []
        self._followers: set[object] | None = None
        self._session_log: list[LogEntry] = []
        self._session_state: bytes | None = None

    async def receive(self, message: mail.TaskMail) -> None:
        match message:
            case ArtifactUpdate():
                if self._reins is not None:
                    self._add_artifact(message, self._reins)
            case Saved(write, error):
                if self._loaded and write is self._outbox.in_flight:
                    if error is not None:
                        raise RuntimeError(f"its changes could not be stored: {error}")
                    self._outbox.written()
            case mail.Send() | mail.Start():
                await self._accept(message)
            case mail.Begin():
                await self._begin(message)
            case mail.Finish():
                self._finish(message)
            case mail.Follow():
                await self._admit(message.owner)
                self._follow(message)
            case mail.Get(owner):
                await self._admit(owner)
                self._outbox.answer(self.defer(message), self._snapshot())
            case mail.Cancel(owner):
                await self._admit(owner)
                self._cancel(message)
            case _:
                await self._keep_house(message)
        if self._loaded:
            self._flush()

    async def _keep_house(self, message: mail.TaskMail) -> None:
        match message:
            case mail.Unfollow(follower) if self._followers:
                self._followers.discard(follower)
            case mail.Progress(status) if self._reins is not None:
                self._move(TaskState.WORKING, status)
            case mail.SaveNow() if self._loaded:
                self._go_public()
            case mail.TurnDown(reason) if self._loaded and self._state is TaskState.SUBMITTED:
                self._settle(mail.Outcome(TaskState.REJECTED, agent_message(reason)))
            case mail.Recover(reason) if self._loaded:
                self._recover(reason)
            case mail.Recover(reason):
                with suppress(TaskNotFound):
                    await self._load(reason)
            case mail.Halt() if self._loaded:
                self._go_public()
                self._answer_senders(None)
                self._outbox.once_stored(self._feed.dismiss_followers)
                self._outbox.answer(self.defer(message), None)

    def when_idle(self) -> WhenIdle:
        if not self._loaded:
            return "retire"
        if self._state in ACTIVE or self._followers or not self._outbox.is_empty:
            return "stay"
        worth_replaying = (
            self._followers is not None
            and self._feed.bytes < _LINGER_BYTES
            and self._services.clock.now() - self._record.status.at < self._services.linger
        )
        return "linger" if worth_replaying else "retire"

    def on_crash(self, error: BaseException) -> None:
        if self._reins is not None:
            self._reins.end(mail.Outcome(TaskState.FAILED))
        if self._loaded:
            with suppress(ActorError):
                self.ref.tell_nowait(mail.Recover(f"The task crashed: {error}"), urgent=True)

    # Coming to life.

    def _open(self, record: TaskRecord, contents: Contents, epoch: int, *, private: bool) -> None:
        self._record, self._contents, self._epoch = record, contents, epoch
        self._feed = Feed(self._services.name_feed(), record.session.context_id)
        self._outbox = Outbox(self._feed, private=private)
        self._loaded = True

    async def _load(self, reason: str = RESTARTED, owner: Owner | None = None) -> None:
        services = self._services
        await services.writer.ask(Flush())  # An earlier life may have a write on its way.
        stored = await services.store.load_task(self._id)
        if stored is None or owner not in (None, stored.record.session.owner):
            raise TaskNotFound(self._id)
        record, epoch = stored.record, 0
        if record.status.state not in TERMINAL:
            epoch = await services.writer.ask(Claim(record.session))
        self._open(record, Contents(stored.journal), epoch, private=False)
        self._recover(reason)
        self._flush()  # The request that woke the task may yet be refused.

    def _recover(self, reason: str) -> None:
        if self._state is TaskState.WORKING:
            self._settle(mail.Outcome(TaskState.FAILED, agent_message(reason)))
        elif self._state is TaskState.SUBMITTED:
            self._enqueue()

    async def _admit(self, owner: Owner) -> None:
        if not self._loaded:
            await self._load(owner=owner)
        elif owner != self._record.session.owner:
            raise TaskNotFound(self._id)
        elif self._outbox.private:
            self._go_public()
            self._flush()

    # Callers.

    async def _accept(self, request: mail.Send | mail.Start) -> None:
        submission = request.submission
        if submission.first:
            await self._create(submission)
        else:
            await self._admit(submission.owner)
            self._take_answer(submission)
        if isinstance(request, mail.Start):
            self._go_public()
            self._add_follower(request.follower)
            self._outbox.answer(self.defer(request), self._snapshot_page())
        else:
            self._senders.append(self.defer(request))
            if submission.first:
                self._save_timer = self.after(_PRIVATE_SECONDS, mail.SaveNow())
        if submission.first and submission.context_id is None:
            self._open_session()
        else:
            self._enqueue()

    async def _create(self, submission: mail.Submission) -> None:
        services = self._services
        self._keep_session = submission.context_id is not None
        session = SessionKey(submission.owner, submission.context_id or new_id())
        if self._keep_session:
            epoch = await services.writer.ask(Claim(session))
        else:
            epoch = services.store.epoch
        now = services.clock.now()
        status = StatusUpdate(TaskState.SUBMITTED, now)
        record = TaskRecord(self._id, session, now, status, metadata=submission.metadata)
        self._open(record, Contents(), epoch, private=True)
        self._contents.history.append(submission.message)
        self._outbox.note_change()

    def _take_answer(self, submission: mail.Submission) -> None:
        context_id = self._record.session.context_id
        if submission.context_id not in (None, context_id):
            raise InvalidRequest(f"The contextId is not that of task {self._id}: {context_id!r}.")
        if self._state not in PAUSED:
            raise TaskNotWaiting(
                f"Task {self._id} is {self._state} and takes no message. "
                "Send one with its contextId and no taskId."
            )
        if (question := self._record.status.message) is not None:
            self._contents.history.append(question)
        self._contents.history.append(submission.message)
        self._record = replace(self._record, metadata=submission.metadata)
        self._move(TaskState.SUBMITTED)

    def _open_session(self) -> None:
        reins = mail.Reins(self._services.turn_timeout)
        opening = Open(self._id, self._start_turn(reins), reins)
        session = self._services.sessions[self._record.session]
        self._once_safe_to_run(partial(session.tell_nowait, opening))

    def _enqueue(self) -> None:
        try:
            self._services.sessions[self._record.session].tell_nowait(Enqueue(self._id))
        except MailboxFull:
            self._settle(mail.Outcome(TaskState.REJECTED, agent_message(QUEUE_FULL)))

    def _cancel(self, request: mail.Cancel) -> None:
        if self._state in TERMINAL:
            return self._refuse_cancel(self.defer(request))
        self._cancellers.append(self.defer(request))
        if self._reins is not None:
            return self._reins.end(mail.Outcome(TaskState.CANCELED))
        if self._state is TaskState.SUBMITTED:
            with suppress(ActorError):  # If it stays queued, `Begin` turns it away.
                self._services.sessions[self._record.session].tell_nowait(Withdraw(self._id))
        self._settle(mail.Outcome(TaskState.CANCELED))

    def _add_follower(self, follower: object | None) -> None:
        if follower is not None:
            self._followers = self._followers or set()
            self._followers.add(follower)

    def _follow(self, request: mail.Follow) -> None:
        self._add_follower(request.follower)
        reply, cursor = self.defer(request), request.cursor
        if cursor is None or not self._feed.holds(cursor):
            self._outbox.answer(reply, self._snapshot_page())
        elif cursor == self._feed.end and (self._state in TERMINAL or self._services.halted):
            reply.resolve(self._feed.empty_page(cursor, final=True))
        elif request.wait:
            self._feed.answer(reply, cursor.number)
        else:
            reply.resolve(self._feed.empty_page(cursor, final=False))

    # The turn.

    async def _begin(self, request: mail.Begin) -> None:
        if not self._loaded:
            await self._load()
        if self._state is TaskState.SUBMITTED:
            brief = self._start_turn(request.reins)
            self._once_safe_to_run(partial(self.defer(request).resolve, brief))

    def _start_turn(self, reins: mail.Reins) -> mail.Brief:
        self._reins = reins
        self._move(TaskState.WORKING)
        reply = self._snapshot().text if self._contents.artifact_ids else ""
        return mail.Brief(self._contents.history[-1], self._record.metadata, reply)

    def _once_safe_to_run(self, run: Callable[[], None]) -> None:
        if self._outbox.private:
            run()
        else:  # Stored as queued, it would run again after a crash, side effects and all.
            self._outbox.once_stored(run)

    def _add_artifact(self, update: ArtifactUpdate, reins: mail.Reins) -> None:
        if update is reins.sole_chunk:
            update = replace(update, last_chunk=True)
        update = self._contents.add(update)
        if update.artifact.id == REPLY:
            self._reply_open = update.append or not update.last_chunk
        else:
            self._outbox.note_change()
        self._outbox.announce(update, size_of(update.artifact.parts))

    def _finish(self, request: mail.Finish) -> None:
        if self._reins is None:
            raise Refused("The task was given up while its turn ran.")
        self._session_log += request.log
        self._session_state = request.state or self._session_state
        self._settle(request.outcome)
        self._outbox.answer(self.defer(request), None)

    # Changing state.

    @property
    def _state(self) -> TaskState:
        return self._record.status.state

    def _move(self, state: TaskState, message: Message | None = None) -> None:
        if state not in TRANSITIONS[self._state]:
            raise RuntimeError(f"a task cannot go from {self._state} to {state}")
        status = StatusUpdate(state, self._services.clock.now(), message)
        self._record = replace(self._record, status=status)
        self._outbox.note_change()
        self._outbox.announce(status, size_of(message.parts) if message else 0)

    def _settle(self, outcome: mail.Outcome) -> None:
        self._reins = None
        if self._cancellers and outcome.state in PAUSED:
            outcome = mail.Outcome(TaskState.CANCELED)
        if self._reply_open:
            # Some clients keep only a last chunk, so it holds the whole text.
            self._reply_open = False
            self._outbox.note_change()
            self._outbox.announce(ArtifactUpdate(self._contents.artifacts()[0], last_chunk=True))
        self._move(outcome.state, outcome.message)
        self._feed.end_streams_here()
        self._go_public()
        self._answer_senders(outcome.direct)
        for reply in self._cancellers:
            if outcome.state is TaskState.CANCELED:
                self._outbox.answer(reply, self._snapshot())
            else:
                self._refuse_cancel(reply)
        self._cancellers.clear()

    def _refuse_cancel(self, reply: Reply[Any]) -> None:
        refusal = TaskNotCancelable(f"Task {self._id} is already {self._state}.")
        self._outbox.once_stored(lambda: reply.fail(refusal))

    def _answer_senders(self, direct: Message | None) -> None:
        for reply in self._senders:
            task = self._snapshot()
            if direct is not None and len(task.history) == 1:  # Once known, a task stays one.
                task = replace(task, direct=direct)
            self._outbox.answer(reply, task)
        self._senders.clear()

    def _go_public(self) -> None:
        self._outbox.private = False
        if self._save_timer is not None:
            self._save_timer.cancel()
            self._save_timer = None

    def _flush(self) -> None:
        if not self._outbox.wants_write:
            return
        contents = self._contents
        counted = replace(
            self._record,
            message_count=len(contents.history),
            artifact_count=len(contents.artifact_ids),
        )
        write = Write(
            self._epoch,
            counted,
            contents.take_unsaved(),
            self._session_log,
            self._session_state,
            self._keep_session,
        )
        self._session_log, self._session_state = [], None
        self._outbox.writing(write)
        self._services.writer.tell_nowait(Save(write, self.ref))

    def _snapshot(self) -> Task:
        return self._contents.snapshot(self._record)

    def _snapshot_page(self) -> Page:
        return self._feed.snapshot_page(self._snapshot())
