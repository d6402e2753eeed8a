"""The agent card: one document that clients of every generation can read."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

import msgspec

from ..http.exchange import Exchange
from .settings import CardSettings

_BEARER: dict[str, Any] = {
    # Each generation reads its own spelling. Without `type`, 0.3 clients take it for mutual TLS.
    "securitySchemes": {
        "bearer": {
            "type": "http",
            "scheme": "bearer",
            "httpAuthSecurityScheme": {"scheme": "bearer"},
        }
    },
    "security": [{"bearer": []}],
    "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
    "supportsAuthenticatedExtendedCard": True,
}


class Card:
    def __init__(
        self,
        settings: CardSettings,
        public_url: str | None,
        input_modes: Sequence[str],
        *,
        needs_token: bool,
    ) -> None:
        self._settings = settings
        self._public_url = public_url
        self._input_modes = input_modes
        self.has_extended = needs_token
        """Only where there is someone to keep it from."""
        self._encoded = lru_cache(16)(self._encode)

    def url_for(self, exchange: Exchange) -> str:
        """Where the client that sent this request should post. Its Host has been checked."""
        if self._public_url:
            return self._public_url.rstrip("/") + "/"
        scheme = exchange.scope.get("scheme", "http")
        return f"{scheme}://{exchange.header(b'host')}{exchange.prefix}/"

    def document(self, url: str, *, extended: bool = False) -> dict[str, Any]:
        settings = self._settings
        return {
            "name": settings.name,
            "description": settings.description,
            "version": settings.version,
            "url": url,
            "preferredTransport": "JSONRPC",
            "protocolVersion": "0.3.0",
            "supportedInterfaces": [
                {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
                for version in ("1.0", "0.3")
            ],
            "capabilities": {
                "streaming": True,
                "pushNotifications": False,
                "extendedAgentCard": self.has_extended,
            },
            "defaultInputModes": self._input_modes,
            "defaultOutputModes": ["text/plain"],
            "skills": settings.skills + (settings.extended_skills if extended else ()),
            **(_BEARER if self.has_extended else {}),
        }

    def _encode(self, url: str) -> tuple[bytes, bytes]:
        body = msgspec.json.encode(self.document(url))
        return body, b'"%s"' % sha256(body).hexdigest()[:32].encode()

    async def serve(self, exchange: Exchange) -> None:
        body, etag = self._encoded(self.url_for(exchange))
        headers = [(b"etag", etag), (b"cache-control", b"max-age=300")]
        known = exchange.headers.get(b"if-none-match", b"")
        if etag in known or known == b"*":
            await exchange.respond(304, headers=headers)
        else:
            await exchange.respond(200, body, [*headers, (b"content-type", b"application/json")])
