"""How a session works while an editor has it open."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import msgspec

from ..activity import Notice
from ..sessions.turn import Turn
from .desk import Desk
from .files import SHELL_TOOLS, WRITE_TOOLS
from .job import Judge, Setup
from .tool import Tool

_EDITS = {tool.name for tool in WRITE_TOOLS}
_CHANGES = _EDITS | {tool.name for tool in SHELL_TOOLS}


def at_desk(setup: Setup, desk: Desk) -> Setup:
    async def tools(turn: Turn) -> Sequence[Tool]:
        own = [*await setup.tools(turn)]
        if desk.widens and not any(tool.name in _CHANGES for tool in own):
            own += (*WRITE_TOOLS, *SHELL_TOOLS)
        lent, problems = await desk.tools()
        for problem in problems if turn.parent is None else ():
            await turn.emit(Notice(problem))
        return [*own, *lent]

    approvals = setup.approvals
    if desk.approves:
        approvals = msgspec.structs.replace(approvals, by="operator", timeout=math.inf)
    return replace(
        setup,
        workspace=desk.workspace,
        tools=tools,
        rules=_ByMode(setup.rules, desk),
        approvals=approvals,
        withheld=lambda: _CHANGES if desk.mode == "read-only" else (),
    )


class _ByMode:
    def __init__(self, rules: Judge, desk: Desk) -> None:
        self._rules = rules
        self._desk = desk

    def verdict(
        self, tool: str, *, command: str | None = None, path: str | None = None
    ) -> Literal["allow", "deny", "ask"]:
        verdict, mode = self._rules.verdict(tool, command=command, path=path), self._desk.mode
        if mode == "read-only" and tool in _CHANGES:
            return "deny"
        return "allow" if (verdict, mode) == ("ask", "accept-edits") and tool in _EDITS else verdict
