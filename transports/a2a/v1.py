"""The wire shapes of A2A 1.0, which are the JSON form of its protobuf messages."""

import re
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta

from tercet.actors import content, events
from tercet.actors.content import DataPart, FilePart, TextPart, check_depth
from tercet.actors.lifecycle import TaskState

from ..jsonrpc import as_params
from . import dialect
from .dialect import (
    Annotable,
    ArtifactUpdate,
    SendRequest,
    StatusUpdate,
    Task,
    Wire,
    from_base64,
    to_base64,
)

_STATE_NAMES = {state: f"TASK_STATE_{state.name}" for state in TaskState}
_STATE_NUMBERS = (
    None,
    TaskState.SUBMITTED,
    TaskState.WORKING,
    TaskState.COMPLETED,
    TaskState.FAILED,
    TaskState.CANCELED,
    TaskState.INPUT_REQUIRED,
    TaskState.REJECTED,
    TaskState.AUTH_REQUIRED,
)


class Part(Annotable):
    text: str | None = None
    raw: str | None = None
    url: str | None = None
    data: Any = UNSET
    filename: str | None = None
    media_type: str | None = None


class Message(dialect.Message):
    role: Literal["ROLE_USER", "ROLE_AGENT", 1, 2]
    parts: Annotated[list[Part], Meta(min_length=1)]


class Configuration(dialect.Configuration):
    return_immediately: bool | None = None
    task_push_notification_config: dict[str, Any] | None = None


class SendParams(Annotable):
    message: Message
    configuration: Configuration | None = None


class Payload(Wire):
    task: Task | None = None
    message: dialect.Message | None = None
    status_update: StatusUpdate | None = None
    artifact_update: ArtifactUpdate | None = None


class Version1(dialect.Dialect[Part]):
    version = "1.0"
    message_type = Message
    task_type = Task
    roles = {"user": "ROLE_USER", "agent": "ROLE_AGENT"}
    without_waiting = Configuration(return_immediately=True)
    state_names = _STATE_NAMES
    states = {
        "TASK_STATE_UNSPECIFIED": None,
        "UNRECOGNIZED": None,  # What the official JS client sends for a filter left out.
        **{name: state for state, name in _STATE_NAMES.items()},
        **dict(enumerate(_STATE_NUMBERS)),
    }

    def normalize(self, params: Any) -> Any:
        """Protobuf's JSON may also name fields in snake case. Users' own data is left alone."""
        if type(params := in_camel_case(params)) is dict:
            if "configuration" in params:
                params["configuration"] = in_camel_case(params["configuration"])
            if type(params.get("message")) is dict:
                message = params["message"] = in_camel_case(params["message"])
                if type(message.get("parts")) is list:
                    message["parts"] = [in_camel_case(part) for part in message["parts"]]
        return params

    def read_send(self, params: Any) -> SendRequest:
        send = as_params(params, SendParams)
        message, configuration = send.message, send.configuration or Configuration()
        return SendRequest(
            self.read_message(message, send.metadata),
            message.context_id,
            message.task_id,
            not configuration.return_immediately,
            configuration.history_length,
            in_camel_case(configuration.task_push_notification_config),
        )

    def read_part(self, part: Part) -> content.Part:
        given = (part.text is not None) + (part.raw is not None) + (part.url is not None)
        # Beside other content, a null `data` is an empty field. Alone, it is the value null.
        if given + (part.data is not UNSET and (part.data is not None or not given)) != 1:
            raise ValueError("A part needs exactly one of `text`, `raw`, `url` and `data`")
        about = part.media_type or None, part.filename or None, part.metadata
        if part.text is not None:
            return TextPart(part.text, *about)
        if part.raw is not None:
            return FilePart(from_base64(part.raw, "raw"), None, *about)
        if part.url is not None:
            return FilePart(None, part.url, *about)
        check_depth(part.data, "data")
        return DataPart(part.data, *about)

    def write_part(self, part: content.Part) -> Part:
        wire = Part(None, None, None, UNSET, part.name, part.media_type, metadata=part.metadata)
        if isinstance(part, TextPart):
            wire.text = part.text
        elif isinstance(part, FilePart):
            wire.raw, wire.url = to_base64(part.content), part.url
        else:
            wire.data = part.data
        return wire

    def write_direct(self, message: content.Message, context_id: str) -> Payload:
        return Payload(message=self.write_message(message, None, context_id))

    def write_event(
        self, event: dialect.Item, task_id: str, context_id: str, final: bool
    ) -> Payload:
        if isinstance(event, events.ArtifactUpdate):
            artifact = self.write_artifact(event.artifact)
            update = ArtifactUpdate(task_id, context_id, artifact, event.append, event.last_chunk)
            return Payload(artifact_update=update)
        if isinstance(event, events.Task):
            return Payload(self.write_task(event))
        status = self.write_status(event, task_id, context_id)
        return Payload(
            status_update=StatusUpdate(
                task_id, context_id, status, metadata=dialect.usage_of(event)
            )
        )


def in_camel_case(fields: Any) -> Any:
    if type(fields) is not dict or "_" not in "".join(fields):
        return fields
    return {re.sub("_(.)", lambda m: m[1].upper(), name): value for name, value in fields.items()}


V1 = Version1()
