"""The HTTP+JSON binding of A2A 1.0, over the same operations as JSON-RPC."""

from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec

from tercet.actors.errors import Unavailable
from tercet.actors.kernel import ActorError, Refused
from tercet.actors.storage.records import Owner

from .. import jsonrpc
from ..http.access import Access
from ..http.exchange import Exchange, Headers, HttpError
from ..http.router import RETRY_SOON, Routes
from ..http.settings import ServerSettings
from ..jsonrpc import INVALID_PARAMS, RpcError
from . import binding
from .errors import Code, as_rpc_error
from .operations import Invocation, Operation, Operations, Stream
from .v1 import V1

_CONFIGS = "/tasks/*/pushNotificationConfigs"

# Each operation, with the parameters that the stars of its path stand for.
_ROUTES: dict[tuple[str, str], tuple[Operation, tuple[str, ...]]] = {
    ("POST", "/message:send"): (Operations.send, ()),
    ("POST", "/message:stream"): (Operations.stream, ()),
    ("GET", "/tasks"): (Operations.list, ()),
    ("POST", "/tasks/*:cancel"): (Operations.cancel, ("id",)),
    ("POST", "/tasks/*:subscribe"): (Operations.subscribe, ("id",)),
    ("GET", "/tasks/*:subscribe"): (Operations.subscribe, ("id",)),
    ("GET", "/tasks/*"): (Operations.get, ("id",)),
    ("POST", _CONFIGS): (Operations.set_webhook, ("taskId",)),
    ("GET", _CONFIGS): (Operations.list_webhooks, ("taskId",)),
    ("GET", f"{_CONFIGS}/*"): (Operations.get_webhook, ("taskId", "id")),
    ("DELETE", f"{_CONFIGS}/*"): (Operations.delete_webhook, ("taskId", "id")),
    ("GET", "/extendedAgentCard"): (Operations.extended_card, ()),
}

_PRECONDITION = (400, "FAILED_PRECONDITION")
_STATUSES: dict[int, tuple[int, str]] = {
    **dict.fromkeys(Code, _PRECONDITION),
    Code.TASK_NOT_FOUND: (404, "NOT_FOUND"),
    Code.CONTENT_TYPE_NOT_SUPPORTED: (400, "INVALID_ARGUMENT"),
    jsonrpc.INTERNAL_ERROR: (500, "INTERNAL"),
}
_NOT_STRINGS = ("historyLength", "pageSize", "includeArtifacts")


class RestServer:
    def __init__(
        self, operations: Operations, agent: str, access: Access, settings: ServerSettings
    ) -> None:
        self._operations = operations
        self._agent = agent
        self._access = access
        self._settings = settings

    def routes(self) -> Routes:
        return {route: partial(self._call, *target) for route, target in _ROUTES.items()}

    async def _call(self, operation: Operation, names: tuple[str, ...], exchange: Exchange) -> None:
        try:
            owner = Owner(self._agent, self._access.caller(exchange))
            binding.check_version(exchange, ["1.0"])
            params = await self._parameters(exchange) | dict(
                zip(names, exchange.stars, strict=True)
            )
            result = await operation(self._operations, Invocation(owner, V1, params, exchange))
            if isinstance(result, Stream):
                keepalive = self._settings.keepalive_interval
                await binding.send_stream(exchange, result, V1, _bare, _failure_frame, keepalive)
            else:
                await _respond(exchange, result)
        except HttpError as error:
            name = "UNAUTHENTICATED" if error.status == 401 else "INVALID_ARGUMENT"
            await _respond(
                exchange, _error(error.status, name, str(error)), error.status, error.headers
            )
        except (RpcError, Refused, ActorError) as error:
            status, body = _failure(error)
            await _respond(exchange, body, status, RETRY_SOON if status == 503 else ())

    async def _parameters(self, exchange: Exchange) -> dict[str, Any]:
        params: dict[str, Any] = V1.normalize(exchange.query)
        for name in params.keys() & _NOT_STRINGS:
            try:
                params[name] = msgspec.json.decode(params[name].lower(), type=int | bool)
            except ValueError:
                raise RpcError(
                    INVALID_PARAMS, f"Invalid params: `{name}` has the wrong type."
                ) from None
        if exchange.scope["method"] != "POST":
            return params
        if not (body := await exchange.body(self._settings.max_body_bytes)):
            return params
        try:
            binding.check_media_type(exchange)
        except RpcError as error:
            raise _WrongMediaType(error.code, str(error)) from None
        fields = V1.normalize(jsonrpc.as_params(jsonrpc.parse(body), dict[str, Any]))
        return {**params, **fields}


class _WrongMediaType(RpcError):
    """Of the request itself, for which HTTP has a status, and not of one of its parts."""


def _bare(item: object) -> object:
    return item


def _error(status: int, name: str, message: str, details: object = ()) -> dict[str, object]:
    return {"error": {"code": status, "status": name, "message": message, "details": details}}


def _failure(error: RpcError | Refused | ActorError) -> tuple[int, object]:
    explained = as_rpc_error(error)
    status, name = _STATUSES.get(explained.code, (400, "INVALID_ARGUMENT"))
    if isinstance(error, Unavailable | ActorError):
        status, name = 503, "UNAVAILABLE"
    elif isinstance(error, _WrongMediaType):
        status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE.value
    return status, _error(status, name, str(explained), explained.data or ())


def _failure_frame(error: Refused | ActorError) -> bytes:
    return b"event: error\ndata: %b\n\n" % msgspec.json.encode(_failure(error)[1])


async def _respond(
    exchange: Exchange, body: object, status: int = 200, headers: Headers = ()
) -> None:
    """In the media type that the client uses: 1.0.1 has its own, and 1.0.0 plain JSON."""
    own = b"application/a2a+json"
    wanted = exchange.headers.get(b"accept", b"") + exchange.headers.get(b"content-type", b"")
    media_type = own if own in wanted else b"application/json"
    await exchange.respond(
        status, msgspec.json.encode(body), [(b"content-type", media_type), *headers]
    )
