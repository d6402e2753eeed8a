"""What an editor lends a session for as long as it has that session open."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from .files.workspace import Workspace
from .tool import Tool

Mode = Literal["read-only", "ask", "accept-edits"]


@dataclass
class Desk:
    workspace: Workspace
    board: str
    """The name of its blackboard."""
    mode: Mode
    """The user may change it at any time, and it holds from the next call."""
    tools: Callable[[], Awaitable[tuple[Sequence[Tool], Sequence[str]]]]
    """Further tools, and what the user should know of any that are missing."""
    widens: bool
    """Leaving "read-only" turns on the `write` and `shell` tools, if the settings have neither."""
    approves: bool
    """Its user answers approvals, and may take as long as they like."""
