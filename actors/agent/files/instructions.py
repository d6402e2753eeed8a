"""The instructions that a workspace's folders have for agents."""

import os
from pathlib import Path

import trio

from ..tool import ToolContext, ToolError
from .text import digest_of, load, printable, shortened
from .workspace import Workspace

MAX_AT_ROOT = 64_000
MAX_IN_RESULT = 15_000
MAX_FILE = 1 << 20

_NAMES = ("AGENTS.md", "CLAUDE.md", "AGENTS.local.md", "CLAUDE.local.md")


def instructions_in(workspace: Workspace, folder: Path, limit: int) -> str:
    """One folder's instructions in about `limit` characters. Empty if it has none."""
    names_by_text: dict[str, str] = {}
    for path in (folder / name for name in _NAMES):
        if os.path.lexists(path):
            name = printable(workspace.relative(path))
            names_by_text.setdefault(_text_of(workspace, name), name)
    names_by_text.pop("", None)
    return "\n\n".join(
        f"Instructions from {name}, for work in its folder and below:\n<instructions>\n"
        + shortened(text, limit // len(names_by_text), "The file has more.")
        + "\n</instructions>"
        for text, name in names_by_text.items()
    )


async def news_for(context: ToolContext, folder: Path) -> str:
    """For the end of a result: instructions on the way to `folder` that are new to the model."""
    workspace = context.workspace
    if folder == workspace.root or not folder.is_relative_to(workspace.root):
        return ""
    below_root = (folder, *folder.parents)[: len(folder.parts) - len(workspace.root.parts)]
    found = await trio.to_thread.run_sync(
        lambda: {step: instructions_in(workspace, step, MAX_IN_RESULT) for step in below_root}
    )
    news = ""
    for step, text in reversed(found.items()):
        key, digest = f"instructions:{step}", digest_of(text.encode())
        # What does not fit stays unseen, and comes with the next result.
        fits = not news or len(news) + len(text) <= MAX_IN_RESULT
        if text and fits and context.seen.get(key) != digest:
            context.seen[key] = digest
            news += f"\n\n{text}"
    return news


def read_prose(workspace: Workspace, name: str) -> str:
    text = load(workspace, workspace.resolve(name), MAX_FILE).text
    return printable(text).replace("\r\n", "\n").replace("\r", "\n").strip()


def _text_of(workspace: Workspace, name: str) -> str:
    try:
        return read_prose(workspace, name).replace("</instructions", "<\\/instructions")
    except ToolError as error:
        return f"[Not loaded: {error}]"
