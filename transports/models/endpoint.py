"""One provider's chat-completions URL: its credentials, its connections, and one HTTP exchange.

httpx2's pool scans all its connections whenever a request starts or ends, which is quadratic in
the streams open at once. So each connection is a transport of its own, and the idle ones wait on
a stack. Going without a client also means no redirects, no cookies and no URLs in the log.
"""

import base64
import errno
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import httpx2
import trio

from tercet.actors.model import ModelNotConfigured

from ..outbound import causes, proxy_for, tls_context
from .failures import AttemptFailed, refusal
from .settings import ProviderSettings, key_setting

_KEEP_IDLE_SECONDS = 60
_DRAIN_SECONDS = 0.5
_MAX_ERROR_BYTES = 64 * 1024
_ONE_CONNECTION = httpx2.Limits(max_connections=1, keepalive_expiry=_KEEP_IDLE_SECONDS)


class Endpoint:
    def __init__(self, name: str, provider: ProviderSettings) -> None:
        self._name = name
        self._provider = provider
        self._idle: deque[tuple[float, httpx2.AsyncHTTPTransport]] = deque()
        self._closed = False
        try:
            base = httpx2.URL(provider.base_url or "")
        except httpx2.InvalidURL:
            raise ModelNotConfigured(f"base_url in [providers.{name}] is not a URL.") from None
        path, mark, query = base.raw_path.partition(b"?")
        target = path.rstrip(b"/") + b"/chat/completions" + mark + query
        self._url = base.copy_with(userinfo=b"", raw_path=target)
        self._proxy = proxy_for(base)
        self._tls = _tls_context(base)

        key = (provider.api_key or "").strip()
        login = base64.b64encode(f"{base.username}:{base.password}".encode()).decode()
        self._headers = {
            "Accept": "text/event-stream",
            "Accept-Encoding": "identity",
            "Content-Type": "application/json",
            "User-Agent": "tercet",
        }
        if key or base.userinfo:
            self._headers["Authorization"] = f"Bearer {key}" if key else f"Basic {login}"
        values = [value for _, value in base.params.multi_items()]
        self.secrets = [key, login, base.password or base.username, query.decode(), *values]
        timeout = httpx2.Timeout(provider.idle_timeout, connect=provider.connect_timeout)
        self._extensions = {"timeout": timeout.as_dict()}

    async def stream(self, body: bytes, receive: Callable[[bytes], bool]) -> None:
        """Post `body`, and hand the event stream to `receive` until that returns true.

        Raises `AttemptFailed`, which `receive` may raise too.
        """
        request = httpx2.Request(
            "POST", self._url, headers=self._headers, content=body, extensions=self._extensions
        )
        try:
            async with self._connection() as connection:
                response = await connection.handle_async_request(request)
                try:
                    media_type = response.headers.get("Content-Type", "").lower()
                    if response.status_code != 200 or "text/event-stream" not in media_type:
                        raise await self._refusal(response)
                    await _read(response, receive)
                finally:
                    await response.aclose()
        except httpx2.TransportError as error:
            raise self._network_failure(error) from None

    async def aclose(self) -> None:
        """Close the idle connections now, and each busy one when its call ends."""
        self._closed = True
        while self._idle:
            await self._idle.pop()[1].aclose()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[httpx2.AsyncHTTPTransport]:
        # What a burst left behind is closed one a call, so that no call pays for it all.
        if self._idle and self._idle[0][0] < trio.current_time():
            await self._idle.popleft()[1].aclose()
        connection = self._idle.pop()[1] if self._idle else self._new_connection()
        reusable = False
        try:
            yield connection
            reusable = not self._closed
        finally:
            if reusable:
                self._idle.append((trio.current_time() + _KEEP_IDLE_SECONDS, connection))
            else:
                await connection.aclose()  # Shielded by httpx2, and it never waits for the peer.

    def _new_connection(self) -> httpx2.AsyncHTTPTransport:
        try:
            return httpx2.AsyncHTTPTransport(self._tls, limits=_ONE_CONNECTION, proxy=self._proxy)
        except (ValueError, ImportError, httpx2.InvalidURL):
            advice = "Set HTTPS_PROXY, HTTP_PROXY or ALL_PROXY to an http:// URL, or set NO_PROXY."
            raise AttemptFailed("is behind a proxy that cannot be used", advice=advice) from None

    async def _refusal(self, response: httpx2.Response) -> AttemptFailed:
        body = bytearray()

        def receive(chunk: bytes) -> bool:
            body.extend(chunk[: _MAX_ERROR_BYTES - len(body)])
            return len(body) == _MAX_ERROR_BYTES

        # The status is the answer, whether or not the words that go with it arrive.
        with trio.move_on_after(self._provider.connect_timeout), suppress(httpx2.TransportError):
            await _read(response, receive)
        retry_after = response.headers.get("Retry-After")
        setting = key_setting(self._name, self._provider)
        return refusal(response.status_code, bytes(body), retry_after, setting)

    def _network_failure(self, error: httpx2.TransportError) -> AttemptFailed:
        found = list(causes(error))
        quote = str(found[-1]) or str(error)
        check = f"base_url in [providers.{self._name}]" + (" and the proxy" if self._proxy else "")
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in found):
            advice = "To trust a private authority, set SSL_CERT_FILE."
            return AttemptFailed("has a certificate that is not trusted", quote, advice=advice)
        if any(isinstance(cause, ConnectionRefusedError) for cause in found):
            advice = f"Start the server, or check {check}."
            return AttemptFailed("has nothing listening", advice=advice, retry=True)
        if any(isinstance(cause, OSError) and cause.errno == errno.EMFILE for cause in found):
            advice = "Raise the limit on open files (ulimit -n)."
            return AttemptFailed("cannot be reached", quote, advice=advice, retry=True)
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            quote = "timed out" if isinstance(error, httpx2.ConnectTimeout) else quote
            return AttemptFailed("cannot be reached", quote, advice=f"Check {check}.", retry=True)
        if isinstance(error, httpx2.TimeoutException):
            advice = f"If it needs longer, raise idle_timeout in [providers.{self._name}]."
            silence = f"was silent for {self._provider.idle_timeout:g} s"
            return AttemptFailed(silence, advice=advice, retry=True)
        return AttemptFailed("broke off the connection", quote, retry=True)


async def _read(response: httpx2.Response, receive: Callable[[bytes], bool]) -> None:
    """Hand the body to `receive` until that returns true or raises `AttemptFailed`."""
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    failure = None
    satisfied = False
    # The loop is left by cancellation, never by `break`: httpx2's nested generators unwind
    # only from the inside, and a connection is reused only if its response was read to the end.
    with trio.CancelScope() as scope:
        try:
            async for chunk in response.stream:
                if satisfied:
                    continue
                try:
                    satisfied = receive(chunk)
                except AttemptFailed as error:
                    failure, satisfied = error, True
                if satisfied:
                    scope.relative_deadline = 0 if failure else _DRAIN_SECONDS
        except httpx2.TransportError:
            if not satisfied:
                raise
    if failure:
        raise failure


def _tls_context(url: httpx2.URL) -> ssl.SSLContext:
    try:
        return tls_context(url)
    except OSError as error:
        raise ModelNotConfigured(
            f"The trusted certificates cannot be loaded: {error}. Check SSL_CERT_FILE."
        ) from None
