"""The methods of an ACP agent, for one connection."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from tercet.actors import errors
from tercet.actors.content import Message, new_id
from tercet.actors.kernel import ActorError, Refused, open_plain_nursery
from tercet.actors.storage.records import SessionKey, SessionQuery
from tercet.actors.timestamps import format_time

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
from .desks import absolute, check_setup
from .handshake import SIGN_IN, introduce
from .lanes import Kind, Lanes, Place
from .prompts import read_prompt
from .sessions import OpenSessions

_PAGE = 50
_PARTING_SECONDS = 0.8
"""For open requests to be answered once the editor has stopped sending."""

_ZED_SETTLES = 0.1
"""Some versions of Zed drop an update that directly follows the answer which names its session."""

_Method = Callable[[Any, Incoming], Awaitable[object]]


async def serve_acp(backend: Backend, channel: Channel) -> None:
    """Until the editor leaves. However it ends, its sessions' work is stopped first."""
    peer, lanes = Peer(channel, _explain), Lanes()
    async with open_plain_nursery() as nursery:
        nursery.start_soon(peer.write)
        await peer.read(_Connection(backend, peer, lanes, nursery).dispatch, nursery)
        lanes.cancel_all()
        with trio.move_on_after(_PARTING_SECONDS):
            await peer.settled()
        nursery.cancel_scope.cancel()


