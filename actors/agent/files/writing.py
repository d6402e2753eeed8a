"""The `write_file` and `edit_file` tools: work a change out, have it approved, then make it."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import trio
from msgspec import Meta

from ...activity import FileChange
from ..tool import ToolContext, ToolError, tool
from .diffs import common_runs, split_lines, unified_diff
from .instructions import news_for
from .text import (
    UTF_8,
    Document,
    digest_of,
    explained,
    load,
    printable,
    refuse_private_key,
    shortened,
)
from .workspace import Workspace

MAX_FILE = 16 << 20
MAX_REPORTED_DIFF = 8000
MAX_SHOWN_FILE = 1 << 20
"""Followers get the old and the new text of a file only up to this size."""

# Agents that share a file must not both find it unchanged, and then both write.
_LOCKS = tuple(threading.Lock() for _ in range(64))

_Revise = Callable[[str | None], str]
"""From a file's text, or None if there is no such file, to its new text."""


class _Draft(NamedTuple):
    real: Path
    old: Document | None
    content: bytes
    digest: str
    diff: str
    change: FileChange | None


@tool(approval="inside", kind="edit")
async def write_file(context: ToolContext, path: str, content: str) -> str:
    """Create a text file in the workspace, with its folders, or replace all of its content.

    To change part of a file, use edit_file.
    """
    return await _change(context, "Write", path, partial(_rewritten, content=content))


@tool(approval="inside", kind="edit")
async def edit_file(
    context: ToolContext, path: str, old_text: Annotated[str, Meta(min_length=1)], new_text: str
) -> str:
    """Replace `old_text` in a file with `new_text`.

    `old_text` must occur exactly once, so include enough of the lines around it. Copy it exactly,
    with its indentation, and without the line numbers that read_file adds.
    """
    return await _change(context, "Edit", path, partial(_edited, old=old_text, new=new_text))


async def _change(context: ToolContext, verb: str, path: str, revise: _Revise) -> str:
    workspace = context.workspace
    real = await trio.to_thread.run_sync(partial(workspace.resolve, path, writing=True))
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Name a file; its folders are made for it.")
    name, seen = workspace.relative(real), context.seen.get(str(real))
    draft = await trio.to_thread.run_sync(_draft, workspace, real, revise, seen)
    await context.describe(f"{verb} {name}", paths=(str(real),), change=draft.change)
    if draft.old and draft.old.digest == draft.digest:
        return f"{name} already has this content. Nothing was written."
    await context.approve(path=str(real), diff=draft.diff)
    await trio.to_thread.run_sync(_commit, workspace, path, draft)
    context.seen[str(real)] = draft.digest
    diff = shortened(draft.diff, MAX_REPORTED_DIFF, "All was written; read_file shows it.")
    outcome = "Changed" if draft.old else "Created"
    return f"{outcome} {name}.\n{diff}" + await news_for(context, real.parent)


def _draft(workspace: Workspace, real: Path, revise: _Revise, seen: str | None) -> _Draft:
    name, old = workspace.relative(real), _current(workspace, real)
    if old and seen not in (None, old.digest):
        raise ToolError(f"{name} has changed since you read it. Read it again, then try again.")
    if old and not os.access(real, os.W_OK):
        raise ToolError(f"{name} is read-only. Ask the user whether it should be changed.")
    old_text = old.text if old else None
    text = revise(old_text)
    content = (old.encoding if old else UTF_8).encode(text)
    if len(content) > MAX_FILE:
        raise ToolError(f"{name} would be over the limit of {MAX_FILE:,} bytes.")
    refuse_private_key(printable(text).encode(), name)
    change = None
    if max(len(text), len(old_text or "")) <= MAX_SHOWN_FILE:
        change = FileChange(str(real), old_text and printable(old_text), printable(text))
    diff = printable(unified_diff(name, old_text, text))
    return _Draft(real, old, content, digest_of(content), diff, change)


def _current(workspace: Workspace, real: Path) -> Document | None:
    with explained(workspace.relative(real)):
        try:
            real.lstat()
        except FileNotFoundError:
            return None
    return load(workspace, real, MAX_FILE)


def _commit(workspace: Workspace, path: str, draft: _Draft) -> None:
    with _holding(_LOCKS[hash(draft.real) % len(_LOCKS)]):
        real = workspace.resolve(path, writing=True)
        if real != draft.real or _current(workspace, real) != draft.old:
            raise ToolError(
                f"{path} changed while this call waited, so nothing was written. "
                "Read it again, then try again."
            )
        with explained(path):
            workspace.disk.replace(real, draft.content)


@contextmanager
def _holding(lock: threading.Lock) -> Iterator[None]:
    # Its holder may be waiting for an editor, so the wait for it has to notice a cancel.
    while not lock.acquire(timeout=0.01):
        trio.from_thread.check_cancelled()
    try:
        yield
    finally:
        lock.release()


def _rewritten(text: str | None, *, content: str) -> str:
    """Lines that stay keep their endings, unless `content` spells out endings of its own."""
    _check_fits(text or "", content)
    if text is None or "\r\n" not in text or "\r\n" in content:
        return content
    lines = split_lines(content.replace("\n", _usual_ending(text)))
    original = split_lines(text)
    for run in common_runs(split_lines(_with_lf(text)), split_lines(content)):
        lines[run.b : run.b + run.size] = original[run.a : run.a + run.size]
    return "".join(lines)


def _edited(text: str | None, *, old: str, new: str) -> str:
    if text is None:
        raise ToolError("That file does not exist. Check the path, or create it with write_file.")
    _check_fits(text, new)
    plain, old = _with_lf(text), _with_lf(old)
    at = plain.find(old)
    if at < 0:
        raise ToolError(
            "old_text is not in the file. Read the file, and copy the text exactly, "
            "with its indentation and without line numbers."
        )
    if (again := plain.find(old, at + 1)) >= 0:
        first, second = (plain.count("\n", 0, place) + 1 for place in (at, again))
        raise ToolError(
            f"old_text occurs more than once, first at lines {first} and {second}. "
            "Include more of the text around the one that you mean."
        )
    start, end = _place_in(text, plain, at), _place_in(text, plain, at + len(old))
    touched = text[start : text.find("\n", end - 1) + 1 or len(text)]
    ending = _usual_ending(touched if "\n" in touched else text)
    return text[:start] + _with_lf(new).replace("\n", ending) + text[end:]


def _check_fits(text: str, addition: str) -> None:
    if "\0" in addition or printable(addition) != addition:
        raise ToolError("The new text has a NUL or half a surrogate pair. Write plain text.")
    if not addition.isascii() and printable(text) != text:
        raise ToolError(
            "The file is not UTF-8, and its encoding is unknown, so only ASCII can be added. "
            "Leave other characters out of the edit, or ask the user to convert the file."
        )


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def _usual_ending(text: str) -> str:
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def _place_in(text: str, plain: str, place: int) -> int:
    """The place in `text` that is `place` in its form with LF endings."""
    if len(text) == len(plain):
        return place
    lines_before = text.split("\n", plain.count("\n", 0, place))[:-1]
    return place + sum(line.endswith("\r") for line in lines_before)
