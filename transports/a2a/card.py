"""The agent card: one document that clients of every generation can read."""

import time
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any
from wsgiref.handlers import format_date_time

import msgspec

from ..http.exchange import Exchange
from .dialect import SAFE_RETRIES
from .settings import A2aSettings, CardSettings


class Card:
    def __init__(
        self,
        settings: CardSettings,
        protocol: A2aSettings,
        public_url: str | None,
        input_modes: Sequence[str],
        *,
        needs_token: bool,
    ) -> None:
        self._settings = settings
        self.versions = sorted(set(protocol.versions))
        self._push = protocol.push
        self._public_url = public_url
        self._input_modes = input_modes
        self.has_extended = needs_token
        """Only where there is someone to keep it from."""
        self._since = format_date_time(time.time()).encode()
        self._encoded = lru_cache(16)(self._encode)

    def url_for(self, exchange: Exchange) -> str:
        """Where the client that sent this request should post. Its Host has been checked."""
        if self._public_url:
            return self._public_url.rstrip("/") + "/"
        scheme = exchange.scope.get("scheme", "http")
        return f"{scheme}://{exchange.header(b'host')}{exchange.prefix}/"

    def document(self, url: str, *, extended: bool = False) -> dict[str, Any]:
        settings = self._settings
        old = [version for version in self.versions if version != "1.0"]
        card: dict[str, Any] = {
            "name": settings.name,
            "description": settings.description,
            "version": settings.version,
            "capabilities": {
                "streaming": True,
                "pushNotifications": self._push,
                "extensions": [SAFE_RETRIES],
            },
            "defaultInputModes": self._input_modes,
            "defaultOutputModes": ["text/plain"],
            "skills": settings.skills + (settings.extended_skills if extended else ()),
        }
        # Each generation reads its own spelling. Without `type`, 0.3 takes this for mutual TLS.
        bearer: dict[str, Any] = {}
        if old:
            card |= {"url": url, "preferredTransport": "JSONRPC", "protocolVersion": f"{old[-1]}.0"}
            if self.has_extended:
                bearer |= {"type": "http", "scheme": "bearer"}
                card |= {"security": [{"bearer": []}], "supportsAuthenticatedExtendedCard": True}
        if "1.0" in self.versions:
            interfaces = [(url, "JSONRPC", "1.0"), (url.rstrip("/"), "HTTP+JSON", "1.0")]
            card["supportedInterfaces"] = [
                {"url": at, "protocolBinding": binding, "protocolVersion": version}
                for at, binding, version in interfaces
                + [(url, "JSONRPC", each) for each in old[-1:]]
            ]
            card["capabilities"]["extendedAgentCard"] = self.has_extended
            if self.has_extended:
                bearer["httpAuthSecurityScheme"] = {"scheme": "bearer"}
                card["securityRequirements"] = [{"schemes": {"bearer": {"list": []}}}]
        return card | ({"securitySchemes": {"bearer": bearer}} if bearer else {})

    def _encode(self, url: str) -> tuple[bytes, bytes]:
        body = msgspec.json.encode(self.document(url))
        return body, b'"%s"' % sha256(body).hexdigest()[:32].encode()

    async def serve(self, exchange: Exchange) -> None:
        body, etag = self._encoded(self.url_for(exchange))
        headers = [
            (b"etag", etag),
            (b"last-modified", self._since),
            (b"cache-control", b"max-age=300"),
        ]
        asked = exchange.headers
        known = asked.get(b"if-none-match") or asked.get(b"if-modified-since", b"")
        if etag in known or known in (b"*", self._since):
            await exchange.respond(304, headers=headers)
        else:
            await exchange.respond(200, body, [*headers, (b"content-type", b"application/json")])
