"""The sessions that one connection has open, each from its setup until all it held is let go."""

from contextlib import suppress

import trio

from tercet.actors.kernel import ActorError, Refused
from tercet.actors.storage.records import SessionKey

from ..jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from ..peer import Peer
from . import wire
from .backend import Backend
from .desks import absolute, open_desk
from .session import Session

MAX_SESSIONS = 256

_RELEASE_SECONDS = 0.5


class _Open:
    def __init__(self) -> None:
        self.session: Session | None = None
        self.closing = trio.Event()
        self.closed = trio.Event()


class OpenSessions:
    """The calls for one id must not overlap."""

    def __init__(self, backend: Backend, peer: Peer, nursery: trio.Nursery) -> None:
        self._backend = backend
        self._peer = peer
        self._nursery = nursery
        self._open: dict[str, _Open] = {}

    def find(self, id: str) -> Session | None:
        entry = self._open.get(id)
        return None if entry is None or entry.closing.is_set() else entry.session

    def get(self, id: str) -> Session:
        if (session := self.find(id)) is None:
            raise RpcError(wire.NOT_FOUND, "There is no such session open.", {"sessionId": id})
        return session

    def refuse_subagent(self, id: str) -> None:
        if any(each.session and each.session.has_child(id) for each in self._open.values()):
            raise RpcError(INVALID_PARAMS, "Invalid params: that session is a subagent's.")

    async def open(
        self, id: str, setup: wire.NewSession, client: wire.ClientCapabilities
    ) -> Session:
        if len(self._open) >= MAX_SESSIONS:
            raise RpcError(INTERNAL_ERROR, f"{MAX_SESSIONS} sessions are open. Close one first.")
        self._open[id] = _Open()
        session: Session = await self._nursery.start(self._live, id, setup, client)
        return session

    async def close(self, id: str) -> None:
        if (entry := self._open.get(id)) is not None:
            entry.closing.set()
            await entry.closed.wait()

    async def _live(
        self,
        id: str,
        setup: wire.NewSession,
        client: wire.ClientCapabilities,
        task_status: trio.TaskStatus[Session],
    ) -> None:
        backend, key, entry = self._backend, SessionKey(self._backend.owner, id), self._open[id]
        try:
            async with (
                open_desk(backend, self._peer, client, id, setup) as desk,
                backend.hub.attend(key, desk, str(absolute(setup.cwd))),
            ):
                session = entry.session = Session(backend, self._peer, client, key, desk)
                task_status.started(session)
                try:
                    await entry.closing.wait()
                finally:
                    # Shielded: a task outlives its connection, unless it is told to stop.
                    with (
                        trio.move_on_after(_RELEASE_SECONDS, shield=True),
                        suppress(Refused, ActorError),
                    ):
                        await session.abandon_task()
        finally:
            del self._open[id]
            entry.closed.set()
