"""Tool calls as an editor shows them."""

import re
from typing import Literal

from msgspec.structs import asdict

from tercet.actors.activity import Approval, ToolStatus, ToolUpdate

from . import wire

_STATUSES: dict[ToolStatus, Literal["pending", "in_progress", "completed", "failed"]] = {
    "pending": "pending",
    "running": "in_progress",
    "completed": "completed",
    "failed": "failed",
}
_LIVE_CHARACTERS = 8000
"""Each update replaces the last, so live output that is sent as content is only its end."""


class ToolCalls:
    """Of one ACP session. `terminals` says that the editor can show output as a terminal."""

    def __init__(self, *, terminals: bool) -> None:
        self._terminals = terminals
        self._open: dict[str, wire.ToolCallFields] = {}
        self._output: dict[str, str] = {}
        self._in_terminal: set[str] = set()

    def update(self, id: str, update: ToolUpdate, label: str = "") -> wire.AnyUpdate:
        content: list[wire.Content | wire.Diff | wire.Terminal] = []
        if (change := update.change) is not None and update.status != "failed":
            content.append(wire.Diff(change.path, change.old_text, change.new_text))
        elif update.result is not None:
            content.append(
                _text(update.result, fenced=update.kind in ("read", "search", "execute"))
            )
        fields = wire.ToolCallFields(
            id,
            label + update.title,
            update.name,
            update.kind,
            _STATUSES[update.status],
            content or None,
            [wire.Location(path) for path in update.paths] or None,
        )
        first = id not in self._open
        shown = (wire.ToolCall if first else wire.ToolCallUpdate)(**asdict(fields))
        self._open[id] = fields
        if first:
            shown.raw_input = update.arguments
        if update.status in ("completed", "failed"):
            if id in self._in_terminal and id in self._output:
                shown.content = [wire.Terminal(id), *content]
            shown.meta = self.end(id, "failed").meta
        elif first and self._terminals and update.kind == "execute":
            # Zed makes a terminal only at the first news of a call, and names it by the title then.
            self._in_terminal.add(id)
            shown.meta = {"terminal_info": {"terminal_id": id}}
            if isinstance(update.arguments, dict) and "command" in update.arguments:
                shown.title = f"{label}{update.arguments['command']}"
        return shown

    def end(self, id: str, status: Literal["completed", "failed"]) -> wire.ToolCallUpdate:
        meta = {"terminal_exit": {"terminal_id": id}} if id in self._in_terminal else None
        self._open.pop(id, None)
        self._output.pop(id, None)
        self._in_terminal.discard(id)
        return wire.ToolCallUpdate(id, status=status, meta=meta)

    def output(self, id: str, text: str) -> list[wire.AnyUpdate]:
        if id not in self._open:
            return []
        first = id not in self._output
        tail = self._output[id] = (self._output.get(id, "") + text)[-_LIVE_CHARACTERS:]
        if id not in self._in_terminal:
            return [wire.ToolCallUpdate(id, content=[_text(tail, fenced=True)])]
        meta = {"terminal_output": {"terminal_id": id, "data": text}}
        return [wire.ToolCallUpdate(id, content=[wire.Terminal(id)] if first else None, meta=meta)]

    def proposal(
        self, id: str, approval: Approval, label: str = ""
    ) -> tuple[wire.ToolCallFields, list[wire.AnyUpdate]]:
        """The call with exactly what it would do, and the update that first shows it so."""
        first = id not in self._open
        fields = self._open.setdefault(
            id, wire.ToolCallFields(id, label + approval.title, approval.tool)
        )
        fields.status, fields.raw_input = "pending", approval.arguments
        if approval.command is not None:
            fields.title = label + approval.command
            fields.raw_input = {"command": approval.command}
            fields.content = [_text(approval.command, fenced=True)]
        elif not fields.content and approval.diff is not None:
            fields.content = [_text(approval.diff, fenced=True)]
        return fields, [(wire.ToolCall if first else wire.ToolCallUpdate)(**asdict(fields))]

    def close(self) -> list[wire.AnyUpdate]:
        """ACP has no status for a call that was interrupted."""
        return [self.end(id, "failed") for id in list(self._open)]


def _text(text: str, *, fenced: bool) -> wire.Content:
    if fenced:  # Editors render content as Markdown, and this must stay text.
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
        text = f"{fence}\n{text.rstrip()}\n{fence}"
    return wire.Content(wire.Text(text))
