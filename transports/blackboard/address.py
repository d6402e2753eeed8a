"""Where a board is, and how to ask for it."""

import re
import ssl
from urllib.parse import quote, urlencode, urlsplit

import trio

from tercet.actors.board.rules import check_name
from tercet.actors.errors import InvalidRequest

from .wire import SOCKET_PATH

_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_VISIBLE_ASCII = re.compile("[!-~]+")


class Address:
    """Raises `InvalidRequest`, without quoting a URL or token that may hold a secret."""

    def __init__(
        self,
        url: str,
        token: str | None,
        workspace: str,
        author: str | None,
        tls: ssl.SSLContext | None,
    ) -> None:
        try:
            parts = urlsplit(url)
            self._port = _PORTS[parts.scheme] if parts.port is None else parts.port
            self._host = (parts.hostname or "").encode("idna").decode()
        except (ValueError, KeyError):
            self._host = ""
        if not self._host or parts.scheme not in _PORTS or not url.isprintable():
            raise InvalidRequest("The server's URL must be like http://HOST:PORT or https://HOST.")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise InvalidRequest(
                "The server's URL cannot hold a user, password, query or fragment."
            )
        if token and not _VISIBLE_ASCII.fullmatch(token):
            raise InvalidRequest("The token must be ASCII with no spaces or line breaks.")
        chosen = {"workspace": workspace} | ({} if author is None else {"author": author})
        for field, name in chosen.items():
            check_name(field, name)

        self.url = url
        self.authority = parts.netloc
        prefix = quote(parts.path.rstrip("/").removesuffix(SOCKET_PATH), safe="/%:@")
        self.resource = f"{prefix}{SOCKET_PATH}?{urlencode(chosen)}"
        self.headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
        secure = _PORTS[parts.scheme] == 443
        self._tls = (tls or ssl.create_default_context()) if secure else None

    async def open_stream(self) -> trio.SocketStream | trio.SSLStream[trio.SocketStream]:
        stream = await trio.open_tcp_stream(self._host, self._port)
        if self._tls is None:
            return stream
        return trio.SSLStream(stream, self._tls, server_hostname=self._host, https_compatible=True)
