"""The methods of an ACP agent, for one connection."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from tercet.actors import errors
from tercet.actors.content import new_id
from tercet.actors.kernel import ActorError, Refused, open_plain_nursery
from tercet.actors.storage.records import SessionKey, SessionQuery
from tercet.actors.timestamps import format_time
from tercet.actors.version import VERSION

from ..channels import Channel
from ..jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    RpcError,
    as_params,
)
from ..paging import page_token, read_page_token
from ..peer import Incoming, Peer, Work
from . import wire
from .backend import Backend
from .desks import absolute, open_desk
from .prompts import read_prompt
from .session import Session

MAX_SESSIONS = 256

_PAGE = 50
_PARTING_SECONDS = 0.8
"""For open requests to be answered once the editor has stopped sending."""

_RELEASE_SECONDS = 0.5

_ZED_SETTLES = 0.1
"""Some versions of Zed drop an update that directly follows the answer which names its session."""


async def serve_acp(backend: Backend, channel: Channel) -> None:
    """Until the editor leaves. However it ends, its sessions' work is stopped first."""
    peer = Peer(channel, _explain)
    async with open_plain_nursery() as nursery:
        connection = _Connection(backend, peer, nursery)
        nursery.start_soon(peer.write)
        await peer.read(connection.dispatch, nursery)
        connection.cancel_prompts()
        with trio.move_on_after(_PARTING_SECONDS):
            await peer.settled()
        nursery.cancel_scope.cancel()


