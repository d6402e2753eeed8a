"""The `list_files` and `grep` tools."""

import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import trio
from msgspec import Meta

from ..tool import ToolContext, ToolError, tool
from .disk import open_regular
from .globs import Globs, load_re2
from .instructions import news_for
from .text import MAX_RESULT, Blocks, explained, printable
from .walking import Entry, walk

MAX_FILES = 1000
MAX_MATCHES = 200
MAX_SECONDS = 60
MAX_EXCERPT = 300

Offset = Annotated[int, Meta(ge=0, description="How many results to skip.")]
Glob = Annotated[str, Meta(max_length=500, description="Such as `*.py` or `src/**/*.{ts,tsx}`.")]


class _Enough(Exception):
    """Ends a search early, with a note that says how to go on."""


class _Page:
    """The results that fit in one reply."""

    def __init__(self, offset: int, limit: int) -> None:
        self.rows: list[str] = []
        self._offset, self._limit = offset, limit
        self._found = self._size = 0
        self._deadline = time.monotonic() + MAX_SECONDS

    @property
    def wanted(self) -> range:
        """Which of the results still to come matter: those to show, and one to prove more."""
        return range(
            max(self._offset - self._found, 0), self._offset + self._limit - self._found + 1
        )

    def add(self, row: str) -> None:
        if self._found >= self._offset:
            self._size += len(row) + 1
            if len(self.rows) == self._limit or self._size > MAX_RESULT:
                raise _Enough(f"[There are more. Narrow the search, or use offset={self._found}.]")
            self.rows.append(row)
        self._found += 1

    def skip(self, count: int) -> None:
        self._found += count

    def check_time(self) -> None:
        trio.from_thread.check_cancelled()
        if time.monotonic() > self._deadline:
            raise _Enough("[The search ran out of time. Narrow it, or simplify the pattern.]")


@tool(read_only=True, kind="search")
async def list_files(
    context: ToolContext,
    path: str = ".",
    glob: Glob = "",
    depth: Annotated[int, Meta(ge=1)] | None = None,
    include_ignored: bool = False,
    offset: Offset = 0,
) -> str:
    """List the files in a folder of the workspace and below it, without those that git ignores.

    For an overview, give a `depth`: folders at that depth are listed, with a slash at the end.
    """
    workspace, page = context.workspace, _Page(offset, MAX_FILES)
    start = await trio.to_thread.run_sync(workspace.resolve, path)
    await context.describe(f"List {workspace.relative(start)}", paths=(str(start),))

    def search() -> None:
        entries = walk(workspace, start, depth=depth, include_ignored=include_ignored)
        for entry in _chosen(entries, glob, workspace.relative(start), page):
            page.add(entry.name)

    return await _run(search, page, "No files found.") + await news_for(context, start)


@tool(read_only=True, kind="search")
async def grep(
    context: ToolContext,
    pattern: Annotated[str, Meta(min_length=1, max_length=2000)],
    path: str = ".",
    glob: Glob = "",
    ignore_case: bool = False,
    files_only: bool = False,
    include_ignored: bool = False,
    offset: Offset = 0,
) -> str:
    """Find the lines that match a regular expression, in a file or folder of the workspace.

    The syntax is RE2: no lookaround or backreferences. Results are `path:line:text`, or with
    `files_only` just paths. Binary files and those that git ignores are left out.
    """
    workspace, page = context.workspace, _Page(offset, MAX_MATCHES)
    start = await trio.to_thread.run_sync(workspace.resolve, path)
    await context.describe(f"Search for {pattern}", paths=(str(start),))

    def search() -> None:
        regex = _compile(pattern, ignore_case)
        entries = walk(workspace, start, include_ignored=include_ignored)
        for entry in _chosen(entries, glob, workspace.relative(start), page):
            try:
                _search_file(entry, regex, page, files_only)
            except (OSError, ToolError):
                if Path(entry.real) == start:
                    with explained(entry.name):
                        raise

    return await _run(search, page, "No matches.") + await news_for(context, start)


async def _run(search: Callable[[], None], page: _Page, if_empty: str) -> str:
    try:
        # Abandoned, because it may be inside the regex engine. It stops at its next check.
        await trio.to_thread.run_sync(search, abandon_on_cancel=True)
    except _Enough as note:
        page.rows.append(str(note))
    return printable("\n".join(page.rows)) or if_empty


def _chosen(entries: Iterator[Entry], glob: str, start: str, page: _Page) -> Iterator[Entry]:
    """A glob may be written from the workspace's root, or from the folder being searched."""
    globs = Globs(_alternatives(glob.removeprefix("./")))
    if glob and not globs:
        raise ToolError("The glob is malformed. Write it like a line of `.gitignore`.")
    for entry in entries:
        page.check_time()
        name, is_folder = entry.name.removesuffix("/"), entry.name.endswith("/")
        spellings = {name, name.removeprefix(f"{start}/")}
        if not glob or any(globs.match(spelling, is_folder) for spelling in spellings):
            yield entry


def _alternatives(glob: str) -> list[str]:
    """`*.{c,h}` as `*.c` and `*.h`."""
    if glob.startswith("!"):
        raise ToolError("A glob names the files to include, so it cannot start with `!`.")
    globs = [""]
    for number, piece in enumerate(re.split(r"\{([^{}]*,[^{}]*)\}", glob)):
        choices = piece.split(",") if number % 2 else [piece]
        globs = [start + choice for start in globs for choice in choices]
        if len(globs) > 100:
            raise ToolError("The glob has over 100 alternatives. Use fewer braces.")
    return globs


def _compile(pattern: str, ignore_case: bool) -> Any:
    re2, options = load_re2()
    options.case_sensitive, options.never_nl = not ignore_case, True
    options.max_mem = 1 << 20
    try:
        return re2.compile(f"(?m){printable(pattern)}".encode(), options)
    except re2.error as error:
        cause = os.fsdecode(error.args[0]).replace("(?m)", "")
        raise ToolError(
            f"Bad pattern: {printable(cause)}. Put a backslash before punctuation that is meant "
            "literally. There is no lookaround, and there are no backreferences."
        ) from None


def _search_file(entry: Entry, regex: Any, page: _Page, files_only: bool) -> None:
    rows: list[str] = []
    wanted = page.wanted
    enough = 1 if files_only else wanted.stop
    found, line = 0, 1
    with open_regular(entry.real) as file:
        for block in Blocks(file, entry.name):
            page.check_time()
            block = block.replace(b"\r\n", b"\n") if b"\r" in block else block
            position = 0
            while found < enough and (match := regex.search(block, position)):
                at = match.start()
                if at == len(block) and (position == at or block.endswith(b"\n")):
                    break  # An empty match after the last line.
                end = block.find(b"\n", at) + 1 or len(block)
                number = line + block.count(b"\n", position, at)
                if found in wanted:
                    where = f":{number}:{_excerpt(block, at, end)}"
                    rows.append(entry.name + ("" if files_only else where))
                found += 1
                line, position = line + block.count(b"\n", position, end), end
            line += block.count(b"\n", position)
    page.skip(found - len(rows))
    for row in rows:
        page.add(row)


def _excerpt(block: bytes, at: int, line_end: int) -> str:
    line_start = block.rfind(b"\n", 0, at) + 1
    is_long = line_end - line_start > MAX_EXCERPT
    start = max(line_start, at - MAX_EXCERPT // 3) if is_long else line_start
    end = min(line_end, start + MAX_EXCERPT)
    text = block[start:end].decode(errors="replace").removesuffix("\n")
    return "…" * (start > line_start) + text + "…" * (end < line_end)
