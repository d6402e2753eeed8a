"""One life of a connection: what its transport, its client and its supervisor all know of it."""

from collections.abc import Callable

import trio

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
TOO_LARGE = f"a message is larger than {MAX_MESSAGE_BYTES >> 20} MiB"

_KEPT_BYTES = 16 * 1024
_BYTES_PER_PAUSE = 64 * 1024
_COST_OF_A_PIECE = 128
_PAUSE_SECONDS = 0.01


class Link:
    def __init__(self, on_lost: Callable[[str, str], None]) -> None:
        """`on_lost` is called at most once, with the reason and the end of the stray output."""
        self.scope = trio.CancelScope()
        """Around the whole life."""
        self._on_lost = on_lost
        self._doubted = trio.Event()
        self._output = bytearray()
        self._unpaused = 0

    def lose(self, reason: str) -> None:
        """End this life. The first reason counts: later ones are its consequences."""
        if self.scope.cancel_called:
            return
        self.scope.cancel()
        output = self._output.decode(errors="replace")
        if len(self._output) == _KEPT_BYTES:
            # The first line was cut, and half a secret would not be recognised.
            output = output.partition("\n")[2]
        self._on_lost(reason, output)

    def doubt(self) -> None:
        """Have the tools listed again, which also shows whether the server is still there."""
        self._doubted.set()

    async def wait_doubted(self) -> None:
        await self._doubted.wait()
        self._doubted = trio.Event()

    async def overhear(self, output: bytes) -> None:
        """Keep the end of what is not protocol. A flood is slowed, so that it costs little."""
        self._output += output
        del self._output[:-_KEPT_BYTES]
        self._unpaused += len(output) + _COST_OF_A_PIECE
        if self._unpaused >= _BYTES_PER_PAUSE:
            self._unpaused = 0
            await trio.sleep(_PAUSE_SECONDS)