class _Connection:
    def __init__(self, backend: Backend, peer: Peer, lanes: Lanes, nursery: trio.Nursery) -> None:
        self._backend = backend
        self._hub = backend.hub
        self._lanes = lanes
        self._nursery = nursery
        self._sessions = OpenSessions(backend, peer, nursery)
        self._client = wire.ClientCapabilities()
        self._initialized = False
        self._methods: dict[str, tuple[type[Any], _Method, Kind | None]] = {
            "authenticate": (wire.Authenticate, self._authenticate, None),
            "session/new": (wire.NewSession, self._new, None),
            "session/list": (wire.ListSessions, self._list, None),
            "session/load": (wire.LoadSession, self._load, "ending"),
            "session/resume": (wire.LoadSession, self._load, "ending"),
            "session/close": (wire.OfSession, self._close, "ending"),
            "session/delete": (wire.OfSession, self._delete, "ending"),
            "session/set_title": (wire.SetTitle, self._set_title, "setting"),
            "session/set_config_option": (wire.SetConfigOption, self._set_option, "setting"),
        }

    def dispatch(self, call: Incoming) -> Work | None:
        """Runs before the next line is read, so that nothing can overtake this request."""
        if call.method == "initialize":
            params = as_params(call.params, wire.Initialize)
            self._client = params.client_capabilities or wire.ClientCapabilities()
            self._initialized = True
            call.reply(introduce(self._backend, self._client))
            return None
        if call.method not in (*self._methods, "session/prompt", "session/cancel"):
            raise RpcError(METHOD_NOT_FOUND, f"There is no method {call.method[:100]!r}.")
        if not self._initialized:
            raise RpcError(INVALID_REQUEST, "Send `initialize` first.")
        if call.method == "session/cancel":
            self._lanes.cancel(as_params(call.params, wire.OfSession).session_id)
            return None
        if call.is_notification:
            return None
        if call.method == "session/prompt":
            return self._queue_prompt(as_params(call.params, wire.Prompt), call)
        shape, method, kind = self._methods[call.method]
        request = as_params(call.params, shape)
        if isinstance(request, wire.NewSession):  # A bad load must not end what it would replace.
            check_setup(self._backend, request)
        work = partial(method, request, call)
        if kind is None:
            return work
        id = request.session_id
        return partial(self._in_order, id, self._lanes.join(id, kind), work)

    async def _in_order(self, id: str, place: Place, work: Work) -> object:
        try:
            await place.wait()
            self._sessions.refuse_subagent(id)
            return await work()
        finally:
            self._lanes.leave(id, place)

    async def _authenticate(self, params: wire.Authenticate, call: Incoming) -> None:
        if params.method_id != SIGN_IN or self._backend.sign_in is None:
            raise RpcError(INVALID_PARAMS, "Invalid params: there is no such way to sign in.")
        self._backend.sign_in.refresh()

    # Opening and closing sessions.

    async def _stored(self, id: str) -> SessionKey | None:
        owner = self._backend.owner
        with suppress(errors.InvalidRequest):
            if await self._hub.sessions(SessionQuery(owner=owner, context_id=id)):
                return SessionKey(owner, id)
        return None

    async def _new(self, params: wire.NewSession, call: Incoming) -> None:
        id = new_id()
        await self._open(id, params, call, {"sessionId": id})

    async def _load(self, params: wire.LoadSession, call: Incoming) -> None:
        if await self._stored(id := params.session_id) is None:
            raise _not_stored(id)
        await self._sessions.close(id)  # An editor may load what it has open, with a new setup.
        await self._open(id, params, call, {})

    async def _open(
        self, id: str, setup: wire.NewSession, call: Incoming, answer: dict[str, str]
    ) -> None:
        session = await self._sessions.open(id, setup, self._client)
        try:
            if call.method == "session/load":
                await session.replay()
            call.reply({**answer, "configOptions": await session.config_options()})
        except Exception:
            await self._sessions.close(id)
            raise
        self._nursery.start_soon(self._announce_commands, id)

    async def _announce_commands(self, id: str) -> None:
        await trio.sleep(_ZED_SETTLES)
        if (session := self._sessions.find(id)) is not None:
            await session.announce_commands()

    async def _close(self, params: wire.OfSession, call: Incoming) -> None:
        await self._sessions.close(params.session_id)

    async def _delete(self, params: wire.OfSession, call: Incoming) -> None:
        await self._sessions.close(params.session_id)
        if (key := await self._stored(params.session_id)) is not None:
            await self._hub.delete_session(key)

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
        if (session := self._sessions.find(params.session_id)) is not None:
            await session.set_title(title)
        elif (key := await self._stored(params.session_id)) is not None:
            async with self._hub.attend(key, None):
                await self._hub.configure(key, {"title": title})
        else:
            raise _not_stored(params.session_id)
        return {"title": title}

    async def _set_option(self, params: wire.SetConfigOption, call: Incoming) -> dict[str, Any]:
        session = self._sessions.get(params.session_id)
        return {"configOptions": await session.config_options(params.config_id, params.value)}

    def _queue_prompt(self, params: wire.Prompt, call: Incoming) -> Work:
        id, message = params.session_id, read_prompt(params.prompt)
        place = self._lanes.join(id, "prompt")

        def withdraw() -> None:
            place.cancelled.set()
            if place.is_waiting:  # The turn ahead of it goes on, perhaps for long.
                call.fail(RpcError(wire.CANCELLED, "The prompt was withdrawn before its turn."))

        call.on_cancel = withdraw
        return partial(self._in_order, id, place, partial(self._prompt, id, message, place))

    async def _prompt(self, id: str, message: Message, place: Place) -> dict[str, str]:
        session = self._sessions.get(id)
        if self._backend.sign_in is not None:
            self._backend.sign_in.refresh()
        return {"stopReason": await session.run(message, place.cancelled)}


def _not_stored(id: str) -> RpcError:
    return RpcError(wire.NOT_FOUND, "There is no such session.", {"sessionId": id})


def _explain(error: Exception) -> RpcError | None:
    if isinstance(error, errors.InvalidRequest | errors.UnsupportedContent):
        return RpcError(INVALID_PARAMS, str(error))
    if isinstance(error, ActorError):
        return RpcError(INTERNAL_ERROR, str(error.__cause__ or "The runtime is shutting down."))
    return RpcError(INTERNAL_ERROR, str(error)) if isinstance(error, Refused) else None
