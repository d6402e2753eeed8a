"""A loaded task: its record, contents and events, kept in step with each other and the store."""

from msgspec.structs import replace

from ..activity import Activity, UsageReport
from ..clock import Clock
from ..content import Artifact, Message, TextPart, size_of
from ..errors import InvalidRequest
from ..events import REPLY, ArtifactUpdate, StatusUpdate, Task
from ..lifecycle import TRANSITIONS, TaskState
from ..storage.records import LogEntry, TaskRecord, Webhook, Write
from .contents import Contents
from .feed import Feed
from .messages import Brief, Changes
from .outbox import Outbox

MAX_WEBHOOKS = 10


class Ledger:
    def __init__(
        self, record: TaskRecord, contents: Contents, epoch: int, feed_name: str, clock: Clock
    ) -> None:
        self.record = record
        self.state = record.status.state
        self.contents = contents
        self.feed = Feed(feed_name, record.session.context_id)
        self.outbox = Outbox(self.feed)
        self.keep_session = False
        self.epoch = epoch
        self._clock = clock
        self._reply_open = False
        self._notifications: list[tuple[str, StatusUpdate]] = []
        self._session_log: list[LogEntry] = []
        self._session_state: bytes | None = None

    def snapshot(self) -> Task:
        return self.contents.snapshot(self.record)

    def add_message(self, message: Message) -> None:
        self.contents.history.append(message)
        self.outbox.note_change()

    def add_artifact(self, update: ArtifactUpdate) -> None:
        update = self.contents.add(update)
        if update.artifact.id == REPLY:
            self._reply_open = update.append or not update.last_chunk
        else:
            self.outbox.note_change()
        self.outbox.announce(update, size_of(update.artifact.parts))

    def add_activity(self, activity: Activity, size: int) -> None:
        if isinstance(activity, UsageReport):
            self.record = replace(self.record, status=replace(self.record.status, usage=activity))
        self.outbox.announce(activity, size)

    def add_changes(self, changes: Changes) -> None:
        self._session_log += changes.log
        self._session_state = changes.state or self._session_state
        if changes.reply_kept != self.record.reply_kept:
            self.record = replace(self.record, reply_kept=changes.reply_kept)
        self.outbox.note_change()

    def change_webhooks(self, add: Webhook | None, remove: str | None = None) -> None:
        kept = [each for each in self.record.webhooks if each.id != (add.id if add else remove)]
        if add is not None and len(kept) >= MAX_WEBHOOKS:
            raise InvalidRequest(f"A task may have {MAX_WEBHOOKS} push notification configs.")
        self.record = replace(self.record, webhooks=(*kept, add) if add else tuple(kept))
        self.outbox.note_change()

    def move(self, state: TaskState, message: Message | None = None) -> None:
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"a task cannot go from {self.state} to {state}")
        status = StatusUpdate(state, self._clock.now(), message, self.record.status.usage)
        self.record, self.state = replace(self.record, status=status), state
        for webhook in self.record.webhooks:
            self._notifications.append((webhook.id, status))
        self.outbox.note_change()
        self.outbox.announce(status, size_of(message.parts) if message else 0)

    def begin_turn(self) -> Brief:
        record, resumed = self.record, self.state is TaskState.WORKING
        reply = self.snapshot().text if self.contents.artifact_ids else ""
        if resumed:
            self.record = replace(record, tries=record.tries + 1)
        else:
            length = len(reply)
            self.record = replace(record, tries=1, reply_before_turn=length, reply_kept=length)
        self.move(TaskState.WORKING)
        if resumed and len(reply) > record.reply_before_turn:
            # Back to what the log accounts for. The turn is about to say the rest anew.
            reply = reply[: record.reply_kept]
            self.add_artifact(ArtifactUpdate(Artifact(REPLY, (TextPart(reply),), REPLY)))
        return Brief(self.record, self.contents.unanswered(), reply, resumed)

    def suspend_turn(self) -> None:
        self.record = replace(self.record, tries=self.record.tries - 1)

    def settle(self, state: TaskState, message: Message | None) -> None:
        if self._reply_open:
            # Some clients keep only a last chunk, so it holds the whole text.
            self._reply_open = False
            self.outbox.note_change()
            self.outbox.announce(ArtifactUpdate(self.contents.artifacts()[0], last_chunk=True))
        self.move(state, message)
        self.feed.end_streams_here()

    def next_write(self) -> Write:
        """Everything that has changed since the last. It is in flight from now on."""
        contents = self.contents
        record = replace(
            self.record,
            message_count=len(contents.history),
            artifact_count=len(contents.artifact_ids),
        )
        write = Write(
            self.epoch,
            record.session,
            record.status.at,
            record,
            contents.take_unsaved(),
            self._session_log,
            self._session_state,
            self.keep_session,
            None,
            self._notifications,
        )
        self._session_log, self._session_state, self._notifications = [], None, []
        self.outbox.writing(write)
        return write
