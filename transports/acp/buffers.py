"""Files as the editor has them, unsaved changes included."""

import codecs
import io
from pathlib import Path
from typing import Any, BinaryIO

import trio

from tercet.actors.agent import ToolError
from tercet.actors.agent.files.disk import Disk, open_regular

from ..jsonrpc import RpcError
from ..peer import Peer
from . import wire

_MAX_BUFFER_BYTES = 8 * 1024 * 1024


class EditorDisk(Disk):
    """Reads and writes text through the editor. Called in threads, like the disk it stands for."""

    def __init__(self, peer: Peer, session_id: str, offered: wire.FileSystem) -> None:
        self._peer = peer
        self._session_id = session_id
        self._offered = offered

    def open(self, real: Path) -> BinaryIO:
        if self._offered.read_text_file and _saved_text(real) is not None:
            try:
                text = self._ask("fs/read_text_file", real, wire.FileContent).content
            except RpcError as error:
                # "Not found" is also what editors say of a file outside their project.
                if error.code != wire.NOT_FOUND and real.exists():
                    raise ToolError(f"The editor did not give the file: {error}") from None
            else:
                if text or real.exists():  # Some editors call a missing file empty.
                    return io.BytesIO(text.encode())
        return super().open(real)

    def replace(self, real: Path, content: bytes) -> None:
        offered = self._offered
        if not (offered.read_text_file or offered.write_text_file):
            return super().replace(real, content)
        if (saved := _saved_text(real)) is None:
            return super().replace(real, content)
        if not offered.write_text_file:
            return super().replace(real, _in_the_style_of(saved, content))
        real.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._ask("fs/write_text_file", real, Any, content=content.decode())
        except RpcError as error:
            raise ToolError(f"The editor did not write the file: {error}") from None

    def _ask(self, method: str, real: Path, result: Any, **more: str) -> Any:
        params = {"sessionId": self._session_id, "path": str(real), **more}
        return trio.from_thread.run(self._peer.request, method, params, result)


def _saved_text(real: Path) -> bytes | None:
    """None for a file that is huge or not UTF-8, which would not survive the trip as JSON."""
    try:
        with open_regular(real) as file:
            saved = file.read(_MAX_BUFFER_BYTES + 1)
        saved.decode()
    except FileNotFoundError:
        return b""
    except (OSError, UnicodeDecodeError):
        return None
    return saved if len(saved) <= _MAX_BUFFER_BYTES and b"\0" not in saved else None


def _in_the_style_of(saved: bytes, content: bytes) -> bytes:
    """A buffer may hide its file's line endings and byte order mark, until the editor saves it."""
    if b"\r\n" not in content and 2 * saved.count(b"\r\n") > saved.count(b"\n"):
        content = content.replace(b"\n", b"\r\n")
    if saved.startswith(codecs.BOM_UTF8):
        content = codecs.BOM_UTF8 + content.removeprefix(codecs.BOM_UTF8)
    return content
