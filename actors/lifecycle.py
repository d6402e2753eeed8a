"""The states of a task, and the moves between them."""

from enum import StrEnum


class TaskState(StrEnum):
    SUBMITTED = "submitted"
    WORKING = "working"
    INPUT_REQUIRED = "input-required"
    AUTH_REQUIRED = "auth-required"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"
    REJECTED = "rejected"


_S = TaskState

TRANSITIONS: dict[TaskState, frozenset[TaskState]] = {
    _S.SUBMITTED: frozenset({_S.WORKING, _S.CANCELED, _S.REJECTED}),
    _S.WORKING: frozenset(_S) - {_S.SUBMITTED},
    # An answer queues behind whatever turn its context is running, like any other message.
    _S.INPUT_REQUIRED: frozenset({_S.SUBMITTED, _S.CANCELED}),
    _S.AUTH_REQUIRED: frozenset({_S.SUBMITTED, _S.CANCELED}),
    _S.COMPLETED: frozenset(),
    _S.FAILED: frozenset(),
    _S.CANCELED: frozenset(),
    _S.REJECTED: frozenset(),
}

ACTIVE = frozenset(state for state, moves in TRANSITIONS.items() if _S.WORKING in moves)
"""Queued or running: the task will move on by itself."""

PAUSED = frozenset(state for state, moves in TRANSITIONS.items() if _S.SUBMITTED in moves)
"""Waiting for the caller's answer."""

TERMINAL = frozenset(state for state, moves in TRANSITIONS.items() if not moves)
