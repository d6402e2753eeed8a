"""The JSON-RPC binding: every generation of A2A on one endpoint."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from tercet.actors.errors import Unavailable
from tercet.actors.events import ArtifactUpdate, StatusUpdate, Task
from tercet.actors.hub import Hub
from tercet.actors.kernel import ActorError, Refused
from tercet.actors.lifecycle import TERMINAL
from tercet.actors.storage.records import Owner
from tercet.actors.tasks.feed import Page

from .. import jsonrpc
from ..http.access import Access
from ..http.exchange import EVENT_STREAM, Exchange, HttpError
from ..http.router import RETRY_SOON, Routes
from ..http.settings import ServerSettings
from ..jsonrpc import INVALID_REQUEST, METHOD_NOT_FOUND, Failure, Id, Result, RpcError
from .activities import as_status
from .card import Card
from .dialect import Dialect
from .errors import Code, as_rpc_error
from .operations import Invocation, Operations, Stream, with_history
from .v03 import V03
from .v1 import V1

Operation = Callable[[Operations, Invocation], Awaitable[object]]

VERSIONS = ("0.2", "0.3", "1.0")

# The generations share no method name, so the name says which shapes a client speaks.
_METHODS: dict[str, tuple[Operation, Dialect[Any]]] = {
    "SendMessage": (Operations.send, V1),
    "SendStreamingMessage": (Operations.stream, V1),
    "GetTask": (Operations.get, V1),
    "ListTasks": (Operations.list, V1),
    "CancelTask": (Operations.cancel, V1),
    "SubscribeToTask": (Operations.subscribe, V1),
    "GetExtendedAgentCard": (Operations.extended_card, V1),
    "CreateTaskPushNotificationConfig": (Operations.push_config, V1),
    "GetTaskPushNotificationConfig": (Operations.push_config, V1),
    "ListTaskPushNotificationConfigs": (Operations.push_config, V1),
    "DeleteTaskPushNotificationConfig": (Operations.push_config, V1),
    "message/send": (Operations.send, V03),
    "message/stream": (Operations.stream, V03),
    "tasks/get": (Operations.get, V03),
    "tasks/list": (Operations.list, V03),
    "tasks/cancel": (Operations.cancel, V03),
    "tasks/resubscribe": (Operations.subscribe, V03),
    "agent/getAuthenticatedExtendedCard": (Operations.extended_card, V03),
    "agent/authenticatedExtendedCard": (Operations.fullest_card, V03),
    "tasks/pushNotificationConfig/set": (Operations.push_config, V03),
    "tasks/pushNotificationConfig/get": (Operations.push_config, V03),
    "tasks/pushNotificationConfig/list": (Operations.push_config, V03),
    "tasks/pushNotificationConfig/delete": (Operations.push_config, V03),
}

_UPDATES = (ArtifactUpdate, StatusUpdate)
_STREAMING = (Operations.stream, Operations.subscribe)

_encode_into = msgspec.json.Encoder().encode_into


class A2aServer:
    def __init__(
        self, hub: Hub, agent: str, card: Card, access: Access, settings: ServerSettings
    ) -> None:
        self._operations = Operations(hub, card)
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
            envelope = jsonrpc.parse(await self._body(exchange))
            id = jsonrpc.id_of(envelope)
            _check_version(exchange)
            call = jsonrpc.as_call(envelope)
            if call.method not in _METHODS:
                raise RpcError(METHOD_NOT_FOUND, f"There is no method {call.method[:100]!r}.")
            operation, dialect = _METHODS[call.method]
            expects_events = dialect is V03 and operation in _STREAMING
            invocation = Invocation(owner, dialect, dialect.normalize(call.params), exchange)
            result = await operation(self._operations, invocation)
            if isinstance(result, Stream):
                await self._stream(exchange, id, dialect, result)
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

    async def _body(self, exchange: Exchange) -> bytes:
        declared = exchange.headers.get(b"content-type", b"application/json")
        if declared != b"application/json":
            media_type = declared.partition(b";")[0].strip().lower()
            if media_type != b"application/json" and not media_type.endswith(b"+json"):
                message = "Send the request with `Content-Type: application/json`."
                raise RpcError(Code.CONTENT_TYPE_NOT_SUPPORTED, message)
        return await exchange.body(self._settings.max_body_bytes)

    async def _stream(
        self, exchange: Exchange, id: Id, dialect: Dialect[Any], stream: Stream
    ) -> None:
        async with stream.subscription as subscription:
            found = subscription.snapshot
            if stream.refuse_if_ended and found is not None and found.state in TERMINAL:
                message = (
                    f"Task {found.id} is {found.state}, so there is nothing to follow. Get it."
                )
                raise RpcError(Code.UNSUPPORTED_OPERATION, message)

            async def next_frames() -> tuple[bytes, bool]:
                try:
                    page = await subscription.next_page()
                except (Refused, ActorError) as error:
                    return _failure_frame(id, error), False
                return _frames(page, id, dialect, stream), not page.final

            await exchange.stream_events(next_frames, self._settings.keepalive_interval)


def _failure_frame(id: Id, error: RpcError | Refused | ActorError) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(Failure.of(id, as_rpc_error(error)))


def _frames(page: Page, id: Id, dialect: Dialect[Any], stream: Stream) -> bytes:
    frames = bytearray()
    task_id, context_id = stream.subscription.task_id, page.context_id
    feed, last = page.cursor.feed.encode(), page.cursor.number
    for number, event in enumerate(page.events, last - len(page.events) + 1):
        if isinstance(event, Task):
            event = with_history(event, stream.history_length)
        elif not isinstance(event, _UPDATES):
            if (status := as_status(event, f"{task_id}-{page.cursor.feed}-{number}")) is None:
                continue
            event = status
        # A snapshot's events stand or fall together, so only the last gives a place to resume.
        if page.exact or number == last:
            frames += b"id: %b-%d\ndata: " % (feed, number)
        else:
            frames += b"data: "
        item = dialect.write_event(event, task_id, context_id, page.final and number == last)
        _encode_into(Result(id, item), frames, -1)
        frames += b"\n\n"
    return bytes(frames)


def _check_version(exchange: Exchange) -> None:
    version = exchange.header(b"a2a-version") or exchange.header(b"x-a2a-version")
    if not version and exchange.scope.get("query_string"):
        version = {k.lower(): v for k, v in exchange.query.items()}.get("a2a-version", "")
    if version and version not in VERSIONS and version.rpartition(".")[0] not in VERSIONS:
        message = f"A2A version {version[:20]!r} is not supported. Use {', '.join(VERSIONS)}."
        raise RpcError(Code.VERSION_NOT_SUPPORTED, message)