class _Open:
    """A session, from before it is ready until all that it held is let go."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self.closing = trio.Event()
        self.closed = trio.Event()


class _Connection:
    def __init__(self, backend: Backend, peer: Peer, nursery: trio.Nursery) -> None:
        self._backend = backend
        self._hub = backend.hub
        self._peer = peer
        self._nursery = nursery
        self._client: wire.ClientCapabilities | None = None
        self._open: dict[str, _Open] = {}
        self._methods: dict[str, tuple[type[Any], Callable[[Any, Incoming], Awaitable[object]]]] = {
            "authenticate": (wire.Authenticate, self._authenticate),
            "session/new": (wire.NewSession, self._new),
            "session/load": (wire.LoadSession, self._load),
            "session/resume": (wire.LoadSession, self._load),
            "session/list": (wire.ListSessions, self._list),
            "session/close": (wire.OfSession, self._close),
            "session/delete": (wire.OfSession, self._delete),
            "session/set_title": (wire.SetTitle, self._set_title),
            "session/set_config_option": (wire.SetConfigOption, self._set_option),
        }

    def dispatch(self, call: Incoming) -> Work | None:
        """Prompts and cancels take effect here, so that neither can overtake the other."""
        if call.method == "initialize":
            call.reply(self._initialize(as_params(call.params, wire.Initialize)))
            return None
        if call.method not in (*self._methods, "session/prompt", "session/cancel"):
            raise RpcError(METHOD_NOT_FOUND, f"There is no method {call.method[:100]!r}.")
        if self._client is None:
            raise RpcError(INVALID_REQUEST, "Send `initialize` first.")
        if call.method == "session/cancel":
            with suppress(RpcError):
                self._session(as_params(call.params, wire.OfSession).session_id).cancel()
            return None
        if call.is_notification:
            return None
        if call.method == "session/prompt":
            return self._prompt(as_params(call.params, wire.Prompt), call)
        shape, method = self._methods[call.method]
        return partial(method, as_params(call.params, shape), call)

    def cancel_prompts(self) -> None:
        for each in self._open.values():
            if each.session is not None:
                each.session.cancel()

    def _initialize(self, params: wire.Initialize) -> dict[str, Any]:
        if self._client is not None and self._open:
            raise RpcError(INVALID_REQUEST, "This connection is already in use.")
        backend = self._backend
        self._client = params.client_capabilities or wire.ClientCapabilities()
        features = ["list", "resume", "close", "delete", "title"]
        features += [] if backend.remote else ["additionalDirectories"]
        sign_in = []
        if backend.sign_in is not None and self._client.terminal_auth:
            name = "Enter an API key"
            sign_in = [
                {"type": "terminal", "id": "key", "name": name, "args": backend.sign_in.args}
            ]
        return {
            "protocolVersion": wire.VERSION,
            "agentInfo": {"name": "tercet", "title": "Tercet", "version": VERSION},
            "authMethods": sign_in,
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": True, "embeddedContext": True},
                "mcpCapabilities": {"http": backend.has_tools and not backend.remote},
                "sessionCapabilities": {feature: {} for feature in features},
            },
        }

    async def _authenticate(self, params: wire.Authenticate, call: Incoming) -> None:
        if params.method_id != "key" or self._backend.sign_in is None:
            raise RpcError(INVALID_PARAMS, "Invalid params: there is no such way to sign in.")
        self._backend.sign_in.refresh()

    # Opening and closing sessions.

    def _key(self, id: str) -> SessionKey:
        return SessionKey(self._backend.owner, id)

    def _session(self, id: str) -> Session:
        found = self._open.get(id)
        if found is None or found.session is None or found.closing.is_set():
            raise self._unknown(id)
        return found.session

    def _unknown(self, id: str) -> RpcError:
        if any(each.session and id in each.session.child_ids for each in self._open.values()):
            return RpcError(INVALID_PARAMS, "Invalid params: that session is a subagent's.")
        return RpcError(wire.NOT_FOUND, "There is no such session open.", {"sessionId": id})

    async def _stored(self, id: str) -> SessionKey:
        if not await self._exists(id):
            raise self._unknown(id)
        return self._key(id)

    async def _exists(self, id: str) -> bool:
        with suppress(errors.InvalidRequest):
            return bool(
                await self._hub.sessions(SessionQuery(owner=self._backend.owner, context_id=id))
            )
        return False

    async def _new(self, params: wire.NewSession, call: Incoming) -> None:
        session = await self._start(new_id(), params)
        call.reply({"sessionId": session.id, "configOptions": await session.config_options()})
        self._nursery.start_soon(self._announce_commands, session)

    async def _load(self, params: wire.LoadSession, call: Incoming) -> None:
        await self._stored(params.session_id)
        await self._shut(
            params.session_id
        )  # An editor may load what it has open, with a new setup.
        session = await self._start(params.session_id, params)
        if call.method == "session/load":
            await session.replay()
        call.reply({"configOptions": await session.config_options()})
        self._nursery.start_soon(self._announce_commands, session)

    async def _announce_commands(self, session: Session) -> None:
        await trio.sleep(_ZED_SETTLES)
        with suppress(RpcError):
            await self._session(session.id).announce_commands()

    async def _start(self, id: str, setup: wire.NewSession) -> Session:
        if setup.system_prompt is not None:
            raise RpcError(INVALID_PARAMS, "Invalid params: `systemPrompt` is not supported.")
        if id in self._open:
            raise RpcError(INVALID_REQUEST, "That session is just being opened.")
        if len(self._open) >= MAX_SESSIONS:
            raise RpcError(INTERNAL_ERROR, f"{MAX_SESSIONS} sessions are open. Close one first.")
        self._open[id] = _Open()
        session: Session = await self._nursery.start(self._live, id, setup)
        return session

    async def _live(
        self, id: str, setup: wire.NewSession, task_status: trio.TaskStatus[Session]
    ) -> None:
        assert self._client is not None
        backend, key, entry = self._backend, self._key(id), self._open[id]
        try:
            async with open_desk(backend, self._peer, self._client, id, setup) as desk:
                session = Session(backend, self._peer, self._client, key, desk)
                async with self._hub.attend(key, desk, str(absolute(setup.cwd))):
                    entry.session = session
                    task_status.started(session)
                    try:
                        await entry.closing.wait()
                        await session.wind_up()
                    finally:
                        with (
                            trio.move_on_after(_RELEASE_SECONDS, shield=True),
                            suppress(Refused, ActorError),
                        ):
                            await session.abandon_task()
        finally:
            del self._open[id]
            entry.closed.set()

    async def _shut(self, id: str) -> None:
        if (entry := self._open.get(id)) is not None:
            entry.closing.set()
            await entry.closed.wait()

    async def _close(self, params: wire.OfSession, call: Incoming) -> None:
        if params.session_id not in self._open:
            self._refuse_if_child(params.session_id)
        await self._shut(params.session_id)

    def _refuse_if_child(self, id: str) -> None:
        if (error := self._unknown(id)).code == INVALID_PARAMS:
            raise error

    async def _delete(self, params: wire.OfSession, call: Incoming) -> None:
        await self._close(params, call)
        if await self._exists(params.session_id):
            await self._hub.delete_session(self._key(params.session_id))

    async def _list(self, params: wire.ListSessions, call: Incoming) -> dict[str, Any]:
        after = read_page_token(params.cursor, "cursor")
        cwd = None if params.cwd is None else str(absolute(params.cwd))
        query = SessionQuery(owner=self._backend.owner, cwd=cwd, after=after, limit=_PAGE + 1)
        found = await self._hub.sessions(query)
        page = [
            wire.SessionInfo(
                each.context_id,
                each.options.cwd or "",
                format_time(each.updated_at),
                each.options.title,
            )
            for each in found[:_PAGE]
        ]
        if len(found) <= _PAGE:
            return {"sessions": page}
        last = found[_PAGE - 1]
        return {"sessions": page, "nextCursor": page_token(last.updated_at, last.context_id)}

    # Using them.

    async def _set_title(self, params: wire.SetTitle, call: Incoming) -> dict[str, str]:
        title = "".join(filter(str.isprintable, " ".join(params.title.split())))
        if not title:
            raise RpcError(INVALID_PARAMS, "Invalid params: the title is empty.")
        key = await self._stored(params.session_id)
        if params.session_id in self._open:
            await self._hub.configure(key, {"title": title})
            self._peer.notify_nowait(
                "session/update", wire.Notification(key.context_id, wire.Title(title))
            )
        else:
            async with self._hub.attend(key, None):
                await self._hub.configure(key, {"title": title})
        return {"title": title}

    async def _set_option(self, params: wire.SetConfigOption, call: Incoming) -> dict[str, Any]:
        session = self._session(params.session_id)
        return {"configOptions": await session.config_options(params.config_id, params.value)}

    def _prompt(self, params: wire.Prompt, call: Incoming) -> Work:
        session = self._session(params.session_id)
        prompt = session.enqueue(read_prompt(params.prompt))
        call.on_cancel = prompt.cancelled.set

        async def run() -> dict[str, str]:
            try:
                if self._backend.sign_in is not None:
                    self._backend.sign_in.refresh()
                return {"stopReason": await session.run(prompt)}
            finally:
                session.dequeue(prompt)

        return run


def _explain(error: Exception) -> RpcError | None:
    if isinstance(error, errors.InvalidRequest | errors.UnsupportedContent):
        return RpcError(INVALID_PARAMS, str(error))
    if isinstance(error, ActorError):
        return RpcError(INTERNAL_ERROR, str(error.__cause__ or "The runtime is shutting down."))
    return RpcError(INTERNAL_ERROR, str(error)) if isinstance(error, Refused) else None
