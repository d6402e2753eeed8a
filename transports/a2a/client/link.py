"""HTTP for one agent: who may be called, who gets the token, and how much is read.

Each connection is a transport of its own, for the reasons in `models/endpoint.py`.
"""

import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import httpx2
import trio

from ...allowlist import Address, AllowList
from ...outbound import causes, proxy_for, tls_context
from .errors import BadAnswer, NotAllowed, Unauthorized, Unreachable

_MAX_REDIRECTS = 5
_MAX_IDLE = 16
_CONNECT_SECONDS = 10
# Shorter than servers keep them: a send that meets a closing connection cannot be repeated.
_ONE_CONNECTION = httpx2.Limits(max_connections=1, keepalive_expiry=1.5)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)

Origin = tuple[str | None, str, int | None]


class Link:
    def __init__(
        self, url: str, token: str | None, allow: AllowList | None, timeout: float, max_bytes: int
    ) -> None:
        self.timeout = timeout
        self.max_bytes = max_bytes
        self._allow = allow
        self._home = self.check(url)
        self._token = (token or "").strip()
        if not re.fullmatch(r"[ -~]*", self._token):
            raise Unauthorized("The token has characters that no HTTP header can hold.")
        self._idle: dict[Origin, list[httpx2.AsyncHTTPTransport]] = {}
        self._tls: dict[str, ssl.SSLContext] = {}
        self._closed = False

    def check(self, url: str, role: str = "") -> Origin:
        try:
            address = Address.parse(url)
            httpx2.URL(url)
        except (ValueError, httpx2.InvalidURL):
            raise NotAllowed(
                f"The address{role} is not an http or https URL with an ASCII host and no password."
            ) from None
        if self._allow is not None and not self._allow.allows(url):
            raise NotAllowed(
                f"{shown(url)}{role} is not allowed. The operator can add it to the setting "
                "`allow` (--allow PATTERN), or name it under [peers]."
            )
        return address.scheme, address.host, address.port

    def quote(self, words: object) -> str:
        """The remote's words, fit for an error. Some repeat the token that they were given."""
        text = str(words).replace(self._token, "[token]") if self._token else str(words)
        return text if len(text) <= 500 else f"{text[:500]}…"

    async def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> "Response":
        """The response after any redirects, which the caller must close."""
        for redirects in range(_MAX_REDIRECTS + 1):
            origin = self.check(url, ", to which the agent redirects," if redirects else "")
            sent = {"User-Agent": "tercet", "Accept-Encoding": "identity", **headers}
            if self._token and origin == self._home and not redirects:
                sent["Authorization"] = f"Bearer {self._token}"
            response = await self._exchange(origin, method, url, sent, body)
            status, location = response.status, response.headers.get("Location")
            if status in (401, 403):
                await response.aclose()
                raise self._unauthorized(url, status, "Authorization" in sent)
            # After the other redirects a POST may have been acted on, so it is not repeated.
            followed = (301, 302, 303, 307, 308) if method == "GET" else (307, 308)
            if not (location and status in followed):
                return response
            await response.aclose()
            try:
                url = str(httpx2.URL(url).join(location))
            except (ValueError, httpx2.InvalidURL):
                raise BadAnswer(f"{shown(url)} redirects to something that is no URL.") from None
        raise BadAnswer(f"The agent redirects more than {_MAX_REDIRECTS} times.")

    async def aclose(self) -> None:
        self._closed = True
        for idle in self._idle.values():
            while idle:
                await idle.pop().aclose()

    async def release(self, origin: Origin, connection: httpx2.AsyncHTTPTransport) -> None:
        idle = self._idle.setdefault(origin, [])
        if self._closed or len(idle) >= _MAX_IDLE:
            await connection.aclose()
        else:
            idle.append(connection)

    def _unauthorized(self, url: str, status: int, had_token: bool) -> Unauthorized:
        if had_token:
            return Unauthorized(f"{shown(url)} does not accept the token (HTTP {status}).")
        message = f"{shown(url)} wants a token (HTTP {status})."
        if self._token:
            message += (
                " Yours was withheld, since a card or a redirect led there. If you trust that"
                " address, use it as the agent's URL."
            )
        return Unauthorized(message)

    async def _exchange(
        self, origin: Origin, method: str, url: str, headers: dict[str, str], body: bytes | None
    ) -> "Response":
        timeout = httpx2.Timeout(self.timeout, connect=min(self.timeout, _CONNECT_SECONDS))
        request = httpx2.Request(
            method, url, headers=headers, content=body, extensions={"timeout": timeout.as_dict()}
        )
        idle = self._idle.get(origin)
        connection = idle.pop() if idle else self._connect(request.url)
        try:
            with self.failures(url):
                response = await connection.handle_async_request(request)
        except BaseException:
            await connection.aclose()  # Shielded by httpx2, and it never waits for the peer.
            raise
        return Response(self, url, origin, connection, response)

    def _connect(self, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        try:
            if url.scheme not in self._tls:
                self._tls[url.scheme] = tls_context(url)
            tls, proxy = self._tls[url.scheme], proxy_for(url)
            return httpx2.AsyncHTTPTransport(tls, limits=_ONE_CONNECTION, proxy=proxy)
        except OSError as error:
            problem = f"The trusted certificates cannot be loaded: {error}. Check SSL_CERT_FILE."
        except (ValueError, ImportError, httpx2.InvalidURL):
            problem = "The proxy cannot be used. Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY."
        raise Unreachable(problem, maybe_received=False, lasting=True)

    @contextmanager
    def failures(self, url: str) -> Iterator[None]:
        try:
            yield
        except httpx2.TransportError as error:
            found, sent = list(causes(error)), not isinstance(error, _NEVER_SENT)
            untrusted = any(isinstance(each, ssl.SSLCertVerificationError) for each in found)
            if untrusted:
                problem = "has a certificate that is not trusted. To trust it, set SSL_CERT_FILE"
            elif any(isinstance(each, ConnectionRefusedError) for each in found):
                problem = "has nothing listening"
            elif isinstance(error, httpx2.TimeoutException):
                problem = f"was silent for {self.timeout:g} s" if sent else "does not answer"
            else:
                problem = "broke off the connection" if sent else "cannot be reached"
                problem += f": {self.quote(str(found[-1]) or type(error).__name__).rstrip('.')}"
            message = f"{shown(url)} {problem}."
            raise Unreachable(message, maybe_received=sent, lasting=untrusted) from None


class Response:
    def __init__(
        self,
        link: Link,
        url: str,
        origin: Origin,
        connection: httpx2.AsyncHTTPTransport,
        response: httpx2.Response,
    ) -> None:
        self.url = url
        self.status = response.status_code
        self.headers = response.headers
        self._link = link
        self._origin = origin
        self._connection: httpx2.AsyncHTTPTransport | None = connection
        self._response = response
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._chunks = aiter(response.stream)

    async def receive(self) -> bytes | None:
        """The next piece of the body. None at its end, and after a call that was cancelled."""
        with self._link.failures(self.url):
            return await anext(self._chunks, None)

    async def read(self, limit: int) -> bytes:
        """The whole body. This closes the response."""
        body = bytearray()
        try:
            while (chunk := await self.receive()) is not None:
                body += chunk
                if len(body) > limit:
                    raise BadAnswer(f"{shown(self.url)} answered with over {limit:,} bytes.")
        finally:
            await self.aclose()
        return bytes(body)

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        # httpx2's nested generators unwind only from the inside, so they are run into a cancel.
        with trio.CancelScope(shield=True) as scope, suppress(httpx2.TransportError):
            scope.cancel()
            async for _ in self._chunks:
                pass
        with trio.move_on_after(1, shield=True):
            await self._response.aclose()
            await self._link.release(self._origin, connection)


def shown(url: str) -> str:
    """Without its query, which may hold a key."""
    return re.split("[?#]", url, maxsplit=1)[0][:200]
