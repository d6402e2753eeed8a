"""The workspace, and the tools that work in it."""

from ..tool import Tool
from .workspace import Workspace

READ_TOOLS: tuple[Tool, ...] = ()
WRITE_TOOLS: tuple[Tool, ...] = ()
SHELL_TOOLS: tuple[Tool, ...] = ()


async def briefings(workspace: Workspace) -> dict[str, str]:
    return {}
