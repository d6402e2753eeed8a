"""What the two generations of A2A have in common, and what each must supply."""

from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from msgspec import Meta, Struct

from tercet.actors import content, events
from tercet.actors.content import Metadata, check_depth
from tercet.actors.lifecycle import TaskState
from tercet.actors.timestamps import format_time

from ..jsonrpc import INVALID_PARAMS, RpcError

P = TypeVar("P")
Item = events.Task | events.StatusUpdate | events.ArtifactUpdate
"""What a stream can carry."""
Count = Annotated[int, Meta(ge=0)]
PageSize = Annotated[int, Meta(ge=1, le=100)]
Name = Annotated[str, Meta(min_length=1)]

SAFE_RETRIES = {
    "uri": "urn:tercet:a2a:safe-retries:1",
    "description": "A send repeated with its Idempotency-Key header gives the first task, and a "
    "subscription with a Last-Event-ID header goes on after that event or starts with the task.",
}
"""An optional extension in a card. It needs no activation."""


class Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    """Unknown fields are ignored, as both generations ask."""


class Annotable(Wire, kw_only=True):
    metadata: Metadata | None = None

    def __post_init__(self) -> None:
        if self.metadata:
            check_depth(self.metadata, "metadata")


class SendRequest(Struct, gc=False):
    """A send in neither generation's words."""

    message: content.Message
    context_id: str | None
    task_id: str | None
    blocking: bool
    history_length: int | None
    push_config: dict[str, Any] | None


class TaskParams(Wire):
    id: str | None = None
    task_id: str | None = None
    """What some clients send in place of `id`."""
    history_length: Count | None = None

    def __post_init__(self) -> None:
        if not (self.id or self.task_id):
            raise ValueError("Object missing required field `id`")

    @property
    def target(self) -> str:
        return self.id or self.task_id or ""


class ListParams(Wire):
    context_id: str | None = None
    status: str | int | None = None
    page_size: PageSize | None = None
    limit: PageSize | None = None
    """What some clients send in place of `pageSize`."""
    page_token: str | None = None
    history_length: Count | None = None
    status_timestamp_after: Annotated[datetime, Meta(tz=True)] | None = None
    include_artifacts: bool | None = None


class Message(Annotable):
    """Each generation narrows `role` and `parts`."""

    message_id: Name
    role: Any
    parts: list[Any]
    context_id: str | None = None
    task_id: str | None = None
    reference_task_ids: tuple[str, ...] | None = None
    extensions: tuple[str, ...] | None = None


class Configuration(Wire):
    history_length: Count | None = None
    accepted_output_modes: list[str] | None = None


class Artifact(Wire, Generic[P]):
    artifact_id: str
    parts: list[P]
    name: str | None = None
    description: str | None = None
    metadata: Metadata | None = None


class Status(Wire):
    state: str
    timestamp: str | None = None
    message: Message | None = None


class Task(Wire):
    id: str
    context_id: str
    status: Status
    artifacts: list[Artifact[Any]] = []
    history: list[Message] = []
    metadata: Metadata | None = None


class StatusUpdate(Annotable):
    task_id: str
    context_id: str
    status: Status


class ArtifactUpdate(Wire):
    task_id: str
    context_id: str
    artifact: Artifact[Any]
    append: bool
    last_chunk: bool


class Dialect(ABC, Generic[P]):
    """Translates between one generation's wire shapes and the runtime's own."""

    version: ClassVar[str]
    message_type: ClassVar[type[Message]]
    task_type: ClassVar[type[Task]]
    roles: ClassVar[Mapping[str, str]]
    without_waiting: ClassVar[Configuration]
    """What a client sends to have its task back at once."""
    state_names: ClassVar[Mapping[TaskState, str]]
    states: ClassVar[Mapping[str | int, TaskState | None]]
    """By every spelling. None stands for "unspecified"."""

    def normalize(self, params: Any) -> Any:
        """The parameters in the spelling that the wire structs use."""
        return params

    @abstractmethod
    def read_send(self, params: Any) -> SendRequest: ...

    @abstractmethod
    def read_part(self, part: P) -> content.Part:
        """Raises `ValueError` for a part that makes no sense."""

    @abstractmethod
    def write_part(self, part: content.Part) -> P: ...

    @abstractmethod
    def write_direct(self, message: content.Message, context_id: str) -> object: ...

    @abstractmethod
    def write_event(self, event: Item, task_id: str, context_id: str, final: bool) -> object: ...

    def read_message(self, message: Message, request_metadata: Metadata | None) -> content.Message:
        parts: list[content.Part] = []
        try:
            for part in message.parts:
                parts.append(self.read_part(part))
        except ValueError as error:
            place = f"params.message.parts[{len(parts)}]"
            raise RpcError(INVALID_PARAMS, f"Invalid params: {error} - at `{place}`.") from None
        return content.Message(
            message.message_id,
            "user",  # Agents that call agents use either role.
            tuple(parts),
            message.metadata,
            message.reference_task_ids or (),
            message.extensions or (),
            request_metadata,
        )

    def write_task(self, task: events.Task) -> Task:
        id, context_id = task.id, task.context_id
        return self.task_type(
            id,
            context_id,
            self.write_status(task.status, id, context_id),
            [self.write_artifact(artifact) for artifact in task.artifacts],
            [self.write_message(message, id, context_id) for message in task.history],
            usage_of(task.status),
        )

    def write_status(self, status: events.StatusUpdate, task_id: str, context_id: str) -> Status:
        wire = Status(self.state_names[status.state], format_time(status.at) if status.at else None)
        if status.message is not None:
            wire.message = self.write_message(status.message, task_id, context_id)
        return wire

    def write_message(
        self, message: content.Message, task_id: str | None, context_id: str | None
    ) -> Message:
        return self.message_type(
            message.id,
            self.roles[message.role],
            [self.write_part(part) for part in message.parts],
            context_id,
            task_id,
            message.reference_task_ids or None,
            message.extensions or None,
            metadata=message.metadata,
        )

    def write_artifact(self, artifact: content.Artifact) -> Artifact[P]:
        parts = [self.write_part(part) for part in artifact.parts]
        return Artifact(artifact.id, parts, artifact.name, artifact.description, artifact.metadata)


def usage_of(status: events.StatusUpdate) -> Metadata | None:
    return None if status.usage is None else {"tercet": status.usage}


def from_base64(text: str, field: str) -> bytes:
    """Either alphabet, padded or not, on one line or many: clients send them all."""
    digits = "".join(text.split()).rstrip("=")
    try:
        return b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True)
    except ValueError:
        raise ValueError(f"`{field}` is not base64") from None


def to_base64(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()
