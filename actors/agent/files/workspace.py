"""The folder that an agent works in, and what in it is off limits."""

import os
import re
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO

from ..tool import ToolError

# Names are compared without case, because many file systems do the same.
_ENV_FILE = re.compile(r"\.envrc|\.env[._-].*|.*\.env", re.DOTALL)
_TEMPLATE = re.compile(r"(^|[._-])(example|sample|template|tmpl|dist)([._-]|$)")
_KEY_FILE = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.*\.(key|p12|pfx|ppk|jks)", re.DOTALL)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Workspace:
    """A folder, the `protected` paths that tools keep out of, and what child processes inherit."""

    __slots__ = ("_environment", "_hidden", "_root", "_top")

    def __init__(
        self,
        root: Path,
        *,
        protected: Sequence[Path] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._root = self._top = Path(os.path.realpath(root))
        self._hidden = tuple(
            os.path.join(os.path.realpath(path), "").casefold() for path in protected
        )
        self._environment = None if environment is None else MappingProxyType(dict(environment))

    @property
    def root(self) -> Path:
        return self._root

    @property
    def top(self) -> Path:
        """The root before any `within`. Ignore files apply from here down."""
        return self._top

    @property
    def environment(self) -> Mapping[str, str] | None:
        """None stands for this process's own."""
        return self._environment

    def within(self, folder: str) -> "Workspace":
        """A workspace of one of this one's folders, with no more rights."""
        root = self.resolve(folder, writing=True)
        if not os.path.isdir(root):
            raise ToolError(f"{folder} is not a folder. Name one that exists in the workspace.")
        narrower = copy(self)
        narrower._root = root
        return narrower

    def resolve(self, path: str, *, writing: bool = False) -> Path:
        """Where `path` really is. Raises `ToolError` if tools may not go there."""
        if len(path) > 4096 or _NOT_TEXT.search(path):
            raise ToolError("That path is too long, or has a character that no path can have.")
        named = self._root / path
        real = Path(os.path.realpath(named))
        # At a loop of links `realpath` gives up, and leaves the rest of the path unresolved.
        if any(os.path.islink(step) for step in (real, *real.parents)):
            raise ToolError(f"{path} leads through a loop of symbolic links.")
        if not real.is_relative_to(self._root):
            raise ToolError(f"{path} is outside the workspace. Use a path inside {self._root}.")
        if _NOT_TEXT.search(self.relative(real)):
            raise ToolError(f"{path} links to a name that is not UTF-8.")
        names = real.relative_to(self._root).parts
        if named.is_relative_to(self._root):
            names += named.relative_to(self._root).parts
        for name in ("", *names):
            if reason := self.forbids(str(real), name):
                raise off_limits(path, reason)
            if writing and name.casefold() == ".git":
                raise ToolError(f"{path} is git's own, and cannot be written. Use git commands.")
        return real

    def forbids(self, real: str, name: str) -> str | None:
        """Why a resolved path, or one of the names on the way to it, is off limits."""
        name = name.casefold()
        if name == "tercet.toml" or (real + os.sep).casefold().startswith(self._hidden):
            return "it is part of Tercet's settings or state"
        if _ENV_FILE.fullmatch(name) and not _TEMPLATE.search(name):
            return "environment files hold secrets"
        if _KEY_FILE.fullmatch(name):
            return "it is named like a private key"
        return None

    def relative(self, real: Path) -> str:
        """A resolved path as the model and the rules know it."""
        return real.relative_to(self._root).as_posix()

    # Reading and editing a file reach the disk through these two alone. Both block.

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


def off_limits(path: str, reason: str) -> ToolError:
    return ToolError(f"{path} is off limits: {reason}. Go on without it, or ask the user.")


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
