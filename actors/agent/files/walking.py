"""Walking a workspace as git would see it, past all that is off limits."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import trio

from ..tool import ToolError
from .disk import open_regular
from .globs import Globs
from .text import explained
from .workspace import Workspace

_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")
_MAX_IGNORE_FILE = 1 << 18

_Ignores = tuple[tuple[int, Globs], ...]
"""Innermost first, each with the length of its folder's path."""


class Entry(NamedTuple):
    name: str
    """From the workspace's root, if it is under that. A folder's ends with a slash."""
    real: str


def walk(
    workspace: Workspace, start: Path, *, depth: int | None = None, include_ignored: bool = False
) -> Iterator[Entry]:
    """Files in order of name, and the folders that are too deep or are links, so not entered."""
    with explained(workspace.relative(start)):
        if not stat.S_ISDIR(start.stat().st_mode):
            yield Entry(workspace.relative(start), str(start))
            return
        entries = _entries(str(start))
    root_length = len(os.path.join(workspace.root, "")) * start.is_relative_to(workspace.root)
    ignores = () if include_ignored else _with_own(_inherited(workspace, start), str(start))
    stack = [(entries, ignores)]
    while stack:
        trio.from_thread.check_cancelled()
        entries, ignores = stack[-1]
        entry = next(entries, None)
        if entry is None:
            stack.pop()
            continue
        if entry.name == ".git" or workspace.forbids(entry.path, entry.name):
            continue
        is_folder = entry.is_dir(follow_symlinks=False)
        if _is_ignored(ignores, entry.path, is_folder):
            continue
        name = entry.path[root_length:]
        if entry.is_symlink():
            with suppress(ToolError):
                real = workspace.resolve(name)
                yield Entry(name + "/" * os.path.isdir(real), str(real))
        elif not is_folder or len(stack) == depth:
            yield Entry(name + "/" * is_folder, entry.path)
        else:
            try:
                inner = _entries(entry.path)
            except OSError:
                yield Entry(name + "/", entry.path)
            else:
                stack.append((inner, () if include_ignored else _with_own(ignores, entry.path)))


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return iter(sorted(entries, key=attrgetter("name")))


def _inherited(workspace: Workspace, start: Path) -> _Ignores:
    ignores: _Ignores = ()
    folder = workspace.top_of(start)
    for name in start.relative_to(folder).parts:
        ignores = _with_own(ignores, str(folder))
        folder /= name
        if _is_ignored(ignores, str(folder), True):
            ignores = ()  # It was asked for by name, so it is wanted all the same.
    return ignores


def _with_own(ignores: _Ignores, folder: str) -> _Ignores:
    lines: list[str] = []
    for name in _IGNORE_FILES:
        with suppress(OSError), open_regular(os.path.join(folder, name)) as file:
            lines += file.read(_MAX_IGNORE_FILE).decode("utf-8-sig", "replace").splitlines()
    return ((len(os.path.join(folder, "")), Globs(lines)), *ignores) if lines else ignores


def _is_ignored(ignores: _Ignores, path: str, is_folder: bool) -> bool:
    for folder_length, globs in ignores:
        if (verdict := globs.match(path[folder_length:], is_folder)) is not None:
            return verdict
    return False
