"""The folder that an agent works in, and what in it is off limits."""

import os
import re
from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from types import MappingProxyType

from ..tool import ToolError
from .disk import Disk

# Names are compared without case, because many file systems do the same.
_ENV_FILE = re.compile(r"\.envrc|\.env[._-].*|.*\.env", re.DOTALL)
_TEMPLATE = re.compile(r"(^|[._-])(example|sample|template|tmpl|dist)([._-]|$)")
_KEY_FILE = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.*\.(key|p12|pfx|ppk|jks)", re.DOTALL)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Workspace:
    """A folder, the `protected` paths that tools keep out of, and what child processes inherit."""

    __slots__ = ("_also", "_environment", "_hidden", "_root", "_top", "disk")

    def __init__(
        self,
        root: Path,
        *,
        protected: Sequence[Path] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._root = self._top = Path(os.path.realpath(root))
        self._also: tuple[Path, ...] = ()
        self.disk = Disk()
        self._hidden = tuple(
            os.path.join(os.path.realpath(path), "").casefold() for path in protected
        )
        self._environment = None if environment is None else MappingProxyType(dict(environment))

    @property
    def root(self) -> Path:
        return self._root

    @property
    def also(self) -> tuple[Path, ...]:
        """Further folders that tools may work in."""
        return self._also

    def top_of(self, real: Path) -> Path:
        """The root that holds a resolved path, before any `within`. Ignore files apply from it."""
        return self._top if real.is_relative_to(self._root) else self._holder_of(real) or real

    def _holder_of(self, path: Path) -> Path | None:
        return next((root for root in (self._root, *self._also) if path.is_relative_to(root)), None)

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
        narrower._root, narrower._also, narrower._top = root, (), self.top_of(root)
        return narrower

    def moved(self, root: Path, *, also: Sequence[Path], disk: Disk) -> "Workspace":
        """Other folders, under the same protections."""
        moved = copy(self)
        moved._root = moved._top = Path(os.path.realpath(root))
        moved._also, moved.disk = tuple(Path(os.path.realpath(each)) for each in also), disk
        return moved

    def resolve(self, path: str, *, writing: bool = False) -> Path:
        """Where `path` really is. Raises `ToolError` if tools may not go there."""
        if len(path) > 4096 or _NOT_TEXT.search(path):
            raise ToolError("That path is too long, or has a character that no path can have.")
        if path == "~" or path.startswith("~/"):  # Or it would make a folder of that name.
            raise ToolError(f"`~` is not expanded here. Use a path inside {self._root}.")
        named = self._root / path
        real = Path(os.path.realpath(named))
        # At a loop of links `realpath` gives up, and leaves the rest of the path unresolved.
        if any(os.path.islink(step) for step in (real, *real.parents)):
            raise ToolError(f"{path} leads through a loop of symbolic links.")
        if (root := self._holder_of(real)) is None:
            raise ToolError(f"{path} is outside the workspace. Use a path inside {self._root}.")
        if _NOT_TEXT.search(self.relative(real)):
            raise ToolError(f"{path} links to a name that is not UTF-8.")
        names = real.relative_to(root).parts
        if (root := self._holder_of(named)) is not None:
            names += named.relative_to(root).parts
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
        return (
            real.relative_to(self._root) if real.is_relative_to(self._root) else real
        ).as_posix()


def off_limits(path: str, reason: str) -> ToolError:
    return ToolError(f"{path} is off limits: {reason}. Go on without it, or ask the user.")
