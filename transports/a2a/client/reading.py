"""Another agent's answers, as the runtime's own types.

Servers leave out required fields, write nulls and mix the generations' spellings. So an answer is
read by its shape, whichever version was asked for, and what is missing gets a harmless default.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tercet.actors.activity import UsageReport
from tercet.actors.content import Artifact, DataPart, Message, Part, TextPart, check_depth
from tercet.actors.events import REPLY, ArtifactUpdate, StatusUpdate, Task
from tercet.actors.lifecycle import TaskState
from tercet.actors.tasks.contents import merge

from .. import dialect, v03, v1
from .errors import BadAnswer

T = TypeVar("T")
RemoteEvent = Task | StatusUpdate | ArtifactUpdate | Message

_STATES = {
    **v03.V03.states,
    **v1.V1.states,
    "cancelled": TaskState.CANCELED,
    "TASK_STATE_CANCELLED": TaskState.CANCELED,
}
_NO_STATUS = dialect.Status("unknown")


class RemoteTask(Task, frozen=True):
    @property
    def text(self) -> str:
        """The reply. Other makers' agents mark no artifact as that, so it is all of them."""
        if self.artifacts and self.artifacts[0].id == REPLY:
            return super().text
        return "\n".join(filter(None, map(flowing_text, self.artifacts)))


class TaskPage(Struct, frozen=True):
    tasks: tuple[Task, ...]
    next_page_token: str | None
    total: int | None


class Item(Struct, frozen=True):
    """An event, with the ids that the wire gives it."""

    event: RemoteEvent
    task_id: str | None
    context_id: str | None


class _Page(dialect.Wire):
    tasks: list[Any] = []
    next_page_token: str = ""
    total_size: int | None = None


def flowing_text(artifact: Artifact) -> str:
    """Text parts are a stream's chunks, so nothing goes between them."""
    return "".join([part.text for part in artifact.parts if isinstance(part, TextPart)])


def as_wire(fields: Any, kind: type[T], **overrides: Any) -> T:
    return msgspec.convert(_present(fields) | overrides, kind)


def read_item(answer: Any) -> Item:
    return _checked(_item, answer)


def read_task(answer: Any) -> Task:
    if not isinstance(task := read_item(answer).event, Task):
        raise BadAnswer("The agent answered with something other than a task.")
    return task


def read_page(answer: Any) -> TaskPage:
    page = _checked(lambda fields: as_wire(fields, _Page), answer)
    tasks = tuple(map(read_task, page.tasks))
    return TaskPage(tasks, page.next_page_token or None, page.total_size)


def _checked(read: Callable[[Any], T], answer: Any) -> T:
    try:
        return read(answer)
    except (msgspec.ValidationError, ValueError, TypeError) as error:
        raise BadAnswer(f"The agent's answer is not A2A: {str(error)[:300]}.") from None


def _present(fields: Any) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise ValueError(f"expected an object, got {type(fields).__name__}")
    return {name: value for name, value in v1.in_camel_case(fields).items() if value is not None}


def _item(answer: Any) -> Item:
    fields = _present(answer)
    for wrapper in ("task", "message", "statusUpdate", "artifactUpdate"):
        if wrapper in fields:
            fields = _present(fields[wrapper])
            break
    event: RemoteEvent
    if "artifact" in fields:
        append, last = fields.get("append") is True, fields.get("lastChunk") is True
        event = ArtifactUpdate(_artifact(fields["artifact"], 0), append, last)
    elif "id" in fields and ("status" in fields or "state" in fields) and "taskId" not in fields:
        task = _task(fields)
        return Item(task, task.id, task.context_id)
    elif "status" in fields:
        event = _status(fields["status"], fields.get("metadata"))
    elif "parts" in fields or "messageId" in fields:
        event = _message(fields)
    else:
        raise ValueError("it is no task, message or update")
    ids = msgspec.convert([fields.get("taskId"), fields.get("contextId")], list[str | None])
    return Item(event, ids[0] or None, ids[1] or None)


def _task(fields: dict[str, Any]) -> Task:
    shell = {"status": _NO_STATUS, "artifacts": [], "history": []}
    wire = as_wire({"contextId": ""} | fields, dialect.Task, **shell)
    # In dsh-a2a's listing the state stands alone, and these two are counts.
    artifacts, history = (
        found if isinstance(found := fields.get(name), list) else []
        for name in ("artifacts", "history")
    )
    return RemoteTask(
        wire.id,
        wire.context_id,
        _status(fields.get("status") or {"state": fields.get("state")}, wire.metadata),
        tuple(_artifact(each, number) for number, each in enumerate(artifacts)),
        tuple(map(_message, history)),
    )


def _status(status: Any, metadata: Any) -> StatusUpdate:
    fields = _present(status)
    if (name := fields.get("state", 0)) not in _STATES:
        raise ValueError(f"{name!r} is no task state")
    message = _message(fields["message"]) if fields.get("message") else None
    state = _STATES[name] or TaskState.WORKING
    return StatusUpdate(state, _time(fields.get("timestamp")), message, _usage(metadata))


def _time(timestamp: Any) -> float:
    try:
        moment = datetime.fromisoformat(timestamp)
    except (TypeError, ValueError):
        return 0
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _usage(metadata: Any) -> UsageReport | None:
    if not isinstance(metadata, dict) or "tercet" not in metadata:
        return None
    try:
        return msgspec.convert(metadata["tercet"], UsageReport)
    except msgspec.ValidationError:
        return None


def _message(message: Any) -> Message:
    fields = {"role": "agent", "parts": []} | _present(message)
    wire = as_wire(fields, dialect.Message, messageId=fields.get("messageId") or "unnamed")
    return Message(
        wire.message_id,
        "user" if wire.role in ("user", "ROLE_USER", 1) else "agent",
        tuple(map(_part, wire.parts)),
        wire.metadata,
        wire.reference_task_ids or (),
        wire.extensions or (),
    )


def _artifact(fields: Any, place: int) -> Artifact:
    unnamed = f"artifact-{place}"
    wire = as_wire({"artifactId": unnamed, "parts": []} | _present(fields), dialect.Artifact[Any])
    check_depth(wire.metadata, "metadata")
    parts = tuple(map(_part, wire.parts))
    whole = Artifact(wire.artifact_id, parts, wire.name, wire.description, wire.metadata)
    if len(parts) < 2:
        return whole
    # Most servers keep each chunk as a part of its own. Here they are joined, as in a local task.
    return merge([ArtifactUpdate(replace(whole, parts=())), ArtifactUpdate(whole, True)])[
        0
    ].artifact


def _part(fields: Any) -> Part:
    try:
        if isinstance(fields, dict) and ("kind" in fields or "file" in fields):
            return v03.V03.read_part(as_wire(fields, v03.Part))
        return v1.V1.read_part(msgspec.convert(v1.in_camel_case(fields), v1.Part))
    except (msgspec.ValidationError, ValueError):
        check_depth(fields, "part")
        return DataPart(fields)  # Kept as it came, since it may mean something to the caller.
