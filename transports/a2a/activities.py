"""Activities as A2A has room for them: `working` statuses, with words for people and metadata."""

from typing import Any

import msgspec
from msgspec.structs import replace

from tercet.actors import activity as acts
from tercet.actors.content import Message, TextPart
from tercet.actors.events import StatusUpdate
from tercet.actors.lifecycle import TaskState

_MARKS = {"pending": "[ ]", "in_progress": "[~]", "completed": "[x]"}


def as_status(activity: acts.Activity, message_id: str) -> StatusUpdate | None:
    """None for what callers need not hear of. The status has no time, since it is not stored."""
    if (words := _in_words(activity)) is None:
        return None
    metadata = {"tercet": _as_json(activity)}
    return StatusUpdate(
        TaskState.WORKING, 0, Message(message_id, "agent", (TextPart(words),), metadata)
    )


def _in_words(activity: acts.Activity) -> str | None:
    match activity:
        case acts.Thought(text) | acts.ToolOutput(_, text) | acts.Notice(text):
            return text
        case acts.ToolUpdate(status=status, title=title):
            return f"{title}: {status}"
        case acts.Plan(todos):
            return "\n".join(f"{_MARKS[todo.status]} {todo.content}" for todo in todos)
        case acts.Approval(title=title):
            return f"{title}: waiting for the operator's approval"
        case acts.Delegated(name, _, state, text, inner):
            words = state or text if inner is None else _in_words(inner)
            return None if words is None else f"[{name}] {words}"
    return None


def _as_json(activity: acts.Activity) -> Any:
    if isinstance(activity, acts.Delegated) and activity.activity is not None:
        return _as_json(replace(activity, activity=None)) | {
            "activity": _as_json(activity.activity)
        }
    if isinstance(activity, acts.ToolUpdate):
        activity = replace(activity, change=None)  # Two whole files. The result has the diff.
    fields = msgspec.to_builtins(activity)
    if "arguments" in fields:
        # As text, since protobuf clients fail on the deep values and huge numbers of a model.
        fields["arguments"] = msgspec.json.encode(fields["arguments"]).decode()
    return fields
