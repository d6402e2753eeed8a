"""What commands read and print. What others wrote must not drive a terminal or forge a line."""

import json
import os
import re
import sys
from enum import IntEnum

import msgspec

from tercet.actors.errors import InvalidRequest

_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_UNSAFE_ON_A_TERMINAL = re.compile(f"[{_CONTROLS}]")
_UNSAFE_IN_A_FIELD = re.compile(rf"[\t\n{_CONTROLS}]")


class Exit(IntEnum):
    DONE = 0
    NOTHING = FAILED = 1
    USAGE = 2
    CONFLICT = NEEDS_INPUT = 3
    UNREACHABLE = 4
    REFUSED = 5
    CANCELED = 6
    UNFINISHED = 7
    PIPE_CLOSED = 141


class Output:
    """With `as_json` only `result` prints, and otherwise only the rest do."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json

    def result(self, result: object) -> None:
        if self._as_json:
            write(one_line(_text(result)) + "\n")

    def value(self, value: object) -> None:
        """Into a pipe, a string goes as it is, with a final newline if it has none."""
        if not self._as_json:
            text = _text(value).removesuffix("\n") + "\n"
            write(harmless(text) if sys.stdout.isatty() else text)

    def row(self, *fields: object) -> None:
        if not self._as_json:
            write("\t".join(one_line(_text(each)) for each in fields) + "\n")


def complain(message: str) -> None:
    print(one_line(message), file=sys.stderr)


def harmless(text: str) -> str:
    return _escape(_UNSAFE_ON_A_TERMINAL, text)


def one_line(text: str) -> str:
    return _escape(_UNSAFE_IN_A_FIELD, text)


def read_stdin(max_bytes: int) -> str:
    data = sys.stdin.buffer.read(max_bytes + 1) if sys.stdin else b""
    if len(data) > max_bytes:
        raise InvalidRequest(f"Stdin has over {max_bytes} bytes, more than can be sent.")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise InvalidRequest("Stdin is not UTF-8 text.") from None


def _text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _escape(unsafe: re.Pattern[str], text: str) -> str:
    """In JSON's spelling, so that JSON keeps its meaning."""
    return unsafe.sub(lambda match: json.dumps(match[0])[1:-1], text)


def write(text: str) -> None:
    # Unbuffered: a reader sees each line at once, and a closed pipe leaves nothing to flush.
    data = memoryview(text.encode())
    while data:
        data = data[os.write(sys.stdout.fileno(), data) :]
