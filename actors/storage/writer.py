"""The one actor that writes to the store. What arrives during one commit shares the next."""

import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import trio
from msgspec import Struct

from ..errors import StoreError
from ..kernel import Actor, ActorStopped, Ref, Reply, Request
from .records import AnyWrite, SessionKey, Stale, Write
from .store import Store

log = logging.getLogger(__name__)

_EPOCHS_REMEMBERED = 4096

_AILING_SECONDS = 5.0
"""Not for ever: a server that is sent no work would never find out that it has recovered."""


class Saved(Struct, frozen=True, gc=False):
    write: AnyWrite
    error: StoreError | None


class Save(Struct, frozen=True, gc=False):
    """Commit this, then tell `sender`. A sender has one at a time, which bounds the mailbox."""

    write: AnyWrite
    sender: Ref[Saved]


class Commit(Request[None], frozen=True):
    """`Save`, for a job that can wait."""

    write: AnyWrite


class Claim(Request[int], frozen=True):
    """Own a session, and get the epoch that its writes must carry."""

    session: SessionKey


class Delete(Request[None], frozen=True):
    stale: Stale


class Release(Request[None], frozen=True):
    """Give up a session, and with `delete` also all that is stored of it."""

    session: SessionKey
    delete: bool = False


class Flush(Request[None], frozen=True):
    """Answered once everything sent before it has been dealt with."""


class Probe(Request[None], frozen=True):
    """Refused if a commit has just failed."""


WriterMail = Save | Commit | Claim | Release | Delete | Flush | Probe


_Pending = tuple[AnyWrite, Ref[Saved] | Reply[None]]


@dataclass(slots=True)
class _Batch:
    saves: list[_Pending] = field(default_factory=list)
    chores: list[tuple[Callable[[], Awaitable[None]], Reply[None]]] = field(default_factory=list)
    claims: list[tuple[SessionKey, Reply[int]]] = field(default_factory=list)
    flushes: list[Reply[None]] = field(default_factory=list)


class Writer(Actor[WriterMail]):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._next: _Batch | None = None
        self._busy = False
        self._ailing_until = -math.inf
        self._epochs: dict[SessionKey, int] = {}

    async def receive(self, message: WriterMail) -> int | None:
        match message:
            case Save():
                self._batch().saves.append((message.write, message.sender))
            case Commit(write):
                self._batch().saves.append((write, self.defer(message)))
            case Claim(session):
                if session in self._epochs:
                    return self._epochs[session]
                self._batch().claims.append((session, self.defer(message)))
            case Delete(stale):
                self._batch().chores.append(
                    (partial(self._store.delete, stale), self.defer(message))
                )
            case Release(session, delete):
                self._epochs.pop(session, None)
                chore = self._store.delete_session if delete else self._store.release
                self._batch().chores.append((partial(chore, session), self.defer(message)))
            case Flush() if self._busy:
                self._batch().flushes.append(self.defer(message))
            case Probe() if trio.current_time() < self._ailing_until:
                raise StoreError("The store could not be written a moment ago.")
        return None

    def _batch(self) -> _Batch:
        if self._next is None:
            self._next = _Batch()
            if not self._busy:
                self._busy = True
                self.start_job(self._write_batches)
        return self._next

    async def _write_batches(self) -> None:
        while (batch := self._next) is not None:
            self._next = None
            if batch.saves:
                await self._commit(batch.saves)
            for chore, done in batch.chores:
                try:
                    await chore()
                except Exception as error:
                    done.fail(_as_store_error(error))
                done.resolve(None)
            if batch.claims:
                await self._claim(batch.claims)
            for flushed in batch.flushes:
                flushed.resolve(None)
        self._busy = False

    async def _commit(self, saves: list[_Pending]) -> None:
        try:
            errors = await self._store.commit([write for write, _ in saves])
            self._ailing_until = -math.inf
        except Exception as error:  # Not a crash: every sender has to hear of it.
            self._ailing_until = trio.current_time() + _AILING_SECONDS
            errors = [_as_store_error(error)] * len(saves)
        for (write, sender), failure in zip(saves, errors, strict=True):
            if failure is not None and isinstance(write, Write):
                self._epochs.pop(write.session, None)
            if isinstance(sender, Ref):
                with suppress(ActorStopped):
                    sender.tell_nowait(Saved(write, failure), urgent=True)
            elif failure is None:
                sender.resolve(None)
            else:
                sender.fail(failure)

    async def _claim(self, claims: list[tuple[SessionKey, Reply[Any]]]) -> None:
        try:
            epochs = await self._store.claim([session for session, _ in claims])
        except Exception as error:
            epochs = [_as_store_error(error)] * len(claims)
        if len(self._epochs) > _EPOCHS_REMEMBERED:
            self._epochs.clear()
        for (session, reply), epoch in zip(claims, epochs, strict=True):
            if isinstance(epoch, StoreError):
                reply.fail(epoch)
            else:
                self._epochs[session] = epoch
                reply.resolve(epoch)


def _as_store_error(error: Exception) -> StoreError:
    if isinstance(error, StoreError):
        log.error("the store failed", extra={"reason": str(error)})
        return error
    log.error("the store failed", exc_info=error)
    return StoreError(f"The store failed with {type(error).__name__}.")
