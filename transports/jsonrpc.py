"""JSON-RPC 2.0 envelopes, for every protocol that uses them."""

from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType

from tercet.actors.content import MAX_DEPTH

T = TypeVar("T")
Id = int | float | str | None

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Any = UNSET) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class Call(Struct, gc=False):
    jsonrpc: str
    method: str
    id: Id | UnsetType = UNSET
    params: Any = None


class Result(Struct, gc=False, tag="2.0", tag_field="jsonrpc"):
    id: Id
    result: Any


class Error(Struct):
    code: int
    message: str
    data: Any = UNSET


class Failure(Struct, tag="2.0", tag_field="jsonrpc"):
    id: Id
    error: Error

    @classmethod
    def of(cls, id: Id, error: RpcError) -> "Failure":
        return cls(id, Error(error.code, str(error), error.data))


def parse(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except UnicodeDecodeError:
        raise RpcError(PARSE_ERROR, "The request is not valid UTF-8.") from None
    except msgspec.DecodeError as error:
        raise RpcError(PARSE_ERROR, f"The request is not valid JSON: {error}.") from None
    except RecursionError:
        message = f"The request is nested too deeply. The limit is {MAX_DEPTH} levels."
        raise RpcError(INVALID_REQUEST, message) from None


def id_of(envelope: Any) -> Id:
    """The id to answer with, even if the rest of the request is wrong."""
    id = envelope.get("id") if isinstance(envelope, dict) else None
    return id if type(id) in (int, float, str) else None


def as_call(envelope: Any) -> Call:
    if isinstance(envelope, list):
        raise RpcError(INVALID_REQUEST, "Batches are not supported. Send one request at a time.")
    call = _convert(envelope, Call, INVALID_REQUEST, "request")
    if call.jsonrpc != "2.0":
        raise RpcError(INVALID_REQUEST, 'Invalid request: `jsonrpc` must be "2.0".')
    return call


def as_params(params: Any, kind: type[T]) -> T:
    return _convert({} if params is None else params, kind, INVALID_PARAMS, "params")


def _convert(value: Any, kind: type[T], code: int, name: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$", f"`{name}")
        if len(problem) > 400:  # It may quote the value, which may be huge.
            problem = f"{problem[:200]}…{problem[-200:]}"
        raise RpcError(code, f"Invalid {name}: {problem}.") from None
