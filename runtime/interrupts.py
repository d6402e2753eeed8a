"""What Ctrl-C does to a command. This is set before the slow imports, so it needs none."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


def leave_quietly_on_interrupt() -> None:
    """For as long as there is nothing to clean up, or to say."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def on_first_interrupt(react: Callable[[], object]) -> Iterator[None]:
    """`react` runs in the signal handler. A second Ctrl-C ends the process at once."""

    def handle(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        react()

    before = signal.getsignal(signal.SIGINT)
    if before is not signal.SIG_IGN:  # A shell's background job.
        signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def end_as_interrupted() -> None:
    """By the signal, since only that stops the shell loop that ran this command."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.raise_signal(signal.SIGINT)
