"""The JSON-RPC binding: every generation of A2A on one endpoint."""

from functools import partial
from typing import Any

import msgspec

from tercet.actors.errors import Unavailable
from tercet.actors.kernel import ActorError, Refused
from tercet.actors.storage.records import Owner

from .. import jsonrpc
from ..http.access import Access
from ..http.exchange import EVENT_STREAM, Exchange, HttpError
from ..http.router import RETRY_SOON, Routes
from ..http.settings import ServerSettings
from ..jsonrpc import INVALID_REQUEST, METHOD_NOT_FOUND, Failure, Id, Result, RpcError
from . import binding
from .card import Card
from .dialect import Dialect
from .errors import as_rpc_error
from .operations import Invocation, Operation, Operations, Stream
from .v03 import V03
from .v1 import V1

# The generations share no method name, so the name says which shapes a client speaks.
_METHODS: dict[str, tuple[Operation, Dialect[Any]]] = {
    "SendMessage": (Operations.send, V1),
    "SendStreamingMessage": (Operations.stream, V1),
    "GetTask": (Operations.get, V1),
    "ListTasks": (Operations.list, V1),
    "CancelTask": (Operations.cancel, V1),
    "SubscribeToTask": (Operations.subscribe, V1),
    "GetExtendedAgentCard": (Operations.extended_card, V1),
    "CreateTaskPushNotificationConfig": (Operations.set_webhook, V1),
    "GetTaskPushNotificationConfig": (Operations.get_webhook, V1),
    "ListTaskPushNotificationConfigs": (Operations.list_webhooks, V1),
    "DeleteTaskPushNotificationConfig": (Operations.delete_webhook, V1),
    "message/send": (Operations.send, V03),
    "message/stream": (Operations.stream, V03),
    "tasks/get": (Operations.get, V03),
    "tasks/list": (Operations.list, V03),
    "tasks/cancel": (Operations.cancel, V03),
    "tasks/resubscribe": (Operations.subscribe, V03),
    "agent/getAuthenticatedExtendedCard": (Operations.extended_card, V03),
    "agent/authenticatedExtendedCard": (Operations.fullest_card, V03),
    "tasks/pushNotificationConfig/set": (Operations.set_webhook, V03),
    "tasks/pushNotificationConfig/get": (Operations.get_webhook, V03),
    "tasks/pushNotificationConfig/list": (Operations.list_webhooks, V03),
    "tasks/pushNotificationConfig/delete": (Operations.delete_webhook, V03),
}

_STREAMING = (Operations.stream, Operations.subscribe)


class JsonRpcServer:
    def __init__(
        self,
        operations: Operations,
        agent: str,
        card: Card,
        access: Access,
        settings: ServerSettings,
    ) -> None:
        self._operations = operations
        self._versions = card.versions
        self._dialects = [V1 if version == "1.0" else V03 for version in card.versions]
        self._agent = agent
        self._card = card
        self._access = access
        self._settings = settings

    def routes(self) -> Routes:
        return {
            ("POST", "/"): self._call,
            ("GET", "/.well-known/agent-card.json"): self._card.serve,
            ("GET", "/.well-known/agent.json"): self._card.serve,
            ("GET", "/agent/authenticatedExtendedCard"): self._extended_card,
        }

    async def _extended_card(self, exchange: Exchange) -> None:
        """How 0.2 clients ask for it."""
        call = Invocation(Owner(self._agent, self._access.caller(exchange)), V03, None, exchange)
        try:
            await exchange.respond_json(await self._operations.extended_card(call))
        except RpcError as error:
            raise HttpError(404, str(error)) from None

    async def _call(self, exchange: Exchange) -> None:
        id: Id = None
        expects_events = False
        try:
            owner = Owner(self._agent, self._access.caller(exchange))
            binding.check_media_type(exchange)
            envelope = jsonrpc.parse(await exchange.body(self._settings.max_body_bytes))
            id = jsonrpc.id_of(envelope)
            binding.check_version(exchange, self._versions)
            call = jsonrpc.as_call(envelope)
            if call.method not in _METHODS:
                raise RpcError(METHOD_NOT_FOUND, f"There is no method {call.method[:100]!r}.")
            operation, dialect = _METHODS[call.method]
            if dialect not in self._dialects:
                raise binding.unserved(dialect.version, self._versions)
            expects_events = dialect is V03 and operation in _STREAMING
            invocation = Invocation(owner, dialect, dialect.normalize(call.params), exchange)
            result = await operation(self._operations, invocation)
            if isinstance(result, Stream):
                wrap, fail = partial(Result, id), partial(_failure_frame, id)
                keepalive = self._settings.keepalive_interval
                await binding.send_stream(exchange, result, dialect, wrap, fail, keepalive)
            else:
                await exchange.respond_json(Result(id, result))
        except HttpError as error:
            failure = Failure.of(id, RpcError(INVALID_REQUEST, str(error)))
            await exchange.respond_json(failure, error.status, error.headers)
        except (Unavailable, ActorError) as error:
            await exchange.respond_json(Failure.of(id, as_rpc_error(error)), 503, RETRY_SOON)
        except (RpcError, Refused) as error:
            # The official 0.3 client reads a refused stream only if it is a stream.
            if expects_events and exchange.header(b"accept") == "text/event-stream":
                await exchange.respond(200, _failure_frame(id, error), EVENT_STREAM)
            else:
                await exchange.respond_json(Failure.of(id, as_rpc_error(error)))


def _failure_frame(id: Id, error: RpcError | Refused | ActorError) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(Failure.of(id, as_rpc_error(error)))
