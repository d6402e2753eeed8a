"""What the parts of the tool-using agent share during one turn."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from ..model import Usage
from ..sessions.turn import Turn
from . import notes
from .files.workspace import Workspace
from .roster import Roster
from .settings import ApprovalSettings, Limits
from .tool import Tool
from .transcript import Transcript


class Judge(Protocol):
    def verdict(
        self, tool: str, *, command: str | None = None, path: str | None = None
    ) -> Literal["allow", "deny", "ask"]: ...


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The same for every turn of one agent."""

    workspace: Workspace
    tools: Callable[[Turn], Awaitable[Sequence[Tool]]]
    system_prompt: str | None
    reasoning_effort: str | None
    limits: Limits
    approvals: ApprovalSettings
    rules: Judge
    withheld: Callable[[], Collection[str]] = tuple
    """The names of the tools that are off at this moment."""


@dataclass(eq=False)
class Tree:
    """What a caller's task shares with all its subagents. Each notes it, to outlast a restart."""

    spent: dict[str, Usage] = field(default_factory=dict)
    grants: set[str] = field(default_factory=set)
    roster: Roster = field(default_factory=Roster)

    @property
    def total(self) -> Usage:
        return sum(self.spent.values(), Usage())

    def recall(self, spent: Mapping[str, Usage], grants: set[str]) -> None:
        self.grants |= grants
        for task_id, usage in spent.items():
            if usage.tokens > self.spent.get(task_id, Usage()).tokens:
                self.spent[task_id] = usage


@dataclass(frozen=True)
class Job:
    turn: Turn
    setup: Setup
    transcript: Transcript
    tree: Tree
    workspace: Workspace
    """The setup's, or a subagent's own folder in it."""
    all_tools: Mapping[str, Tool]

    @property
    def tools(self) -> Mapping[str, Tool]:
        if not (withheld := self.setup.withheld()):
            return self.all_tools
        return {name: tool for name, tool in self.all_tools.items() if name not in withheld}

    @property
    def rules_root(self) -> Path:
        """What the paths in rules are relative to, in whichever folder of it the agent works."""
        workspace = self.setup.workspace
        return workspace.top_of(workspace.root)

    def spend(self, usage: Usage) -> None:
        spent = self.tree.spent
        spent[self.turn.task_id] = spent.get(self.turn.task_id, Usage()) + usage
        self.note_tree()

    def note_tree(self) -> None:
        noted = self.transcript.spent.get(self.turn.task_id, {})
        if news := {id: usage for id, usage in self.tree.spent.items() if usage != noted.get(id)}:
            notes.Spent(news).add_to(self.turn)
        for scope in sorted(self.tree.grants - self.transcript.grants):
            notes.Granted(scope).add_to(self.turn)
