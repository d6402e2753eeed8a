"""Who may reach the server, and as whom."""

import ipaddress
import re
from functools import lru_cache
from hashlib import sha256
from urllib.parse import urlsplit

from .exchange import Exchange, HttpError
from .settings import ServerSettings

DEFAULT_CALLER = "default"
"""The holder of `server.token`, or anyone where there are no tokens."""

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]{1,5})?")
_OPERATOR_ONLY = "This needs the operator's token (server.operator_token)."
_PREFLIGHT = [
    (b"access-control-allow-methods", b"GET, POST, DELETE"),
    (b"access-control-max-age", b"600"),
]


def is_loopback(host: str) -> bool:
    host = host.lower().rstrip(".")
    if (address := _as_address(host)) is not None:
        return address.is_loopback
    return host == "localhost" or host.endswith(".localhost")


def _as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _name_in(host_header: str) -> str | None:
    match = _HOST.fullmatch(host_header.lower())
    return (match["v6"] or match["name"]).rstrip(".") if match else None


def _fingerprint(token: bytes) -> bytes:
    # Looking up a digest tells a timing attacker nothing about the token.
    return sha256(token).digest()


class Access:
    def __init__(self, settings: ServerSettings, operator_token: str) -> None:
        tokens = {DEFAULT_CALLER: settings.token} if settings.token else {}
        tokens |= settings.tokens
        self._callers = {_fingerprint(token.encode()): name for name, token in tokens.items()}
        self._operator = _fingerprint(operator_token.encode())
        public = urlsplit(settings.public_url or "")
        self._public_origin = f"{public.scheme}://{public.netloc}".lower()
        names = [*settings.allowed_hosts, settings.host, public.hostname or "localhost"]
        self._hosts = {_name_in(name) or name for name in names}
        self._origins = {origin.lower().rstrip("/") for origin in settings.cors_origins}
        self._knows_host = lru_cache(64)(self._is_known_host)

    @property
    def needs_token(self) -> bool:
        return bool(self._callers)

    def check_site(self, exchange: Exchange) -> None:
        """Keep web pages out: those that rebind their own name to us, and those on other sites."""
        if not self._knows_host(exchange.headers.get(b"host", b"")):
            raise HttpError(
                403,
                f"This server does not answer to the Host {exchange.header(b'host')[:100]!r}. "
                "Set server.public_url, or add it to server.allowed_hosts.",
            )
        if b"origin" not in exchange.headers:
            return
        origin = exchange.header(b"origin").lower()
        if origin.partition("://")[2] == exchange.header(b"host").lower():
            return
        if origin != self._public_origin and origin not in self._origins:
            raise HttpError(
                403, f"The Origin {origin[:100]!r} is not allowed. Add it to server.cors_origins."
            )
        exchange.common_headers = [
            (b"access-control-allow-origin", exchange.headers[b"origin"]),
            (b"access-control-expose-headers", b"etag, retry-after, www-authenticate"),
            (b"vary", b"origin"),
        ]

    def _is_known_host(self, header: bytes) -> bool:
        name = _name_in(header.decode("latin-1"))
        if name is None:
            return False
        # A page can rebind a name, but never an address.
        return bool({name, "*"} & self._hosts or is_loopback(name) or _as_address(name))

    async def answer_preflight(self, exchange: Exchange) -> None:
        wanted = exchange.headers.get(b"access-control-request-headers", b"*")
        await exchange.respond(
            204, headers=[*_PREFLIGHT, (b"access-control-allow-headers", wanted)]
        )

    def caller(self, exchange: Exchange) -> str:
        if not self._callers:
            return DEFAULT_CALLER
        presented = self._presented(exchange)
        if presented not in self._callers:
            raise _challenge(presented)
        return self._callers[presented]

    def check_overseer(self, exchange: Exchange) -> None:
        """For views of every caller's work: the operator, or a caller who is the only one."""
        if not self.is_operator(exchange):
            self.caller(exchange)
            if len(self._callers) > 1:
                raise HttpError(403, _OPERATOR_ONLY)

    def is_operator(self, exchange: Exchange) -> bool:
        return self._presented(exchange) == self._operator

    def check_operator(self, exchange: Exchange) -> None:
        """Even a sole caller, and even with no tokens: nobody may approve their own commands."""
        if (presented := self._presented(exchange)) != self._operator:
            raise (
                HttpError(403, _OPERATOR_ONLY)
                if presented in self._callers
                else _challenge(presented)
            )

    def _presented(self, exchange: Exchange) -> bytes:
        scheme, _, token = exchange.headers.get(b"authorization", b"").partition(b" ")
        return _fingerprint(token.strip()) if scheme.lower() == b"bearer" else b""


def _challenge(presented: bytes) -> HttpError:
    challenge = b'Bearer realm="tercet"'
    if not presented:
        message = "This server needs a token. Send `Authorization: Bearer TOKEN`."
        return HttpError(401, message, [(b"www-authenticate", challenge)])
    challenge += b', error="invalid_token"'
    return HttpError(401, "The bearer token is not valid.", [(b"www-authenticate", challenge)])
