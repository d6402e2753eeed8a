"""The blackboard's limits, and the checks on what goes in."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from ..content import check_depth
from ..errors import InvalidRequest
from ..kernel import Refused

DEFAULT_WORKSPACE = "default"
DEFAULT_TTL_SECONDS = 3600

MAX_VALUE_BYTES = 262_144
MAX_MESSAGE_BYTES = 16_384
MAX_NAME_LENGTH = 1024
MAX_AWAITED_KEYS = 100
BROADCASTS_KEPT = 50
PAGE = 200
PAGE_BYTES = 1024 * 1024

BATCH = 256
"""How many waiters are woken, or entries removed, before other work gets its turn."""

Positive = Annotated[int, Meta(ge=1)]


class BoardLimits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `[board]` table of the settings."""

    max_keys: Positive = 250_000
    max_bytes: Positive = 256 * 1024 * 1024
    max_topics: Positive = 10_000
    max_workspaces: Positive = 1000


class BoardFull(Refused):
    """The write would pass a limit. Nothing was stored, and nothing evicted."""


def check_name(field: str, name: object, *, may_be_blank: bool = False) -> None:
    if not isinstance(name, str):
        raise InvalidRequest(f"`{field}` must be a string, not {_json_type(name)}.")
    if not (may_be_blank or name.strip()):
        raise InvalidRequest(f"`{field}` must not be blank.")
    if len(name) > MAX_NAME_LENGTH:
        raise InvalidRequest(f"`{field}` is over the limit of {MAX_NAME_LENGTH} characters.")
    check_size(field, name, 4 * MAX_NAME_LENGTH)


def check_size(field: str, value: str | bytes, limit: int) -> None:
    try:
        size = len(value.encode() if isinstance(value, str) else value)
    except UnicodeEncodeError:
        raise InvalidRequest(f"`{field}` is not valid Unicode.") from None
    if size > limit:
        raise InvalidRequest(f"`{field}` has {size} bytes, and the limit is {limit}.")


def encode_payload(payload: Any) -> Raw:
    try:
        json = msgspec.json.encode(payload)
        check_size("payload", payload if isinstance(payload, str) else json, MAX_VALUE_BYTES)
        if not isinstance(payload, str):
            check_depth(msgspec.json.decode(json), "payload")
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"`payload` cannot be stored as JSON: {error}.") from None
    return Raw(json)


def type_of(json: Raw) -> str:
    kinds = {b'"': "string", b"{": "object", b"[": "array", b"t": "boolean", b"f": "boolean"}
    first = bytes(memoryview(json)[:1])
    return "null" if first == b"n" else kinds.get(first, "number")


def _json_type(value: object) -> str:
    try:
        return type_of(Raw(msgspec.json.encode(value)))
    except (TypeError, ValueError, RecursionError):
        return type(value).__name__
