"""The editor's end of this process: its stdin and stdout, and the ways it can say "stop".

The descriptors are used from threads. Making them non-blocking would also change them for whoever
shares them, such as the parent's terminal, and no event loop can wait on a plain file. Threads
also see the editor leave while an agent is blocking the event loop.
"""

import atexit
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import trio

T = TypeVar("T")

_LEAVING_SECONDS = 1.6
"""For an orderly stop. What was acknowledged is on disk, so leaving without one loses nothing."""

_HUNG_UP = select.POLLHUP | select.POLLERR | getattr(select, "POLLRDHUP", 0)


class Stdio(trio.abc.Stream):
    """Takes stdin and stdout for itself. To all other code they are the null device and stderr.

    A signal or a closed stdout reads as the end of the input, and the process ends soon after that.
    """

    def __init__(self) -> None:
        # The null device first fills any of the three that is closed, so that no copy lands there.
        while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(null, True)
        self._input, self._output = os.dup(0), os.dup(1)
        os.dup2(null, 0)
        os.dup2(2, 1)
        os.close(null)
        sys.stdout = sys.stderr

        self._stopped, self._stopper = os.pipe()
        # Of our own, so that an agent's threads can never hold up the protocol.
        self._threads = trio.CapacityLimiter(4)
        signals = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
        usual = {number: signal.signal(number, lambda *_: self.stop()) for number in signals}

        def disown() -> None:
            for descriptor in (self._input, self._output, self._stopper):
                os.dup2(0, descriptor, inheritable=False)
            for number, handler in usual.items():
                signal.signal(number, handler)

        os.register_at_fork(after_in_child=disown)
        atexit.register(_kill_descendants)
        threading.Thread(target=self._await_stop, daemon=True).start()

    def stop(self) -> None:
        os.write(self._stopper, b".")

    def watch_input(self) -> None:
        """From now on the time to leave runs from when stdin is closed, even if it is not read.

        Call it once ready, so that a slow start does not use up the time of piped requests.
        """
        threading.Thread(target=self._await_hang_up, daemon=True).start()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        # The thread only waits, so a cancelled call loses nothing.
        awaited = [self._input, self._stopped]
        ready, _, _ = await self._in_thread(lambda: select.select(awaited, [], []))
        with suppress(OSError):  # Such as a terminal that was closed.
            if self._stopped not in ready and (data := os.read(self._input, max_bytes or 65536)):
                return data
        self.stop()
        return b""

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._in_thread(lambda: self._write(memoryview(data)))

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        self.stop()
        await trio.lowlevel.checkpoint()

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)

    def _write(self, data: memoryview) -> None:
        try:
            while data:
                try:
                    data = data[os.write(self._output, data) :]
                except BlockingIOError:  # The parent made it so.
                    select.select([], [self._output], [])
        except OSError as error:
            self.stop()
            raise trio.BrokenResourceError from error

    def _await_stop(self) -> None:
        _wait_for({self._stopped: select.POLLIN, self._output: select.POLLHUP})
        self.stop()
        _leave_in_time()

    def _await_hang_up(self) -> None:
        _wait_for({self._input: _HUNG_UP})
        _leave_in_time()


def _wait_for(events: dict[int, int]) -> None:
    poll = select.poll()
    for descriptor, mask in events.items():
        poll.register(descriptor, mask)
    # macOS cannot poll a device.
    while invalid := [each for each, event in poll.poll() if event & select.POLLNVAL]:
        poll.unregister(invalid[0])


def _leave_in_time() -> None:
    time.sleep(_LEAVING_SECONDS)
    _kill_descendants()
    os._exit(1)


def _kill_descendants() -> None:
    """Those that an orderly stop did not reach. Only Linux lists them."""
    children: dict[int, list[int]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(process.name))
    family = children.pop(os.getpid(), [])
    for pid in family:
        family += children.pop(pid, [])
        with suppress(OSError):
            (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, signal.SIGKILL)
