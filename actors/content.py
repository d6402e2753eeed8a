"""What people and agents say to each other, in no protocol's terms."""

import mimetypes
import os
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

T = TypeVar("T")
Metadata = dict[str, Any]

HIDDEN = "[hidden]"
"""What stands in a text for a secret."""

MAX_DEPTH = 64
"""How deeply JSON values may nest. Far deeper ones could be stored but not read back."""


_noise: list[str] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_noise.clear)


def new_id() -> str:
    """A version 7 UUID. These sort by time, so a store's indexes grow at one end."""
    try:
        noise = _noise.pop()
    except IndexError:  # In bulk, since each system call hands the GIL to the store's thread.
        batch = os.urandom(9 * 256).hex(" ", 9).split()
        _noise.extend([f"-7{each[:3]}-a{each[3:6]}-{each[6:]}" for each in batch])
        return new_id()
    return _millisecond(time.time_ns() // 1_000_000) + noise


@lru_cache(1)
def _millisecond(now: int) -> str:
    return f"{now >> 16:08x}-{now & 0xFFFF:04x}"


def check_depth(value: object, name: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [
            child
            for item in containers
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise ValueError(f"`{name}` is nested more than {MAX_DEPTH} levels deep")


def plain_json(value: T, name: str) -> T:
    """A private copy of a value from user code, as it would come back from the store."""
    copy: T = msgspec.json.decode(msgspec.json.encode(value))
    check_depth(copy, name)
    return copy


class TextPart(Struct, frozen=True, omit_defaults=True, gc=False, tag="text"):
    text: str
    media_type: str | None = None
    name: str | None = None
    metadata: Metadata | None = None


class FilePart(Struct, frozen=True, omit_defaults=True, gc=False, tag="file"):
    """A file, given by either its `content` or its `url`."""

    content: bytes | None = None
    url: str | None = None
    media_type: str | None = None
    name: str | None = None
    metadata: Metadata | None = None

    def __post_init__(self) -> None:
        if (self.content is None) == (self.url is None):
            raise ValueError("a file part needs exactly one of `content` and `url`")


class DataPart(Struct, frozen=True, omit_defaults=True, gc=False, tag="data"):
    """Any JSON value."""

    data: Any
    media_type: str | None = None
    name: str | None = None
    metadata: Metadata | None = None


Part = TextPart | FilePart | DataPart


Content = str | Part
"""What user code may pass for a part."""


def as_parts(content: Iterable[Content]) -> tuple[Part, ...]:
    """Parts from user code, checked and copied, so that the store cannot choke on them later."""
    return tuple(_checked(TextPart(item) if isinstance(item, str) else item) for item in content)


def _checked(part: Part) -> Part:
    if not isinstance(part, Part):
        raise TypeError(f"expected str, TextPart, FilePart or DataPart, got {type(part).__name__}")
    if isinstance(part, FilePart) and isinstance(part.content, str):
        raise TypeError("a file's content must be bytes, not str")
    copy = msgspec.json.decode(msgspec.json.encode(part), type=type(part))
    check_depth(copy.metadata, "metadata")
    if isinstance(copy, DataPart):
        check_depth(copy.data, "data")
    return copy


def media_type_of(part: Part) -> str:
    if isinstance(part, TextPart):
        return "text/plain"
    if isinstance(part, DataPart):
        return "application/json"
    declared = (part.media_type or "").partition(";")[0].strip().lower()
    return declared or mimetypes.guess_type(part.name or "")[0] or "application/octet-stream"


def size_of(parts: Iterable[Part]) -> int:
    """Roughly how many bytes they hold."""
    size = 0
    for part in parts:
        if type(part) is TextPart:
            size += len(part.text)
        elif type(part) is FilePart and part.content is not None:
            size += len(part.content)
        else:
            size += len(msgspec.json.encode(part))
    return size


def text_of(parts: Iterable[Part]) -> str:
    """The text parts, one to a line."""
    return "\n".join([part.text for part in parts if isinstance(part, TextPart)])


class Message(Struct, frozen=True, omit_defaults=True, gc=False, tag="message"):
    id: str
    role: Literal["user", "agent"]
    parts: tuple[Part, ...]
    metadata: Metadata | None = None
    reference_task_ids: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    request_metadata: Metadata | None = None
    """Of the request that carried the message."""
    idempotency_key: str | None = None

    @property
    def text(self) -> str:
        return text_of(self.parts)


def agent_message(*content: Content) -> Message:
    return Message(new_id(), "agent", as_parts(content))


class Artifact(Struct, frozen=True, omit_defaults=True, gc=False):
    """One result of a task."""

    id: str
    parts: tuple[Part, ...]
    name: str | None = None
    description: str | None = None
    metadata: Metadata | None = None

    @property
    def text(self) -> str:
        return text_of(self.parts)
