"""What a caller's message means to a task: its start, a repeat, or one it cannot take."""

from ..errors import InvalidRequest, TaskNotWaiting
from ..events import StatusUpdate
from ..kernel import Refused
from ..lifecycle import PAUSED, TERMINAL, TaskState
from ..storage.records import SessionKey, TaskRecord
from .ledger import Ledger
from .messages import Reins, Submission

MAX_STEERING = 100


def new_record(submission: Submission, session: SessionKey, now: float) -> TaskRecord:
    return TaskRecord(
        submission.task_id,
        session,
        now,
        StatusUpdate(TaskState.SUBMITTED, now),
        parent=submission.parent,
        board=submission.board,
        attended=submission.attended,
        hops=submission.hops,
    )


def is_repeat(submission: Submission, ledger: Ledger) -> bool:
    """Whether the task has had this very message. Raises if its key was used for another."""
    message = submission.message
    if message.idempotency_key is not None:
        for earlier in ledger.contents.history:
            if earlier.idempotency_key == message.idempotency_key:
                same_context = submission.context_id in (None, ledger.record.session.context_id)
                if earlier.parts != message.parts or not same_context:
                    raise InvalidRequest("That Idempotency-Key was used for another message.")
                return True
    return False


def objection(
    submission: Submission, ledger: Ledger, reins: Reins | None, *, steerable: bool
) -> Refused | None:
    """To a message that would answer or steer the task."""
    id, context_id = ledger.record.id, ledger.record.session.context_id
    if submission.context_id not in (None, context_id):
        return InvalidRequest(f"The contextId is not that of task {id}: {context_id!r}.")
    if ledger.state in PAUSED:
        return None
    ending = reins is not None and reins.outcome is not None
    if ledger.state in TERMINAL or ending or not steerable:
        return TaskNotWaiting(
            f"Task {id} is {'ending its turn' if ending else ledger.state} and takes no "
            "message. Send one with its contextId and no taskId."
        )
    if len(reins.steering if reins else ledger.contents.unanswered()) >= MAX_STEERING:
        return TaskNotWaiting(f"Task {id} already has {MAX_STEERING} unread messages.")
    return None
