"""Slash commands. The editor sends one as a prompt that begins with its name."""

import re

import trio

from tercet.actors.agent import Workspace
from tercet.actors.agent.files.skills import find_skills
from tercet.actors.board import Board

from . import wire
from .backend import Backend

_BUILT_IN = [
    wire.Command("compact", "Replace the conversation so far with a summary"),
    wire.Command("board", "Show the blackboard", {"hint": "a topic"}),
]
_COMMAND = re.compile(r"\s*/([\w.-]+)(?:\s+(.*))?", re.DOTALL)


async def available(backend: Backend, workspace: Workspace) -> list[wire.Command]:
    if not (backend.has_tools and backend.may_read):
        return _BUILT_IN if backend.has_tools else []
    skills, _ = await trio.to_thread.run_sync(find_skills, workspace)
    taken = {command.name for command in _BUILT_IN}
    return _BUILT_IN + [
        wire.Command(name, skill.description, {"hint": "what to apply it to"})
        for name, skill in skills.items()
        if name not in taken
    ]


def parse(text: str) -> tuple[str, str]:
    """The name and the rest, or two empty strings."""
    match = _COMMAND.fullmatch(text)
    return (match[1], (match[2] or "").strip()) if match else ("", "")


async def show_board(board: Board, topic: str) -> str:
    if not topic:
        page = await board.topics()
        lines = [f"{t.topic!r}: {t.keys} keys, {t.broadcasts} broadcasts" for t in page.topics]
        more = page.total - len(lines)
    else:
        listing = await board.list(topic)
        lines = [f"{k.key!r}: {k.type}, version {k.version}, by {k.author!r}" for k in listing.keys]
        more = listing.total - len(lines)
        lines += [
            f"{b.timestamp} {b.author!r} said {b.message[:200]!r}" for b in listing.broadcasts
        ]
    lines += [f"and {more} more"] if more else []
    # Indented, so that the editor shows other agents' words as text.
    return "".join(f"    {line}\n" for line in lines) or "There is nothing on the board here."
