"""A2A's operations as requests in one binding and version, and their answers as JSON."""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import trio

from ... import jsonrpc
from ...sse import EventReader, EventTooLarge, ServerEvent
from ..dialect import Dialect
from ..errors import Code
from ..v03 import V03
from ..v1 import V1
from .card import Interface
from .errors import A2aError, A2aRefused, BadAnswer, Unreachable
from .reading import Item, read_item

if TYPE_CHECKING:
    from .link import Link, Response

T = TypeVar("T")
Operation = Literal["send", "stream", "get", "list", "cancel", "subscribe"]

_NAMES: dict[Operation, tuple[str, str, str, str]] = {
    "send": ("message/send", "SendMessage", "POST", "/message:send"),
    "stream": ("message/stream", "SendStreamingMessage", "POST", "/message:stream"),
    "get": ("tasks/get", "GetTask", "GET", "/tasks/{}"),
    "list": ("tasks/list", "ListTasks", "GET", "/tasks"),
    "cancel": ("tasks/cancel", "CancelTask", "POST", "/tasks/{}:cancel"),
    "subscribe": ("tasks/resubscribe", "SubscribeToTask", "POST", "/tasks/{}:subscribe"),
}
_REST_CODES = {
    400: jsonrpc.INVALID_PARAMS,
    404: Code.TASK_NOT_FOUND,
    405: jsonrpc.METHOD_NOT_FOUND,
    409: Code.TASK_NOT_CANCELABLE,
    415: Code.CONTENT_TYPE_NOT_SUPPORTED,
    501: Code.UNSUPPORTED_OPERATION,
}
BUSY = (429, 502, 503, 504)
_RETRY_DELAYS = (0.1, 0.4, 1.5)


class Calls:
    def __init__(self, link: "Link", interface: Interface) -> None:
        self.link = link
        self.dialect: Dialect[Any] = V1 if interface.version == "1.0" else V03
        self._interface = interface

    async def call(
        self, operation: Operation, params: dict[str, Any], headers: Mapping[str, str] = {}
    ) -> Any:
        async def whole() -> Any:
            response = await self._open(operation, params, "application/json", headers)
            return self.result(await response.read(self.link.max_bytes), response.status)

        return await in_time(whole, self.link.timeout)

    async def stream(
        self, operation: Operation, params: dict[str, Any], headers: Mapping[str, str] = {}
    ) -> "Source":
        async def begin() -> Source:
            response = await self._open(operation, params, "text/event-stream", headers)
            media_type = response.headers.get("Content-Type", "").lower()
            if response.status == 200 and "text/event-stream" in media_type:
                return Source(self, response)
            body = await response.read(self.link.max_bytes)
            self.result(body, response.status)
            return Source(self, response, ServerEvent(body))  # One plain answer will do as well.

        return await in_time(begin, self.link.timeout)

    async def _open(
        self, operation: Operation, params: dict[str, Any], accept: str, headers: Mapping[str, str]
    ) -> "Response":
        old_name, name, method, path = _NAMES[operation]
        url, tenant = self._interface.url, self._interface.tenant
        params = {key: value for key, value in params.items() if value is not None}
        headers = {"Accept": accept, "A2A-Version": self._interface.version, **headers}
        body: object = params
        if self._interface.binding == "JSONRPC":
            params |= {"tenant": tenant} if tenant else {}
            body = jsonrpc.Call("2.0", name if self.dialect is V1 else old_name, 1, params)
        else:
            url, _, query = url.partition("?")
            url = url.rstrip("/") + (f"/{_segment(tenant)}" if tenant else "")
            url += path.format(_segment(params.pop("id", "")))
            if method == "GET":
                fields = {k: str(v).lower() if type(v) is bool else v for k, v in params.items()}
                query = "&".join(filter(None, [query, urlencode(fields)]))
            url += f"?{query}" if query else ""
            if method == "GET":
                return await self.link.open("GET", url, headers)
        headers["Content-Type"] = "application/json"
        return await self.link.open("POST", url, headers, msgspec.json.encode(body))

    def result(self, body: bytes, status: int = 200) -> Any:
        """What an answer holds, in either binding. Raises the error that it holds instead."""
        try:
            answer = jsonrpc.parse(body)
        except jsonrpc.RpcError:
            answer = None
        error = answer.get("error") if isinstance(answer, dict) else None
        if status == 200 and isinstance(answer, dict) and not error:
            return answer.get("result", answer)
        words = error.get("message", "") if isinstance(error, dict) else error
        words = self.link.quote(words or body[:4096].decode(errors="replace").strip())
        if status in BUSY:
            message = f"The agent is unavailable (HTTP {status}): {words}"
            raise Unreachable(message, maybe_received=True)
        if not isinstance(error, dict):
            raise BadAnswer(f"The agent's answer is not A2A (HTTP {status}): {words}")
        code = _code(error, status)
        raise A2aRefused(f"The agent refused ({code}): {words}", code)


class Source:
    """One response's events."""

    def __init__(self, calls: Calls, response: "Response", *events: ServerEvent) -> None:
        self.last_id = ""
        self._calls = calls
        self._response = response
        self._reader = EventReader(calls.link.max_bytes)
        self._events = deque(events)

    async def next(self) -> Item | None:
        while True:
            while self._events:
                event = self._events.popleft()
                if event.type != "ping" and event.data.strip() not in (b"", b"[DONE]"):
                    self.last_id = event.id
                    return read_item(self._calls.result(event.data))
            if (chunk := await self._response.receive()) is None:
                return None
            try:
                self._events.extend(self._reader.feed(chunk))
            except EventTooLarge as error:
                raise BadAnswer(f"The agent sent {error}.") from None

    async def aclose(self) -> None:
        await self._response.aclose()


async def in_time(attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
    with trio.move_on_after(seconds):
        return await attempt()
    message = f"The agent did not answer within {seconds:g} s."
    raise Unreachable(message, maybe_received=True, lasting=True)


async def retrying(attempt: Callable[[], Awaitable[T]], *, repeatable: bool) -> T:
    """Unless `repeatable`, only a request that never left is made again."""
    for delay in _RETRY_DELAYS:
        try:
            return await attempt()
        except Unreachable as error:
            if error.lasting or (error.maybe_received and not repeatable):
                raise
        await trio.sleep(delay)
    return await attempt()


def _segment(text: str) -> str:
    if text in (".", ".."):
        raise A2aError(f"{text!r} cannot be an id in a URL.")
    return quote(text, safe="")


def _code(error: dict[str, Any], status: int) -> int:
    code = error.get("code")
    if type(code) is int and not 400 <= code < 600:
        return code
    with suppress(TypeError, KeyError):
        for detail in error["details"]:
            if detail.get("reason") in Code.__members__ if isinstance(detail, dict) else False:
                return Code[detail["reason"]].value
    return int(_REST_CODES.get(code if type(code) is int else status, jsonrpc.INTERNAL_ERROR))
