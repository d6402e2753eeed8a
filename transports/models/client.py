"""A model call: attempts, the waits between them, and the deltas on their way to the listener."""

import logging
import random
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from tercet.actors.model import (
    Completion,
    ContextOverflow,
    ModelError,
    ModelInfo,
    ModelListener,
    Prompt,
    Retrying,
)

from .failures import AttemptFailed
from .reply import Reply
from .request import encode_request
from .settings import ProviderSettings, printable_url

if TYPE_CHECKING:
    from .endpoint import Endpoint

logger = logging.getLogger(__name__)

_JITTER = 0.1


class ChatModel:
    def __init__(
        self, info: ModelInfo, provider: ProviderSettings, endpoint: Callable[[], "Endpoint"]
    ) -> None:
        self.info = info
        self._provider = provider
        self._endpoint = endpoint

    async def complete(
        self, prompt: Prompt, listener: ModelListener | None = None, /
    ) -> Completion:
        body = encode_request(prompt, self.info, self._provider)
        endpoint = self._endpoint()
        backoff = self._provider.retry_delay
        attempts = 0
        while True:
            attempts += 1
            outcome = await _attempt(endpoint, body, listener)
            if isinstance(outcome, Completion):
                return outcome
            address = printable_url(self._provider.base_url or "")
            reason = f"{self.info.name} at {address} {outcome.describe(endpoint.secrets)}."
            limit = self._provider.max_retry_delay
            delay = outcome.retry_after
            if delay is None:
                delay = min(backoff * random.uniform(1 - _JITTER, 1 + _JITTER), limit)
            if not outcome.retry or attempts > self._provider.retries or delay > limit:
                raise _final_error(outcome, reason, attempts)
            logger.warning("Retrying a model call", extra={"reason": reason, "delay": delay})
            if listener is not None:
                await listener(Retrying(reason, delay))
            await trio.sleep(delay)
            backoff *= 2


def _final_error(failure: AttemptFailed, reason: str, attempts: int) -> ModelError:
    sentences = [
        reason,
        f"Tried {attempts} times." if attempts > 1 else "",
        f"It asks for a wait of {failure.retry_after:.0f} s." if failure.retry_after else "",
        failure.advice,
    ]
    error_type = ContextOverflow if failure.overflow else ModelError
    return error_type(" ".join(filter(None, sentences)))


async def _attempt(
    endpoint: "Endpoint", body: bytes, listener: ModelListener | None
) -> Completion | AttemptFailed:
    """Make one request. A failure is returned, so that no traceback quotes the server unredacted.

    A second task reads, because httpx2 does not say where one read of the socket ends. This task
    runs only when that one has to wait, so the listener gets all that came meanwhile as one delta.
    """
    reply = Reply()
    news = trio.lowlevel.ParkingLot()
    outcome: Completion | AttemptFailed | None = None
    listener_error = None

    def receive(chunk: bytes) -> bool:
        reply.feed(chunk)
        if listener is not None and news:
            news.unpark()
        return reply.done

    async def read() -> None:
        nonlocal outcome
        try:
            await endpoint.stream(body, receive)
            outcome = reply.completion()
        except AttemptFailed as failure:
            outcome = failure
        news.unpark()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(read)
        try:
            while True:
                if listener is not None and (delta := reply.next_delta()):
                    await listener(delta)
                elif outcome is None:
                    await news.park()
                else:
                    return outcome
        except BaseException as error:
            # Raised outside the nursery, which would wrap it in a group.
            listener_error = error
            nursery.cancel_scope.cancel()
    assert listener_error is not None
    raise listener_error
