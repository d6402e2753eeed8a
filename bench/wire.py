"""A2A 1.0 requests, and as much of the replies as the checks read."""

import re

import msgspec
from msgspec import Struct

from bench.measure import RoundFailed


class _Wire(Struct, rename="camel", gc=False):
    pass


class Part(_Wire):
    text: str


class Artifact(_Wire):
    artifact_id: str
    parts: list[Part]


class Status(_Wire):
    state: str


class Task(_Wire):
    status: Status
    artifacts: list[Artifact] = []


class StatusUpdate(_Wire):
    status: Status


class ArtifactUpdate(_Wire):
    artifact: Artifact
    append: bool = False


class Result(_Wire):
    task: Task | None = None
    status_update: StatusUpdate | None = None
    artifact_update: ArtifactUpdate | None = None


class _Response(_Wire):
    id: int
    result: Result


_decode = msgspec.json.Decoder(_Response).decode
_event_data = re.compile(rb"\ndata:(.*)").findall


def request(method: str, number: int, text: str, context_id: str | None = None) -> bytes:
    message = {"messageId": f"m-{number}", "role": "ROLE_USER", "parts": [{"text": text}]}
    if context_id is not None:
        message["contextId"] = context_id
    return msgspec.json.encode(
        {"jsonrpc": "2.0", "id": number, "method": method, "params": {"message": message}}
    )


def result(body: bytes, number: int) -> Result:
    """The result in a response to the request `number`."""
    try:
        response = _decode(body)
    except msgspec.DecodeError as error:
        raise RoundFailed(f"not a result ({error}): {body[:300]!r}") from error
    if response.id != number:
        raise RoundFailed(f"request {number} got the reply to request {response.id}")
    return response.result


def events(body: bytes, number: int) -> list[Result]:
    """The results in an event stream that answers the request `number`."""
    found = _event_data(b"\n" + body)
    if not found:
        raise RoundFailed(f"not an event stream: {body[:300]!r}")
    return [result(data, number) for data in found]


def expect_completed(status: Status) -> None:
    if status.state != "TASK_STATE_COMPLETED":
        raise RoundFailed(f"the task ended in {status.state}")
