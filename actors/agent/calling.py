"""Running the tool calls of one step.

A call that may have effects is stored as started before it runs, and its result as soon as it has
one. So after a crash it is either not begun, done, or known to be in doubt, and never runs twice.
"""

import logging
from collections import ChainMap
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from ..activity import FileChange, Proposal, ToolOutput, ToolUpdate
from ..content import HIDDEN, check_depth
from ..errors import own_failure
from . import notes
from .job import Job
from .permission import seek_permission
from .prompting import abridge
from .tool import Arguments, Tool, ToolError
from .transcript import OUTCOME_UNKNOWN, OpenCall

log = logging.getLogger(__name__)

MAX_RESULT = 50_000
"""Characters. Less where the model's context is small."""


async def run_calls(job: Job, result_limit: int) -> None:
    """Run the open calls, until all have results or some need the caller's answer."""
    open_calls = [call for call in job.transcript.calls if call.result is None]
    calls = [Call(job, call, result_limit) for call in open_calls]
    for call in calls:
        await job.turn.emit(call.update)
    cap = trio.CapacityLimiter(job.setup.limits.parallel_tools)
    for group in _in_groups(calls):
        async with trio.open_nursery() as nursery:
            for call in group:
                nursery.start_soon(call.run, cap)
        if job.transcript.asking is not None:
            return


def _in_groups(calls: list["Call"]) -> list[list["Call"]]:
    """In the model's order, except that calls which may wait on each other all join the last."""
    together = [call for call in calls if call.company == "together"]
    groups: list[list[Call]] = []
    for call in calls:
        if call.company == "together" and call is not together[-1]:
            continue
        if not groups or "alone" in (call.company, groups[-1][0].company):
            groups.append([])
        groups[-1] += together if call.company == "together" else [call]
    return groups


