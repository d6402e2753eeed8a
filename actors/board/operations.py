"""What can be asked of a blackboard. As JSON, these are the parameters of the tools and of HTTP.

Each checks itself when it is made, so every way in refuses the same things in the same words.
"""

import math
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from ..errors import InvalidRequest
from . import results, rules
from .rules import check_name

R = TypeVar("R")

Version = Annotated[int, Meta(ge=0, le=2**53)]
Name = Annotated[Any, Meta(extra_json_schema={"type": "string"})]
"""Checked by hand, for a better message than msgspec's."""

_PAYLOAD_TYPES = {"type": ["object", "array", "string", "number", "boolean"]}
_TIMEOUT_MS = {"type": "integer", "minimum": 1000, "maximum": 180_000}


def _says(description: str, **more: Any) -> Meta:
    return Meta(description=description, **more)


class Operation(Struct, Generic[R], frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    verb: ClassVar[str]

    @classmethod
    def parse(cls, parameters: object) -> Self:
        """Raises `InvalidRequest`. Null for an optional parameter counts as leaving it out."""
        if isinstance(parameters, dict):
            fields = cls.__struct_fields__
            optional = fields[len(fields) - len(cls.__struct_defaults__) :]
            parameters = {k: v for k, v in parameters.items() if v is not None or k not in optional}
        try:
            return msgspec.convert(parameters, cls)
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"{str(error).replace('`$.', '`')[:400]}.") from None

    def result_type(self) -> type[R]:
        raise NotImplementedError


class Publish(Operation[results.Published], frozen=True):
    """Put a value on the board that you share with other agents, and wake those who await it.

    The last write wins, unless you give `if_version`.
    """

    verb = "publish"

    topic: Name
    key: Name = None
    payload: Annotated[Any, _says("The value.", extra_json_schema=_PAYLOAD_TYPES)] = None
    payload_json: Annotated[str | None, _says("The value as JSON text, instead.")] = None
    ttl_seconds: Annotated[float | None, _says("How long it stays; 3600 by default.")] = None
    if_version: Annotated[
        Version | None,
        _says("Write only if the entry has this version, or with 0 only if there is none."),
    ] = None
    delete: Annotated[bool, _says("Remove the entry.")] = False
    all: Annotated[bool, _says("With `delete` and no key: remove all of the topic.")] = False

    def __post_init__(self) -> None:
        check_name("topic", self.topic)
        if not self.all:
            check_name("key", self.key)
        elif not self.delete or self.key is not None or self.if_version is not None:
            raise InvalidRequest("`all` goes with `delete`, and without `key` and `if_version`.")
        values = (self.payload is not None) + (self.payload_json is not None)
        if self.delete and values:
            raise InvalidRequest("`delete` takes neither `payload` nor `payload_json`.")
        if not self.delete and values != 1:
            raise InvalidRequest("Give exactly one of `payload` and `payload_json`.")
        if self.ttl_seconds is not None and not 0 <= self.ttl_seconds < math.inf:
            raise InvalidRequest("`ttl_seconds` must be a finite number, 0 or more.")

    def encoded_value(self) -> Raw:
        if self.payload_json is None:
            return rules.encode_payload(self.payload)
        try:
            return rules.encode_payload(msgspec.json.decode(self.payload_json))
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"`payload_json` is not valid JSON: {error}.") from None

    def result_type(self) -> type[results.Published]:
        return results.Published


class Read(Operation[Any], frozen=True):
    """Read the board without waiting.

    With a key, that entry. With only a topic, its keys and broadcasts. With neither, the topics.
    """

    verb = "read"

    topic: Name = None
    key: Name = None
    after_version: Annotated[Version, _says("List only keys newer than this.")] = 0
    after_cursor: Annotated[Version, _says("List only broadcasts after this.")] = 0
    after_topic: Annotated[str | None, _says("List only topics after this.")] = None
    limit: Annotated[int, Meta(ge=0, le=rules.PAGE)] = rules.PAGE

    def __post_init__(self) -> None:
        if self.topic is not None or self.key is not None:
            check_name("topic", self.topic)
        if self.key is not None:
            check_name("key", self.key)

    def result_type(self) -> type[Any]:
        if self.topic is None:
            return results.Topics
        return results.Listing if self.key is None else results.Entry


class Await(Operation[results.Awaited], frozen=True):
    """Wait until another agent publishes a key. A value that is there answers at once.

    Use this and never poll. Give one of `key`, `keys` and `after_cursor`.
    """

    verb = "await"

    topic: Name
    key: Name = None
    timeout_ms: Annotated[Any, _says("60000 by default.", extra_json_schema=_TIMEOUT_MS)] = None
    timeout_seconds: Annotated[
        Annotated[float, Meta(ge=0)] | None, _says("A timeout of any length, instead.")
    ] = None
    keys: Annotated[list[Name] | None, _says("Several keys.")] = None
    mode: Annotated[Literal["all", "any"], _says("How many of `keys`.")] = "all"
    after_version: Annotated[Version, _says("Count only values newer than this.")] = 0
    after_cursor: Annotated[Version | None, _says("Wait for broadcasts after this; 0 for any.")] = (
        None
    )

    def __post_init__(self) -> None:
        check_name("topic", self.topic)
        if (self.key is not None) + (self.keys is not None) + (self.after_cursor is not None) != 1:
            raise InvalidRequest("Give exactly one of `key`, `keys` and `after_cursor`.")
        if self.keys is not None and not 0 < len(self.keys) <= rules.MAX_AWAITED_KEYS:
            raise InvalidRequest(f"`keys` must hold 1 to {rules.MAX_AWAITED_KEYS} keys.")
        for key in self.wanted:
            check_name("key", key)

    @property
    def wanted(self) -> list[str]:
        return self.keys or ([] if self.key is None else [self.key])

    @property
    def seconds(self) -> float:
        if self.timeout_seconds is not None:
            return self.timeout_seconds
        if type(self.timeout_ms) not in (int, float) or self.timeout_ms != self.timeout_ms:
            return 60
        return float(min(max(self.timeout_ms, 1000), 180_000)) / 1000

    def result_type(self) -> type[results.Awaited]:
        return results.Awaited


class Broadcast(Operation[results.Broadcasted], frozen=True):
    """Tell every agent on the board something. They get it by peer_read or peer_await."""

    verb = "broadcast"

    sender: Name
    message: str
    topic: Name = "general"

    def __post_init__(self) -> None:
        check_name("sender", self.sender, may_be_blank=True)
        rules.check_size("message", self.message, rules.MAX_MESSAGE_BYTES)
        check_name("topic", self.channel)

    @property
    def channel(self) -> Any:
        return "general" if self.topic in ("", None) else self.topic

    def result_type(self) -> type[results.Broadcasted]:
        return results.Broadcasted


class Follow(Operation[results.Updates], frozen=True):
    """Wait for a topic's changes after a version. With no version, give the current one at once."""

    verb = "follow"

    topic: Name
    after_version: Version | None = None

    def __post_init__(self) -> None:
        check_name("topic", self.topic)

    def result_type(self) -> type[results.Updates]:
        return results.Updates


PEER_OPERATIONS: tuple[type[Operation[Any]], ...] = (Publish, Read, Await, Broadcast)
"""Each is the tool `peer_VERB`."""
