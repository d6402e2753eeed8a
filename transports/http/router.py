"""The ASGI app: checks where a request came from, and hands it to the handler for its path."""

import re
from collections.abc import Awaitable, Callable, Mapping

from tercet.actors.errors import Unavailable

from .access import Access
from .asgi import Receive, Scope, Send
from .exchange import UPGRADE, Disconnected, Exchange, HttpError
from .websocket import Upgrade

Handler = Callable[[Exchange], Awaitable[None]]
Routes = Mapping[tuple[str, str], Handler]
"""Handlers by method and path. A `*` in a path matches within one segment; the first route wins.

The method "WEBSOCKET" takes upgrades, for `accept_websocket`.
"""

RETRY_SOON = ((b"retry-after", b"1"),)

_PROBES = ("/healthz", "/readyz")


class Router:
    def __init__(self, access: Access, routes: Routes, prefix: str = "") -> None:
        """`prefix` is the public URL's path, which a reverse proxy may or may not take off."""
        self._prefix = prefix.rstrip("/")
        self._access = access
        # Kept apart, or a plain request could name "WEBSOCKET" as its method.
        self._routes = {route: to for route, to in routes.items() if route[0] != "WEBSOCKET"}
        self._sockets = {path: to for (method, path), to in routes.items() if method == "WEBSOCKET"}
        self._patterns = {
            path: re.compile(re.escape(path).replace(r"\*", "([^/]+?)"))
            for _, path in routes
            if "*" in path
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await _answer(Exchange(scope, receive, send), self._route)
        elif scope["type"] == "websocket":
            upgrade = Upgrade(scope, receive, send)
            await _answer(upgrade, lambda _: upgrade.run(self._route_upgrade))
        else:  # Lifespan. `open_runtime` does the starting and stopping, so only be polite.
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})

    def _route(self, exchange: Exchange) -> Awaitable[None]:
        method = exchange.scope["method"]
        if self._prefix:
            self._take_off_prefix(method, exchange)
        # Probes tell nothing, and orchestrators send them under any name.
        if exchange.path not in _PROBES:
            self._access.check_site(exchange)
        handler = self._routes.get((method, exchange.path)) if "*" not in exchange.path else None
        handler = handler or self._fallback(method, exchange)
        return handler(exchange)

    def _route_upgrade(self, exchange: Exchange) -> Awaitable[None]:
        self._access.check_site(exchange)
        self._take_off_prefix("WEBSOCKET", exchange)
        for path in self._matches(exchange.path):
            if path in self._sockets:
                return self._sockets[path](exchange)
        raise HttpError(404, f"There is no WebSocket at {exchange.path[:200]!r}.")

    def _fallback(self, method: str, exchange: Exchange) -> Handler:
        paths = self._matches(exchange.path)
        allowed: dict[str, Handler] = {}
        for (known, path), handler in self._routes.items():
            if path in paths:
                if known == method:
                    exchange.stars = paths[path]
                    return handler
                allowed.setdefault(known, handler)
        if not allowed:
            if self._sockets.keys() & paths.keys():
                raise HttpError(426, f"{exchange.path[:200]!r} takes only a WebSocket.", UPGRADE)
            raise HttpError(404, f"There is nothing at {exchange.path[:200]!r}.")
        if method == "OPTIONS":
            return self._access.answer_preflight
        if method == "HEAD" and "GET" in allowed:
            return self._fallback("GET", exchange)
        allow = ", ".join(allowed)
        raise HttpError(405, f"{exchange.path} takes {allow}.", [(b"allow", allow.encode())])

    def _matches(self, path: str) -> dict[str, tuple[str, ...]]:
        """The routes' paths that fit, each with what its stars stand for."""
        found = ((route, pattern.fullmatch(path)) for route, pattern in self._patterns.items())
        return {path: ()} | {route: match.groups() for route, match in found if match}

    def _take_off_prefix(self, method: str, exchange: Exchange) -> None:
        if f"{exchange.path}/".startswith(f"{self._prefix}/"):
            rest = exchange.path[len(self._prefix) :] or "/"
            # Under a prefix such as /tasks or /agent, a path may only look as if it still had it.
            if self._serves(method, rest) or not self._serves(method, exchange.path):
                exchange.path = rest

    def _serves(self, method: str, path: str) -> bool:
        if method == "WEBSOCKET":
            return not self._sockets.keys().isdisjoint(self._matches(path))
        return (method, path) in self._routes or any(
            (method, route) in self._routes for route in self._matches(path)
        )


async def _answer(exchange: Exchange, handler: Handler) -> None:
    try:
        await handler(exchange)
    except (Disconnected, ConnectionError):
        pass  # The client left. No task is its connection's to end.
    except HttpError as error:
        await _refuse(exchange, error)
    except Unavailable as error:
        await _refuse(exchange, HttpError(503, str(error), RETRY_SOON))


async def _refuse(exchange: Exchange, error: HttpError) -> None:
    body = {"error": {"code": error.status, "message": str(error)}}
    await exchange.respond_json(body, error.status, error.headers)
