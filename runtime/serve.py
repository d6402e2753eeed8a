"""`tercet serve`: a runtime, a listener, and what belongs to the process as a whole."""

import gc
import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import trio
from msgspec.structs import replace

from tercet.actors.errors import StoreError
from tercet.actors.kernel import open_plain_nursery
from tercet.actors.model import ModelNotConfigured
from tercet.transports.http.access import is_loopback
from tercet.transports.http.asgi import App, Receive, Scope, Send
from tercet.transports.http.listener import Listener, ListenerError, open_listener
from tercet.transports.http.settings import ServerSettings
from tercet.transports.models import open_models, resolve_providers

from .agent_loader import load_agent
from .assembly import open_runtime
from .logs import configure_logging
from .runtime import Runtime
from .settings import Settings, SettingsError
from .sqlite import open_sqlite_store

log = logging.getLogger(__name__)

_LAST_WORDS_SECONDS = 1.0
"""How long clients get to read their last events once the tasks have settled."""

_OVERRUN_SECONDS = 4.0
"""How far past `shutdown_timeout` the process may live."""


class StartupError(Exception):
    """The server cannot start, for a reason that the message gives in full."""


class _Door:
    """An ASGI app that holds requests until there is one to give them to."""

    def __init__(self) -> None:
        self._opened = trio.Event()
        self._app: App = self._wait

    def open(self, app: App) -> None:
        self._app = app
        self._opened.set()

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return self._app(scope, receive, send)

    async def _wait(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._opened.wait()
        await self._app(scope, receive, send)


def serve(
    settings: Settings, files: Sequence[Path] = (), *, echo_without_model: bool = False
) -> None:
    """Serve until SIGTERM or Ctrl-C. `files` are where the settings came from."""
    _refuse_open_door(settings.server)
    _allow_many_connections()
    try:
        trio.run(_serve, settings, files, echo_without_model)
    except (StoreError, ListenerError) as error:
        raise StartupError(str(error)) from None


async def _serve(settings: Settings, files: Sequence[Path], echo_without_model: bool) -> None:
    agent = None if settings.agent is None else load_agent(settings.agent)
    if echo_without_model and agent is None:
        settings = await _echo_if_there_is_no_model(settings)
    server = settings.server
    async with AsyncExitStack() as stack:
        signals = stack.enter_context(trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM))
        store = None
        if settings.store == "sqlite" and settings.state_dir is not None:
            name = f"tercet serve --port {server.port}"
            store = await stack.enter_async_context(open_sqlite_store(settings.state_dir, name))
        if server.operator_token is None and settings.state_dir is not None:
            token = _stored_operator_token(settings.state_dir)
            settings = replace(settings, server=replace(server, operator_token=token))
            configure_logging(settings.log_level, settings.secrets())
        # The port comes first: a runtime starts its queued tasks, and would fail them on leaving.
        door = _Door()
        listener = await stack.enter_async_context(open_listener(door, server))
        runtime = await stack.enter_async_context(
            open_runtime(settings, agent=agent, store=store, protected=files)
        )
        door.open(runtime.app)
        gc.freeze()  # Keeps the collector off what lives for ever.
        _announce(settings, listener)
        await anext(signals)
        await _drain(runtime, listener, settings.shutdown_timeout, signals)


async def _drain(
    runtime: Runtime, listener: Listener, seconds: float, signals: AsyncIterator[int]
) -> None:
    log.info("shutting down", extra={"seconds": seconds})
    # Trio cannot cancel an agent that is stuck in a thread or never awaits. What was acknowledged
    # is on disk, so leaving without it loses nothing.
    last_resort = threading.Timer(seconds + _OVERRUN_SECONDS, os._exit, [1])
    last_resort.daemon = True
    last_resort.start()
    listener.stop_accepting()
    async with open_plain_nursery() as nursery:

        async def hurry_on_a_second_signal() -> None:
            await anext(signals)
            nursery.cancel_scope.cancel()

        nursery.start_soon(hurry_on_a_second_signal)
        await runtime.drain(seconds)
        nursery.cancel_scope.cancel()
    with trio.move_on_after(_LAST_WORDS_SECONDS):
        await listener.wait_drained()


def _refuse_open_door(server: ServerSettings) -> None:
    if server.token or server.tokens or server.allow_anonymous:
        return
    public_host = urlsplit(server.public_url or "").hostname
    for host in (server.host, public_host or "localhost"):
        if not is_loopback(host):
            raise SettingsError(
                f"Anyone who can reach {host} could use this agent, because it has no token. "
                "Set TERCET_TOKEN, or pass --allow-anonymous if that is what you want."
            )


async def _echo_if_there_is_no_model(settings: Settings) -> Settings:
    providers = resolve_providers(settings.providers, os.environ)
    async with open_models(providers, settings.model) as models:
        try:
            models.get()
        except ModelNotConfigured as error:
            if settings.mode != "echo":
                print(f"No model is set up, so this is --mode echo.\n{error}", file=sys.stderr)
            return replace(settings, mode="echo")
    return settings


def _stored_operator_token(state_dir: Path) -> str:
    """Kept in a private file, where the operator can read it and no log has to show it."""
    path = state_dir / "operator-token"
    try:
        if path.exists() and (token := path.read_text("utf-8-sig").strip()):
            return token
        token = secrets.token_urlsafe(32)
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        path.write_text(f"{token}\n")
        return token
    except (OSError, UnicodeError) as error:
        raise StartupError(f"The operator's token cannot be kept in {path}: {error}.") from None


def _announce(settings: Settings, listener: Listener) -> None:
    agent = settings.agent or (
        "--mode echo" if settings.mode == "echo" else f"--mode {settings.mode}, {settings.model}"
    )
    state = settings.state_dir if settings.store == "sqlite" else "memory, until the server stops"
    print(f"Tercet is serving {listener.url}/ ({agent})\nState: {state}", file=sys.stderr)


def _allow_many_connections() -> None:
    """Each stream holds a descriptor, and the usual soft limit is only 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
