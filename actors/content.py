"""What people and agents say to each other, in no protocol's terms."""

import os
import time
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

Metadata = dict[str, Any]


def new_id() -> str:
    """A version 7 UUID. These sort by time, so a store's indexes grow at one end."""
    digits = f"{time.time_ns() // 1_000_000:012x}{os.urandom(9).hex()}"
    return f"{digits[:8]}-{digits[8:12]}-7{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"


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

    @property
    def text(self) -> str:
        return text_of(self.parts)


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
