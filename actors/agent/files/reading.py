"""The `read_file` tool."""

import codecs
from pathlib import Path
from typing import Annotated

import trio
from msgspec import Meta

from ..tool import ToolContext, ToolError, tool
from .instructions import news_for
from .text import MAX_RESULT, Blocks, explained
from .workspace import Workspace

MAX_LINES = 2000

Position = Annotated[int, Meta(ge=1)]


@tool(read_only=True, kind="read")
async def read_file(
    context: ToolContext,
    path: str,
    start_line: Position = 1,
    end_line: Position | None = None,
    start_column: Position = 1,
) -> str:
    """Read a text file in the workspace, up to 2000 lines at a time. `end_line` is included.

    Each line comes after its number and a tab, which are not part of the file.
    """
    if end_line is not None and end_line < start_line:
        raise ToolError("end_line is before start_line. Both count from the top of the file.")
    workspace = context.workspace
    real = await trio.to_thread.run_sync(workspace.resolve, path)
    await context.describe(f"Read {workspace.relative(real)}", paths=(str(real),))
    text, total, digest = await trio.to_thread.run_sync(
        _text_from, workspace, real, start_line, start_column
    )
    if start_line > max(total, 1):
        raise ToolError(f"{path} ends at line {total}. Use a start_line up to that.")
    last = min(end_line or total, total)
    page = _page(text, start_line, start_column, last, total) if total else "[The file is empty.]"
    news = await news_for(context, real.parent)
    context.seen[str(real)] = digest
    return page + news


def _text_from(workspace: Workspace, real: Path, line: int, column: int) -> tuple[str, int, str]:
    """More than a page of text from that position on, the number of lines, and the digest."""
    name = workspace.relative(real)
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    text, newlines, to_skip, block = "", 0, column - 1, b"\n"
    with explained(name), workspace.disk.open(real) as file:
        blocks = Blocks(file, name)
        for block in blocks:
            lines_to_skip = max(line - 1 - newlines, 0)
            newlines += block.count(b"\n")
            if newlines >= line - 1 and len(text) <= MAX_RESULT:
                first, newline, rest = decode(block.split(b"\n", lines_to_skip)[-1]).partition("\n")
                text += first[to_skip:] + newline + rest
                to_skip = 0 if newline else max(to_skip - len(first), 0)
    return text + decode(b"", True), newlines + (not block.endswith(b"\n")), blocks.digest


def _page(text: str, first: int, column: int, last: int, total: int) -> str:
    rows: list[str] = []
    room = MAX_RESULT
    numbers = range(first, min(last + 1, first + MAX_LINES))
    for number, line in zip(numbers, text.split("\n", MAX_LINES), strict=False):
        if not rows and len(line) > room:
            return (
                f"{number}\t{line[:room]}\n[The line goes on. "
                f"For more, use start_line={number} and start_column={column + room}.]"
            )
        row = f"{number}\t{line}"
        if rows and len(row) >= room:
            break
        room -= len(row) + 1
        rows.append(row.removesuffix("\r"))
    end = first + len(rows) - 1
    if end < total:
        rows.append(f"[Lines {first}-{end} of {total}. For more, use start_line={end + 1}.]")
    return "\n".join(rows)
