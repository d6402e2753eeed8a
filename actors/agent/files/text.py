"""Files as text, read in bounded blocks. All that reaches the model from a file passes here.

These functions block, and notice cancellation: call them through `trio.to_thread`.
"""

import codecs
import hashlib
import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import trio

from ..tool import ToolError
from .workspace import Workspace, off_limits

MAX_RESULT = 32_000
"""Characters. This leaves room for a folder's instructions within the loop's own limit."""

_BLOCK = 1 << 16
_LONGEST_LINE = 1 << 20
# A header alone is no key: source code that handles keys is full of them.
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY(?: BLOCK)? ?-{4}.{0,300}?[A-Za-z0-9+/]{40}"
    rb"|PuTTY-User-Key-File-\d: \S+\s+Encryption:|AGE-SECRET-KEY-1[0-9A-Z]{50}",
    re.DOTALL,
)
_KEY_HINTS = (b"PRIVATE KEY", b"PuTTY-User-Key", b"AGE-SECRET-KEY")
_KEY_SPAN = 400


class Encoding(NamedTuple):
    mark: bytes
    codec: str
    errors: str
    """The handler that lets invalid input make the round trip unchanged."""

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec, self.errors)


UTF_8 = Encoding(b"", "utf-8", "surrogateescape")
_ENCODINGS = (
    UTF_8._replace(mark=codecs.BOM_UTF8),
    Encoding(codecs.BOM_UTF16_LE, "utf-16-le", "surrogatepass"),
    Encoding(codecs.BOM_UTF16_BE, "utf-16-be", "surrogatepass"),
    UTF_8,
)


class Document(NamedTuple):
    text: str
    encoding: Encoding
    digest: str


class Blocks:
    """A text file as blocks of UTF-8, which end with a line unless that is over a megabyte.

    Show nothing of them before the last has been read: a private key may come at any point.
    """

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def __iter__(self) -> Iterator[bytes]:
        unfinished = overlap = b""
        for number, block in enumerate(self._utf_8()):
            trio.from_thread.check_cancelled()
            if number == 0 and b"\0" in block:
                raise ToolError(f"{self._name} is a binary file. File tools work on text only.")
            refuse_private_key(overlap + block, self._name)
            overlap = block[-_KEY_SPAN:]
            unfinished += block
            end = len(unfinished) if len(unfinished) > _LONGEST_LINE else 0
            if end := unfinished.rfind(b"\n") + 1 or end:
                yield unfinished[:end]
                unfinished = unfinished[end:]
        if unfinished:
            yield unfinished

    def _utf_8(self) -> Iterator[bytes]:
        first = self._read()
        mark, codec, _ = _encoding_of(first)
        blocks = chain([first.removeprefix(mark)], iter(self._read, b""))
        if codec == "utf-8":
            return blocks
        return (text.encode() for text in codecs.iterdecode(blocks, codec, "replace"))

    def _read(self) -> bytes:
        block = self._file.read(_BLOCK)
        self._hash.update(block)
        return block


def load(workspace: Workspace, real: Path, limit: int) -> Document:
    """A whole file of up to `limit` bytes, such that encoding its text gives the same bytes."""
    name = workspace.relative(real)
    with explained(name), workspace.disk.open(real) as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise ToolError(f"{name} is over the limit of {limit:,} bytes for this use.")
    blocks = Blocks(io.BytesIO(content), name)
    deque(blocks, maxlen=0)  # For its checks, and its digest.
    encoding = _encoding_of(content)
    try:
        text = content.removeprefix(encoding.mark).decode(encoding.codec, encoding.errors)
    except UnicodeDecodeError:
        raise ToolError(f"{name} is not valid {encoding.codec}, as it claims to be.") from None
    return Document(text, encoding, blocks.digest)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def refuse_private_key(content: bytes, name: str) -> None:
    if any(hint in content for hint in _KEY_HINTS) and _PRIVATE_KEY.search(content):
        raise off_limits(name, "it holds a private key")


def printable(text: str) -> str:
    """With U+FFFD for bytes that were not valid, since JSON cannot carry those."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def shortened(text: str, limit: int, advice: str) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[Cut here. {advice}]"


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn the system's errors into ones that the model can act on."""
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{name} does not exist. Find the right path with list_files.") from None
    except IsADirectoryError:
        raise ToolError(f"{name} is a folder. See what it holds with list_files.") from None
    except OSError as error:
        raise ToolError(f"Cannot use {name}: {error.strerror}.") from None


def _encoding_of(start: bytes) -> Encoding:
    return next(encoding for encoding in _ENCODINGS if start.startswith(encoding.mark))
