"""Whether a tool may go ahead: by the operator's rules, an earlier "always", or a person's word."""

from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from ..activity import Decision, Proposal
from .job import Job
from .tool import ToolError

_CALLERS_WORDS: dict[str, Decision] = {
    "allow": "allow",
    "yes": "allow",
    "y": "allow",
    "always": "always",
}


async def seek_permission(
    job: Job, proposal: Proposal, ask_caller: Callable[[str], Awaitable[str]]
) -> None:
    """Return if it may, and otherwise raise `ToolError`."""
    settings = job.setup.approvals
    verdict = job.setup.rules.verdict(proposal.tool, command=proposal.command, path=proposal.path)
    if verdict == "deny":
        raise ToolError("The operator's rules forbid this. Do not try it again in another form.")
    scope = _scope(job, proposal)
    if verdict == "allow" or scope in job.tree.grants:
        return
    proposal, remark = replace(proposal, always=scope), ""
    if settings.by == "caller":
        answer = await ask_caller(_as_question(proposal))
        decision: Decision | None = _CALLERS_WORDS.get(answer.strip(" \t\r\n.!").lower(), "reject")
        remark = f" They said: {answer}"
    else:
        await job.turn.checkpoint()  # So that a restart asks again about this very call.
        decision = await job.turn.approve(proposal, settings.timeout)
    if decision is None:
        raise ToolError(f"Nobody approved this within {settings.timeout:g} s, so it was not done.")
    if decision == "reject":
        raise ToolError(f"The user rejected this, so it was not done.{remark}")
    if decision == "always":
        job.tree.grants.add(scope)
        job.note_tree()


def _scope(job: Job, proposal: Proposal) -> str:
    """What "always" allows: this very command in this folder, this one file, or this one tool."""
    if proposal.command is not None:
        return f"{proposal.tool}: {proposal.command!r} in {str(job.workspace.root)!r}"
    if proposal.path is not None:
        return f"changes to {str(job.rules_root / proposal.path)!r}"
    return f"every call of {proposal.tool}"


def _as_question(proposal: Proposal) -> str:
    detail = proposal.command or proposal.diff or msgspec.json.encode(proposal.arguments).decode()
    target = f" on {proposal.path}" if proposal.path else ""
    return (
        f"May I use {proposal.tool}{target}?\n\n{detail}\n\n"
        f'Answer "allow", "reject", or "always" to allow {proposal.always}.'
    )
