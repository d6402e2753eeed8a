"""One task, as its callers, its session and its turn deal with it.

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

from ..content import agent_message, new_id
from ..courier import Nudge
from ..errors import TaskNotFound
from ..events import ArtifactUpdate, Task
from ..kernel import Actor, ActorError, Refused, Reply, Timer, WhenIdle
from ..lifecycle import ACTIVE, PAUSED, TERMINAL, TaskState
from ..sessions.messages import Enqueue, Open, Withdraw
from ..sessions.traits import Traits, traits_of
from ..storage.gate import NotStored
from ..storage.records import Owner, SessionKey, TaskRecord, WebhookKey, Write
from ..storage.writer import Claim, Flush, Save, Saved
from . import intake
from . import messages as mail
from .audience import Audience
from .contents import Contents
from .ledger import Ledger

if TYPE_CHECKING:
    from ..services import Services

_PRIVATE_SECONDS = 0.025
"""A blocking send that ends this soon is stored once, at its end. A slower one is listed."""

_LINGER_BYTES = 1024 * 1024
"""A settled task with a feed smaller than this stays a while, for those who come back."""

MAX_TRIES = 3
"""A turn may itself be what kills the process."""

RESTARTED = "The server restarted while this task was running."

_CANCELED = mail.Outcome(TaskState.CANCELED)


class TaskActor(Actor[mail.TaskMail]):
    _ledger: Ledger
    _audience: Audience

    def __init__(self, task_id: str, services: "Services") -> None:
        self._id = task_id
        self._services = services
        self._loaded = False
        self._reins: mail.Reins | None = None
        self._save_timer: Timer | None = None

    async def receive(self, message: mail.TaskMail) -> None:
        match message:
            case ArtifactUpdate():
                if (reins := self._reins) is not None:
                    sole = message is reins.sole_chunk
                    self._ledger.add_artifact(
                        replace(message, last_chunk=True) if sole else message
                    )
            case Saved(write, error):
                if self._loaded and write is self._ledger.outbox.in_flight:
                    if error is not None:
                        raise NotStored(error)
                    self._ledger.outbox.written()
                    if isinstance(write, Write) and write.notifications:
                        self._nudge_couriers(write)
            case mail.Send() | mail.Start():
                await self._accept(message)
            case mail.Finish(outcome, changes):
                self._take(changes)
                self._finish(outcome)
                self._answer(message, None)
            case mail.Begin():
                await self._begin(message)
            case mail.Emit(activity, size):
                if self._reins is not None:
                    self._ledger.add_activity(activity, size)
            case mail.Checkpoint(take_changes):
                if (changes := take_changes()).log or self._reins is None:
                    self._take(changes)
                self._go_public()
                self._answer(message, None)  # Waits for notes that another checkpoint took.
            case mail.Follow():
                await self._admit(message.owner)
                self._audience.follow(message, self.defer(message), halted=self._services.halted)
            case mail.Get(owner):
                await self._admit(owner)
                self._answer(message, self._ledger.snapshot())
            case mail.Cancel(owner):
                await self._admit(owner)
                self._cancel(self.defer(message))
            case _:
                await self._keep_house(message)
        if self._loaded:
            self._flush()

    async def _keep_house(self, message: mail.TaskMail) -> None:
        match message:
            case mail.Webhooks():
                await self._change_webhooks(message)
            case mail.Unfollow(follower) if self._loaded:
                self._audience.remove_follower(follower)
            case mail.Progress(status) if self._reins is not None:
                self._ledger.move(TaskState.WORKING, status)
            case mail.SaveNow() if self._loaded:
                self._go_public()
            case mail.TurnDown(reason) if self._loaded and self._wants_turn:
                self._settle(mail.Outcome(TaskState.REJECTED, agent_message(reason)))
            case mail.Recover(reason) if self._loaded:
                self._recover(reason)
            case mail.Recover(reason):
                with suppress(TaskNotFound):
                    await self._load(reason)
            case mail.Halt() if self._loaded:
                self._go_public()
                self._audience.dismiss()
                self._answer(message, None)

    def when_idle(self) -> WhenIdle:
        if not self._loaded:
            return "retire"
        ledger, followers = self._ledger, self._audience.followers
        if ledger.state in ACTIVE or followers or not ledger.outbox.is_empty:
            return "stay"
        worth_keeping = (
            (followers is not None or ledger.state in PAUSED)
            and ledger.feed.bytes < _LINGER_BYTES
            and self._services.clock.now() - ledger.record.status.at < self._services.linger
        )
        return "linger" if worth_keeping else "retire"

    def on_crash(self, error: BaseException) -> None:
        if self._reins is not None:
            self._reins.end(mail.Outcome(TaskState.FAILED))
        if self._loaded:
            with suppress(ActorError):
                self.ref.tell_nowait(mail.Recover(f"The task crashed: {error}"), urgent=True)

    # Coming to life.

    def _open(self, record: TaskRecord, contents: Contents, epoch: int) -> None:
        services = self._services
        self._ledger = Ledger(record, contents, epoch, services.name_feed(), services.clock)
        self._audience = Audience(self._ledger)
        self._loaded = True

    async def _create(self, submission: mail.Submission) -> None:
        services = self._services
        session = SessionKey(submission.owner, submission.context_id or new_id())
        if submission.context_id is None:
            epoch = services.store.epoch
        else:
            epoch = await services.writer.ask(Claim(session))
        self._open(intake.new_record(submission, session, services.clock.now()), Contents(), epoch)

    async def _exists(self, owner: Owner) -> bool:
        with suppress(TaskNotFound):
            await self._admit(owner)
        return self._loaded

    async def _load(self, reason: str = RESTARTED, owner: Owner | None = None) -> None:
        services = self._services
        await services.writer.ask(Flush())  # An earlier life may have a write on its way.
        stored = await services.store.load_task(self._id)
        if stored is None or owner not in (None, stored.record.session.owner):
            raise TaskNotFound(self._id)
        record, epoch = stored.record, 0
        if record.status.state not in TERMINAL:
            epoch = await services.writer.ask(Claim(record.session))
        self._open(record, Contents(stored.journal), epoch)
        self._recover(reason)
        self._flush()  # The request that woke the task may yet be refused.

    def _recover(self, reason: str) -> None:
        self._reins, state = None, self._ledger.state
        attended = self._ledger.record.attended is not None
        if self._audience.cancellers or (attended and state is TaskState.SUBMITTED):
            self._settle(_CANCELED)
        elif state is TaskState.WORKING and (attended or not self._traits.resumable):
            self._settle(mail.Outcome(TaskState.FAILED, agent_message(reason)))
        elif state is TaskState.WORKING and self._ledger.record.tries >= MAX_TRIES:
            reason += f" That has happened {MAX_TRIES} times, so it is not tried again."
            self._settle(mail.Outcome(TaskState.FAILED, agent_message(reason)))
        elif state in ACTIVE:
            self._tell_session(Enqueue(self._id))

    # Callers.

    async def _admit(self, owner: Owner) -> None:
        if not self._loaded:
            await self._load(owner=owner)
        elif owner != self._ledger.record.session.owner:
            raise TaskNotFound(self._id)
        elif self._ledger.outbox.private:
            self._go_public()

    async def _accept(self, request: mail.Send | mail.Start) -> None:
        submission = request.submission
        keyed = submission.message.idempotency_key is not None
        if submission.first and not (keyed and await self._exists(submission.owner)):
            await self._create(submission)
            self._ledger.outbox.private = not keyed  # A repeat must find it, even after a crash.
        else:
            await self._admit(submission.owner)
            if intake.is_repeat(submission, self._ledger):
                return self._attach(request)
            steerable = self._traits.steerable
            if refusal := intake.objection(
                submission, self._ledger, self._reins, steerable=steerable
            ):
                return self._audience.refuse(self.defer(request), refusal)
        ledger = self._ledger
        if submission.webhook is not None:
            ledger.change_webhooks(submission.webhook)
        answers = ledger.state in PAUSED
        ledger.keep_session |= submission.context_id is not None
        if answers and (question := ledger.record.status.message) is not None:
            ledger.add_message(question)
        ledger.add_message(submission.message)
        if answers:
            ledger.move(TaskState.SUBMITTED)
        self._attach(request)

        if submission.first and submission.context_id is None:
            reins = self._reins = mail.Reins()
            opening = Open(self._id, ledger.begin_turn(), reins)
            self._once_safe_to_run(partial(self._tell_session, opening))
        elif submission.first or answers:
            self._tell_session(Enqueue(self._id, new=submission.first))
        elif self._reins is not None:
            self._reins.steering.append(submission.message)

    def _attach(self, request: mail.Send | mail.Start) -> None:
        """Have the sender of a message told what becomes of it."""
        ledger = self._ledger
        if isinstance(request, mail.Start):
            self._go_public()
            self._audience.add_follower(request.follower)
            self._answer(request, ledger.feed.snapshot_page(ledger.snapshot()))
        elif ledger.state not in ACTIVE:
            self._answer(request, ledger.snapshot())
        else:
            self._audience.senders.append(self.defer(request))
            if ledger.outbox.private:
                self._save_timer = self.after(_PRIVATE_SECONDS, mail.SaveNow())

    async def _change_webhooks(self, request: mail.Webhooks) -> None:
        await self._admit(request.owner)
        ledger = self._ledger
        if request.add is not None or request.remove is not None:
            # A task that was loaded after its end has not needed its session until now.
            ledger.epoch = ledger.epoch or await self._services.writer.ask(
                Claim(ledger.record.session)
            )
            ledger.change_webhooks(request.add, request.remove)
        self._answer(request, ledger.record.webhooks)

    def _nudge_couriers(self, write: Write) -> None:
        for webhook_id in {id for id, _ in write.notifications}:
            with suppress(ActorError):  # It has been nudged already, or will be at the next start.
                self._services.couriers[WebhookKey(self._id, webhook_id)].tell_nowait(Nudge())

    def _cancel(self, reply: Reply[Task]) -> None:
        self._audience.cancellers.append(reply)
        if self._ledger.state in TERMINAL:
            self._audience.answer_cancellers(done=False)
        elif self._reins is not None:
            self._reins.end(_CANCELED)
        else:
            if self._wants_turn:
                self._tell_session(Withdraw(self._id))
            self._settle(_CANCELED)

    # The turn.

    @property
    def _wants_turn(self) -> bool:
        return self._ledger.state in ACTIVE and self._reins is None

    @property
    def _traits(self) -> Traits:
        return traits_of(self._services.agent_of(self._ledger.record.session.owner))

    def _tell_session(self, message: Open | Enqueue | Withdraw) -> None:
        self._services.sessions[self._ledger.record.session].tell_nowait(message)

    async def _begin(self, request: mail.Begin) -> None:
        if not self._loaded:
            await self._load()
        if self._wants_turn:
            self._reins = request.reins
            self._once_safe_to_run(partial(self.defer(request).resolve, self._ledger.begin_turn()))

    def _once_safe_to_run(self, run: Callable[[], None]) -> None:
        if self._ledger.outbox.private:
            run()
        else:  # Stored as queued, it would run again after a crash, side effects and all.
            self._ledger.outbox.once_stored(run)

    def _take(self, changes: mail.Changes) -> None:
        if self._reins is None:
            raise Refused("The task was given up while its turn ran.")
        self._ledger.add_changes(changes)

    def _finish(self, outcome: mail.Outcome) -> None:
        if self._audience.cancellers and outcome.state not in TERMINAL:
            outcome = _CANCELED
        if outcome.state is TaskState.WORKING:
            self._reins = None
            self._go_public()
            self._ledger.suspend_turn()
        else:
            self._settle(outcome)

    # Answering.

    def _settle(self, outcome: mail.Outcome) -> None:
        self._reins = None
        self._ledger.settle(outcome.state, outcome.message)
        self._go_public()
        self._audience.answer_senders(outcome)
        self._audience.answer_cancellers(done=outcome.state is TaskState.CANCELED)

    def _answer(self, request: Any, value: object) -> None:
        self._ledger.outbox.answer(self.defer(request), value)

    def _go_public(self) -> None:
        self._ledger.outbox.private = False
        if self._save_timer is not None:
            self._save_timer.cancel()
            self._save_timer = None

    def _flush(self) -> None:
        if self._ledger.outbox.wants_write:
            self._services.writer.tell_nowait(Save(self._ledger.next_write(), self.ref))
