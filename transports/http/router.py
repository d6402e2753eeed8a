"""The ASGI app: checks where a request came from, and hands it to the handler for its path."""

from collections.abc import Awaitable, Callable, Mapping

from tercet.actors.errors import Unavailable

from .access import Access
from .asgi import Receive, Scope, Send
from .exchange import Disconnected, Exchange, HttpError

Handler = Callable[[Exchange], Awaitable[None]]
Routes = Mapping[tuple[str, str], Handler]
"""Handlers by method and path. A path may end in `/*`, which stands for one more segment."""

RETRY_SOON = ((b"retry-after", b"1"),)

_PROBES = ("/healthz", "/readyz")


class Router:
    def __init__(self, access: Access, routes: Routes) -> None:
        self._access = access
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._handle(Exchange(scope, receive, send))
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:  # Lifespan. `open_runtime` does the starting and stopping, so only be polite.
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})

    async def _handle(self, exchange: Exchange) -> None:
        try:
            # Probes tell nothing, and orchestrators send them under any name.
            if exchange.path not in _PROBES:
                self._access.check_site(exchange)
            method = exchange.scope["method"]
            handler = self._routes.get((method, exchange.path)) or self._fallback(method, exchange)
            await handler(exchange)
        except (Disconnected, ConnectionError):
            pass  # The client left. No task is its connection's to end.
        except HttpError as error:
            await _refuse(exchange, error)
        except Unavailable as error:
            await _refuse(exchange, HttpError(503, str(error), RETRY_SOON))

    def _fallback(self, method: str, exchange: Exchange) -> Handler:
        paths = exchange.path, f"{exchange.path.rpartition('/')[0]}/*"
        allowed = {known: to for (known, path), to in self._routes.items() if path in paths}
        if method in allowed:
            return allowed[method]
        if not allowed:
            raise HttpError(404, f"There is nothing at {exchange.path[:200]!r}.")
        if method == "OPTIONS":
            return self._access.answer_preflight
        if method == "HEAD" and "GET" in allowed:
            return allowed["GET"]
        allow = ", ".join(allowed)
        raise HttpError(405, f"{exchange.path} takes {allow}.", [(b"allow", allow.encode())])


async def _refuse(exchange: Exchange, error: HttpError) -> None:
    body = {"error": {"code": error.status, "message": str(error)}}
    await exchange.respond_json(body, error.status, error.headers)
