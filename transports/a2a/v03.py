"""The wire shapes of A2A 0.3, which also serve 0.2."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from tercet.actors import content, events
from tercet.actors.content import DataPart, FilePart, TextPart, check_depth
from tercet.actors.lifecycle import TaskState

from ..jsonrpc import as_params
from . import dialect
from .dialect import Annotable, SendRequest, Wire, from_base64, to_base64


class File(Wire):
    bytes: str | None = None
    uri: str | None = None
    name: str | None = None
    mime_type: str | None = None


class Part(Annotable):
    kind: Literal["text", "file", "data"] | None = None
    text: str | None = None
    file: File | None = None
    data: dict[str, Any] | None = None


class Message(dialect.Message, tag="message", tag_field="kind"):
    role: Literal["user", "agent"]
    parts: Annotated[list[Part], Meta(min_length=1)]


class Configuration(dialect.Configuration):
    blocking: bool | None = None
    push_notification_config: dict[str, Any] | None = None


class SendParams(Annotable):
    message: Message
    configuration: Configuration | None = None


class Task(dialect.Task, tag="task", tag_field="kind"):
    pass


class StatusUpdate(dialect.StatusUpdate, tag="status-update", tag_field="kind"):
    final: bool


class ArtifactUpdate(dialect.ArtifactUpdate, tag="artifact-update", tag_field="kind"):
    pass


class Version03(dialect.Dialect[Part]):
    version = "0.3"
    message_type = Message
    task_type = Task
    roles = {"user": "user", "agent": "agent"}
    without_waiting = Configuration(blocking=False)
    state_names = {state: state.value for state in TaskState}
    states = {"unknown": None, **{state.value: state for state in TaskState}}

    def read_send(self, params: Any) -> SendRequest:
        send = as_params(params, SendParams)
        configuration = send.configuration or Configuration()
        return SendRequest(
            message=self.read_message(send.message, send.metadata),
            context_id=send.message.context_id,
            task_id=send.message.task_id,
            blocking=configuration.blocking is not False,
            history_length=configuration.history_length,
            push_config=configuration.push_notification_config,
        )

    def read_part(self, part: Part) -> content.Part:
        match part:
            case Part(kind="text" | None, text=str(text), file=None, data=None):
                return TextPart(text, metadata=part.metadata)
            case Part(kind="data" | None, text=None, file=None, data=dict(data)):
                check_depth(data, "data")
                return DataPart(data, metadata=part.metadata)
            case Part(kind="file" | None, text=None, file=File() as file, data=None):
                if (file.bytes is None) == (file.uri is None):
                    raise ValueError("A file needs exactly one of `bytes` and `uri`")
                raw = None if file.bytes is None else from_base64(file.bytes, "file.bytes")
                return FilePart(raw, file.uri, file.mime_type, file.name, part.metadata)
        raise ValueError(
            "A part needs exactly one of `text`, `file` and `data`, as its `kind` says"
        )

    def write_part(self, part: content.Part) -> Part:
        if isinstance(part, TextPart):
            return Part("text", part.text, metadata=part.metadata)
        if isinstance(part, FilePart):
            file = File(to_base64(part.content), part.url, part.name, part.media_type)
            return Part("file", file=file, metadata=part.metadata)
        # This generation's data parts hold objects only.
        data = part.data if isinstance(part.data, dict) else {"value": part.data}
        return Part("data", data=data, metadata=part.metadata)

    def write_direct(self, message: content.Message, context_id: str) -> object:
        return self.write_message(message, None, context_id)

    def write_event(
        self, event: dialect.Item, task_id: str, context_id: str, final: bool
    ) -> object:
        if isinstance(event, events.ArtifactUpdate):
            artifact = self.write_artifact(event.artifact)
            return ArtifactUpdate(task_id, context_id, artifact, event.append, event.last_chunk)
        if isinstance(event, events.Task):
            return self.write_task(event)
        status = self.write_status(event, task_id, context_id)
        return StatusUpdate(task_id, context_id, status, final, metadata=dialect.usage_of(event))


V03 = Version03()
