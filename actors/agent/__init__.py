"""The built-in agents. They use only the public `Turn`, so yours can do all that they do."""

from .echo import echo
from .files import READ_TOOLS, SHELL_TOOLS, WRITE_TOOLS
from .files.workspace import Workspace
from .llm import llm_agent
from .loop import tool_agent
from .planning import PLAN_TOOLS
from .settings import ApprovalSettings, Limits
from .team import TEAM_TOOLS
from .tool import Tool, ToolContext, ToolError, tool

TOOL_SETS: dict[str, tuple[Tool, ...]] = {
    "read": READ_TOOLS,
    "write": WRITE_TOOLS,
    "shell": SHELL_TOOLS,
    "plan": PLAN_TOOLS,
    "team": TEAM_TOOLS,
}

__all__ = [
    "TOOL_SETS",
    "ApprovalSettings",
    "Limits",
    "Tool",
    "ToolContext",
    "ToolError",
    "Workspace",
    "echo",
    "llm_agent",
    "tool",
    "tool_agent",
]
