"""A terminal that shows a reply on stdout and, between its pieces, progress on stderr."""

import os
import sys
import time
from itertools import cycle

import click
import trio

from .interrupts import on_first_interrupt
from .terminal import harmless, write

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_SECONDS = 0.1
_PATIENCE_SECONDS = 0.3
_ERASE_LINE = "\r\x1b[K"


class Screen:
    """Knows who wrote on the cursor's line, so that two speakers never share one."""

    def __init__(self, *, quiet: bool = False, as_json: bool = False) -> None:
        capable = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.streams = sys.stdout.isatty() and not as_json
        """Whether the reply is shown as it comes. A pipe could not take any of it back."""
        self.can_ask = os.isatty(0) and sys.stderr.isatty() and not as_json
        self.doing = "connecting"
        self._since = time.monotonic()
        self._shows_progress = sys.stderr.isatty() and not quiet
        self._spins = capable and not quiet
        self._styled = capable and not os.environ.get("NO_COLOR")
        self._speaker: object = None
        self._line_is_open = self._spinning = False

    def reply(self, text: str, speaker: object) -> None:
        if speaker != self._speaker and self._speaker is not None:
            text = text.lstrip("\n")  # What came between has set it apart already.
        if text:
            write(self._take_line(speaker, text))

    def progress(self, text: str, speaker: object) -> None:
        """A piece of something that streams, such as reasoning."""
        if text and self._shows_progress:
            self._to_stderr(self._take_line(speaker, text), dim=True)

    def step(self, text: str) -> None:
        if text.strip():
            self.progress(text.rstrip() + "\n", object())

    def tell(self, text: str, *, dim: bool = False, bold: bool = False) -> None:
        """What the user must hear, also when stderr is a file."""
        self._to_stderr(self._take_line(object(), text.rstrip() + "\n"), dim=dim, bold=bold)

    def ask(self) -> str | None:
        """A line that is not blank, or None for Ctrl-D. Raises `KeyboardInterrupt`."""
        self.end_line()
        if self.streams:
            import readline  # noqa: F401  It gives `input` editing and history.

        try:
            with on_first_interrupt(_raise_interrupt):
                while not (line := self._read_line()).strip():
                    pass
        except (EOFError, KeyboardInterrupt) as error:
            self._to_stderr("\n")
            if isinstance(error, EOFError):
                return None
            raise
        return line

    def _read_line(self) -> str:
        if self.streams:
            return input("> ")
        self._to_stderr("> ")  # `input` would put it into the pipe.
        return input()

    def begin(self, doing: str) -> None:
        self.doing, self._since = doing, time.monotonic()

    async def spin(self) -> None:
        """Until cancelled. It shows only our own words, which are too short to wrap."""
        for frame in cycle(_SPINNER if self._spins else ""):
            await trio.sleep(_FRAME_SECONDS)
            seconds = time.monotonic() - self._since
            if seconds > _PATIENCE_SECONDS and not self._line_is_open:
                self._erase_spinner()
                self._to_stderr(f"{frame} {self.doing} {seconds:.0f} s ", dim=True)
                self._spinning = True

    def interrupted(self) -> None:
        """The terminal has echoed `^C` where the cursor was."""
        self._spinning = self._spins and not self._line_is_open

    def end_line(self) -> None:
        self._erase_spinner()
        if self._line_is_open:
            if self.streams:
                write("\n")
            else:
                self._to_stderr("\n")
        self._line_is_open = False

    def _take_line(self, speaker: object, text: str) -> str:
        if speaker != self._speaker:
            self.end_line()
        self._erase_spinner()
        self._speaker, self._line_is_open = speaker, not text.endswith("\n")
        return harmless(text.replace("\r\n", "\n"))

    def _erase_spinner(self) -> None:
        if self._spinning:
            self._to_stderr(_ERASE_LINE)
        self._spinning = False

    def _to_stderr(self, text: str, *, dim: bool = False, bold: bool = False) -> None:
        if self._styled and (dim or bold):
            text = click.style(text, dim=dim or None, bold=bold or None)
        print(text, end="", file=sys.stderr, flush=True)


def _raise_interrupt() -> None:
    raise KeyboardInterrupt
