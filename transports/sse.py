"""Reads server-sent events from bytes, doing no I/O of its own.

httpx2's `EventSource` decodes to text and adds three async generators to every event. Here the
data stays bytes, ready for a JSON decoder.
"""

from codecs import BOM_UTF8

from msgspec import Struct

MAX_EVENT_BYTES = 16 * 1024 * 1024


class EventTooLarge(Exception):
    """The stream passed the reader's limit without completing an event."""


class ServerEvent(Struct, frozen=True, gc=False):
    data: bytes
    id: str = ""
    """The last `id:` of the stream so far, to be sent as `Last-Event-ID`."""
    type: str = "message"


class EventReader:
    def __init__(self, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        self._limit = max_event_bytes
        self._size = 0
        self._open_line = bytearray()
        self._after_cr = False
        self._at_start = True
        self._data: list[bytes] = []
        self._id = ""
        self._type = ""

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """The events that `chunk` completes. Raises `EventTooLarge`."""
        events = []
        for line in self._lines(chunk):
            if not line:
                if self._data:
                    data = b"\n".join(self._data)
                    events.append(ServerEvent(data, self._id, self._type or "message"))
                    self._data.clear()
                    self._size = 0
                self._type = ""
                continue
            name, _, value = line.partition(b":")
            if not name:
                continue
            # Unknown fields count too, so that a stream of something else ends in an error.
            self._size += len(line)
            if self._size > self._limit:
                break
            value = value.removeprefix(b" ")
            if name == b"data":
                self._data.append(value)
            elif name == b"id" and b"\0" not in value:
                self._id = value.decode(errors="replace")
            elif name == b"event":
                self._type = value.decode(errors="replace")
        if self._size + len(self._open_line) > self._limit:
            raise EventTooLarge(f"an event of over {self._limit:,} bytes")
        return events

    def _lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        lines = chunk.splitlines()
        if self._after_cr and chunk.startswith(b"\n"):
            del lines[0]  # The second half of a CRLF.
        self._after_cr = chunk.endswith(b"\r")
        rest = b"" if self._after_cr or chunk.endswith(b"\n") else lines.pop()
        if lines and (self._open_line or self._at_start):
            lines[0] = bytes(self._open_line) + lines[0]
            self._open_line.clear()
            if self._at_start:
                lines[0] = lines[0].removeprefix(BOM_UTF8)
                self._at_start = False
        self._open_line += rest
        return lines
