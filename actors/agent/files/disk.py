"""Where the file tools read and write. An editor may stand in for it."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


class Disk:
    """Both methods block, and are called in threads."""

    def open(self, real: Path) -> BinaryIO:
        return open_regular(real)

    def replace(self, real: Path, content: bytes) -> None:
        """Whatever happens, the file holds all of its old content or all of the new."""
        real.parent.mkdir(parents=True, exist_ok=True)
        draft = real.with_name(f".tercet-{os.urandom(8).hex()}.tmp")
        old = real.stat() if real.exists() else None
        mode = 0o600 if old else 0o666
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                file.write(content)
                file.flush()
                if old:
                    _copy_access(old, file.fileno())
                os.fsync(file.fileno())
            os.replace(draft, real)
        finally:
            draft.unlink(missing_ok=True)
        folder = os.open(real.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def open_regular(real: Path | str) -> BinaryIO:
    """Raises `OSError` for a FIFO or a device, where a plain `open` might wait for ever."""
    guards = os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY
    file = open(real, "rb", 0, opener=lambda path, flags: os.open(path, flags | guards))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(0, "Not a regular file")
    return file


def _copy_access(old: os.stat_result, descriptor: int) -> None:
    # Only root may give a file away, but anyone may give it to one of their groups.
    with suppress(PermissionError):
        os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
