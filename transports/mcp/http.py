"""An MCP server over streamable HTTP. The SDK follows redirects only within the URL's origin."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
import trio
from mcp.client.streamable_http import streamable_http_client

from ..outbound import proxy_for
from .link import MAX_MESSAGE_BYTES, TOO_LARGE, Link
from .settings import McpSettings
from .stdio import Send

_SESSION_HEADERS = ("mcp-session-id", "mcp-protocol-version")
_GOODBYE_SECONDS = 0.5
# Servers commonly drop an idle connection after 5 s, and a call that races that cannot be retried.
_LIMITS = httpx2.Limits(max_connections=None, keepalive_expiry=2)


@asynccontextmanager
async def open_http(settings: McpSettings, link: Link) -> AsyncIterator[tuple[Any, Send]]:
    assert settings.url
    # In a thread, because it loads the trusted certificates.
    transport = await trio.to_thread.run_sync(_Transport, httpx2.URL(settings.url), link)
    # A compressed body would get past the limit on size.
    headers = {"Accept-Encoding": "identity", "User-Agent": "tercet"}
    async with httpx2.AsyncClient(transport=transport, headers=headers, timeout=None) as client:
        client.headers.update(settings.headers)
        try:
            async with streamable_http_client(
                settings.url,
                http_client=client,
                terminate_on_close=False,  # It would hold up the exit for 5 s.
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as (inbox, outbox):
                yield inbox, outbox.send
        finally:
            if transport.session:
                with trio.move_on_after(_GOODBYE_SECONDS, shield=True), suppress(httpx2.HTTPError):
                    await client.delete(settings.url, headers=transport.session)


class _Transport(httpx2.AsyncHTTPTransport):
    """Notices what the SDK passes over in silence."""

    def __init__(self, url: httpx2.URL, link: Link) -> None:
        super().__init__(proxy=proxy_for(url), limits=_LIMITS)
        self.session: dict[str, str] = {}
        self._link = link

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if "mcp-session-id" in request.headers:
            self.session = {k: v for k, v in request.headers.items() if k in _SESSION_HEADERS}
        # An older server announces changes on a GET stream, which is reopened when it breaks.
        reopening = request.method == "GET"
        try:
            response = await super().handle_async_request(request)
        except httpx2.TransportError as error:
            if reopening:
                self._link.doubt()
            raise httpx2.TransportError(_network_trouble(error)) from None
        status = response.status_code
        if reopening and status == 404:
            self._link.doubt()
        # A refusal of the probe for the newer protocol must let the older handshake go ahead.
        probing = request.headers.get("mcp-method") == "server/discover"
        if (status in (401, 403, 429) or status > 500) and not probing:
            await response.aclose()
            advice = "; check its headers" if status in (401, 403) else ""
            raise httpx2.TransportError(f"it answered HTTP {status}{advice}")
        if "text/event-stream" not in response.headers.get("Content-Type", "").lower():
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream, self._link)
        return response


def _network_trouble(error: BaseException) -> str:
    """httpx2's own errors are often empty, and keep the system's words in their context."""
    while not str(error) and (inner := error.__cause__ or error.__context__):
        error = inner
    return f"its connection failed: {str(error) or type(error).__name__}"


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, link: Link) -> None:
        self._stream = stream
        self._link = link

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                self._link.lose(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
