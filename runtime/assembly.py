"""Builds a runtime from its settings."""

import os
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from tercet.actors.clock import Clock
from tercet.actors.hub import open_hub
from tercet.actors.kernel import open_system
from tercet.actors.model import ModelNotConfigured, Models
from tercet.actors.services import Services
from tercet.actors.sessions.traits import Agent
from tercet.actors.storage.memory import MemoryStore
from tercet.actors.storage.records import Owner
from tercet.actors.storage.store import Store
from tercet.transports.a2a.card import Card
from tercet.transports.a2a.operations import Operations
from tercet.transports.a2a.push import Pusher
from tercet.transports.a2a.rest import RestServer
from tercet.transports.a2a.server import JsonRpcServer
from tercet.transports.acp import Backend
from tercet.transports.acp.websocket import acp_routes
from tercet.transports.admin import Admin
from tercet.transports.allowlist import AllowList
from tercet.transports.blackboard.server import BoardServer
from tercet.transports.http.access import DEFAULT_CALLER, Access
from tercet.transports.http.asgi import App
from tercet.transports.http.exchange import Exchange
from tercet.transports.http.router import Router
from tercet.transports.models import open_models, resolve_providers

from .agents import Chosen, ToolLike, open_agent
from .runtime import DEFAULT_AGENT, Runtime
from .settings import Settings
from .sqlite import open_sqlite_store

_EDITORS_AGENT = "@editor"


@asynccontextmanager
async def open_runtime(
    settings: Settings | None = None,
    *,
    agent: Agent | None = None,
    tools: Sequence[ToolLike] = (),
    protected: Sequence[Path] = (),
    models: Models | None = None,
    store: Store | None = None,
    clock: Clock | None = None,
    for_editor: bool = False,
) -> AsyncIterator[Runtime]:
    """Run Tercet for the length of the block. It binds no port and handles no signal.

    `agent`, `models` and `store` take the place of what the settings name. `tools` are added to the
    built-in agent's, whose file tools keep out of `protected`. On the way out, running turns get
    `settings.shutdown_timeout` seconds, or none if the block raised.

    `for_editor` shares the state folder with a server and with other editors. The sessions are
    then apart from the server's, and the blackboard is in memory.
    """
    settings = settings or Settings()
    name = _EDITORS_AGENT if for_editor else DEFAULT_AGENT
    operator_token = settings.server.operator_token or secrets.token_urlsafe(32)
    async with AsyncExitStack() as stack:
        if models is None:
            providers = resolve_providers(settings.providers, os.environ)
            models = await stack.enter_async_context(open_models(providers, settings.model))
        chosen = await stack.enter_async_context(
            open_agent(settings, models, agent, tools, protected)
        )
        if store is None and settings.store == "sqlite" and settings.state_dir is not None:
            store = await stack.enter_async_context(_open_store(settings.state_dir, for_editor))
        pusher = Pusher(AllowList(settings.allow))
        services = Services(
            deliver=pusher.deliver,
            store=store or MemoryStore(),
            board_store=MemoryStore() if for_editor else None,
            agents={name: chosen.agent},
            models=models,
            clock=clock or Clock(),
            turn_timeout=settings.turn_timeout,
            task_ttl=settings.task_ttl,
            conversation_ttl=settings.conversation_ttl,
            board_limits=settings.board,
        )
        services.hide([*settings.secrets(), operator_token])
        system = await stack.enter_async_context(open_system(stop_timeout=1))
        hub = await stack.enter_async_context(open_hub(system, services, settings.shutdown_timeout))
        editors = Backend(
            hub=hub,
            owner=Owner(name, DEFAULT_CALLER),
            models=models,
            model=_default_model_name(models, settings),
            reasoning_effort=settings.reasoning_effort,
            settings=settings.acp,
            workspace=chosen.workspace,
            has_tools=chosen.mode == "agent",
            may_read=bool({"read", "all"} & set(settings.tools)),
            may_change=bool({"write", "shell", "all"} & set(settings.tools)),
        )
        app = _build_app(settings, chosen, editors, pusher, operator_token)
        yield Runtime(system, editors, app, operator_token)


def _default_model_name(models: Models, settings: Settings) -> str:
    try:
        return models.get().info.name
    except ModelNotConfigured:
        return settings.model


def _open_store(folder: Path, for_editor: bool) -> AbstractAsyncContextManager[Store]:
    if for_editor:
        return open_sqlite_store(folder, "another editor's tercet acp", shared=True)
    return open_sqlite_store(folder)


def _build_app(
    settings: Settings, chosen: Chosen, editors: Backend, pusher: Pusher, operator_token: str
) -> App:
    hub, agent = editors.hub, editors.owner.agent
    server = settings.server
    access = Access(server, operator_token)
    card = Card(
        settings.card,
        settings.a2a,
        server.public_url,
        chosen.input_modes,
        needs_token=access.needs_token,
    )

    def describe(exchange: Exchange) -> dict[str, object]:
        url = card.url_for(exchange)
        host, port = exchange.scope.get("server") or (server.host, server.port)
        return {
            "mode": chosen.mode,
            "model": None if chosen.mode == "echo" else settings.model,
            "listen": f"{host}:{port}",
            "publicUrl": url.rstrip("/"),
            "rpcUrl": url,
            "protocolVersion": card.versions[-1],
            "protocolVersions": card.versions,
            "auth": "bearer" if access.needs_token else "none",
            "turnTimeoutMs": round(settings.turn_timeout * 1000),
            "taskTtlMs": round(settings.task_ttl * 1000),
            **chosen.describe(),
            "card": card.document(url),
        }

    def remote_editor(caller: str, is_operator: bool) -> Backend:
        return replace(editors, owner=Owner(agent, caller), remote=True, approves=is_operator)

    operations = Operations(hub, card, pusher if settings.a2a.push else None)
    rest = RestServer(operations, agent, access, server)
    routes = {
        **JsonRpcServer(operations, agent, card, access, server).routes(),
        **(rest.routes() if "1.0" in card.versions else {}),
        **acp_routes(access, remote_editor),
        **BoardServer(hub, access, server).routes(),
        **Admin(hub, access, describe).routes(),
    }
    return Router(access, routes, unquote(urlsplit(server.public_url or "").path))
