"""The workspace, and the tools that work in it."""

import trio

from ..tool import Tool
from .instructions import MAX_AT_ROOT, instructions_in
from .reading import read_file
from .running import shell
from .searching import grep, list_files
from .skills import skill, skills_briefing
from .workspace import Workspace
from .writing import edit_file, write_file

__all__ = ["READ_TOOLS", "SHELL_TOOLS", "WRITE_TOOLS", "Workspace", "briefings"]

READ_TOOLS: tuple[Tool, ...] = (read_file, list_files, grep, skill)
WRITE_TOOLS: tuple[Tool, ...] = (write_file, edit_file)
SHELL_TOOLS: tuple[Tool, ...] = (shell,)


async def briefings(workspace: Workspace) -> dict[str, str]:
    """Texts for the model, under the keys "instructions" and "skills", if there are any."""

    def gather() -> dict[str, str]:
        return {
            "instructions": instructions_in(workspace, workspace.root, MAX_AT_ROOT),
            "skills": skills_briefing(workspace),
        }

    return {key: text for key, text in (await trio.to_thread.run_sync(gather)).items() if text}