class Call:
    """One tool call. It is the tool's `ToolContext`."""

    def __init__(self, job: Job, open_call: OpenCall, result_limit: int) -> None:
        self.job = job
        self.turn = job.turn
        self.workspace = job.workspace
        self.seen: ChainMap[str, str] = ChainMap({}, job.transcript.seen)
        self.open_call = open_call
        self._tool = job.all_tools.get(open_call.call.name)
        self._result_limit = result_limit
        self._until_question = trio.CancelScope()
        self._arguments = parse_arguments(open_call.call.arguments)
        self.company = "parallel" if self._tool is None else self._tool.company
        self.update = ToolUpdate(
            open_call.id,
            open_call.call.name,
            "pending",
            title=open_call.call.name,
            kind="other" if self._tool is None else self._tool.kind,
            arguments=None if isinstance(self._arguments, ToolError) else self._arguments,
        )

    async def run(self, cap: trio.CapacityLimiter) -> None:
        with self._until_question:
            async with nullcontext() if self.company == "together" else cap:
                await self._return(await self._attempt())

    async def _attempt(self) -> str | ToolError:
        try:
            tool, arguments = self._check()
            if tool.approval == "before":
                await self.approve()
            elif tool.approval == "never":
                await self._start(tool)
            return await tool.run(self, arguments)
        except BaseException as error:
            if isinstance(cause := own_failure(error), ToolError):
                return cause
            fields = {"task": self.turn.task_id, "tool": self.update.name}
            log.warning("tool failed", exc_info=True, extra=fields)
            return ToolError(f"The tool failed with {type(cause).__name__}: {cause}")

    def _check(self) -> tuple[Tool, Arguments]:
        tool = self._tool
        if self.open_call.started and not (tool is not None and tool.repeatable):
            raise ToolError(OUTCOME_UNKNOWN.removeprefix("Error: "))
        if self.open_call.cut_off:
            raise ToolError("Your message was cut off before its end, so this call was not run.")
        if tool is None:
            known = ", ".join(self.job.tools) or "none"
            raise ToolError(f"There is no tool {self.update.name!r}. The tools are: {known}.")
        if tool.name not in self.job.tools:
            raise ToolError("The user has this session in read-only mode, so this tool is off.")
        if isinstance(self._arguments, ToolError):
            raise self._arguments
        if self.job.setup.rules.verdict(tool.name) == "deny":
            raise ToolError("The operator's rules forbid this tool. Do not try again.")
        return tool, self._arguments

    async def _start(self, tool: Tool) -> None:
        await self._show(status="running")
        if not tool.repeatable:
            notes.Started(self.open_call.index).add_to(self.turn)
        await self.turn.checkpoint()  # The step itself shares this commit.

    async def _return(self, outcome: str | ToolError) -> None:
        failed, text = isinstance(outcome, ToolError), str(outcome)
        if failed and not text.startswith(f"{self.update.name}: "):
            text = f"Error: {text}"
        text = self._note_result(text or "(No output.)", failed)
        await self._show(status="failed" if failed else "completed", result=text)
        if self.open_call.started:
            await self.turn.checkpoint()

    def leave_result(self, text: str) -> None:
        """For a tool that is being cancelled, and knows better than the loop what became of it."""
        if not self.turn.suspended:
            self._note_result(text, failed=False)

    def _note_result(self, text: str, failed: bool) -> str:
        text, update = self._fit_to_show(text), self.update
        if failed or self._tool is None or not self._tool.whole:
            text = abridge(text, self._result_limit)
        shown = update.title, update.kind, update.paths
        note = notes.Returned(self.open_call.index, text, failed, dict(self.seen.maps[0]), *shown)
        note.add_to(self.turn)
        self.job.note_tree()
        return text

    async def _show(self, **changes: Any) -> None:
        self.update = replace(self.update, **changes)
        await self.turn.emit(self.update)

    def _fit_to_show(self, text: str) -> str:
        return self.turn.redact(text).encode(errors="replace").decode()

    async def describe(
        self, title: str, *, paths: tuple[str, ...] = (), change: FileChange | None = None
    ) -> None:
        if change is not None:
            old = change.old_text and self._fit_to_show(change.old_text)
            change = FileChange(change.path, old, self._fit_to_show(change.new_text))
        await self._show(title=self._fit_to_show(title), paths=paths, change=change)

    async def output(self, text: str) -> None:
        await self.turn.emit(ToolOutput(self.update.id, self._fit_to_show(text)))

    async def approve(
        self, *, command: str | None = None, path: str | None = None, diff: str | None = None
    ) -> None:
        assert self._tool is not None
        if diff is not None and self._overwrites_a_secret(diff):
            raise ToolError(
                f"{HIDDEN} stands for a secret that is in the file, and this would destroy it. "
                "Use edit_file, and leave that line alone."
            )
        update, root = self.update, self.job.rules_root
        if path is not None and Path(path).is_relative_to(root):
            path = Path(path).relative_to(root).as_posix()
        proposal = Proposal(
            tool=update.name,
            title=update.title,
            command=command,
            path=path,
            diff=diff and self._fit_to_show(diff),  # The old text may hold a secret.
            arguments=update.arguments if command is None and diff is None else None,
            call_id=update.id,
        )
        await seek_permission(self.job, proposal, self.ask)
        await self._start(self._tool)

    def _overwrites_a_secret(self, diff: str) -> bool:
        lines = diff.splitlines()
        removed, added = ("\n".join(line for line in lines if line[:1] == sign) for sign in "-+")
        return HIDDEN in added and self.turn.redact(removed) != removed

    async def ask(self, question: str, key: str | None = None) -> str:
        key = key or question
        if key not in self.open_call.answers:
            notes.Questioned(self.open_call.index, key, question).add_to(self.turn)
            self._until_question.cancel()
            await trio.sleep_forever()
        return self.open_call.answers[key]


def parse_arguments(arguments: str) -> Arguments | ToolError:
    try:
        parsed = msgspec.json.decode(arguments.strip() or "{}", type=dict[str, Any])
        check_depth(parsed, "arguments")
        return parsed
    except (ValueError, RecursionError) as error:
        return ToolError(f"The arguments must be a JSON object: {error}.")
