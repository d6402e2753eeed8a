"""The `team` tools: `subagent`, and the blackboard's."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from ..content import new_id
from ..lifecycle import PAUSED, TaskState
from . import notes
from .calling import Call
from .peers import PEER_TOOLS
from .tool import ToolContext, ToolError, tool


class Charter(Struct, frozen=True):
    """What a subagent is given: never more than its parent has."""

    folder: str | None
    """Inside the agent's workspace, if it does not get all of that."""
    tools: list[str]
    model: str | None
    reasoning_effort: str | None


@tool(kind="think")
async def subagent(
    context: ToolContext,
    name: Annotated[str, Meta(min_length=1, max_length=64, description="A short label.")],
    prompt: Annotated[str, Meta(min_length=1, description="All that it needs to know.")],
    folder: Annotated[str | None, Meta(description="Confines it to this folder.")] = None,
    model: Annotated[str | None, Meta(description="PROVIDER/MODEL, if not your own.")] = None,
    tools: Annotated[list[str] | None, Meta(description="Only these of your tools.")] = None,
) -> str:
    """Hand a self-contained job to another agent, and get its final answer.

    It sees none of this conversation, and cannot ask the user. Calls in one step run at once.
    """
    assert isinstance(context, Call)
    job, turn, call = context.job, context.turn, context.open_call
    charter = _charter(context, folder, model, tools)
    limits = job.setup.limits
    if (len(turn.parent.names) if turn.parent else 0) >= limits.subagent_depth:
        raise ToolError(f"Subagents may nest {limits.subagent_depth} deep. Do this yourself.")
    if len(job.tree.roster) >= limits.subagents and call.subagent_id is None:
        raise ToolError(f"{limits.subagents} subagents are running, which is the limit.")
    with job.tree.roster.running(turn.task_id, name):
        await context.describe(f"Subagent {name}")
        if (id := call.subagent_id) is None:
            notes.Started(call.index, id := new_id()).add_to(turn)
            await turn.checkpoint()
        task = await turn.delegate(id, name, prompt, brief=msgspec.to_builtins(charter))
        while task.state in PAUSED and (question := task.status.message) is not None:
            # Only an approval that is the caller's to give pauses a subagent.
            answer = await context.ask(f"Subagent {name}: {question.text}", key=question.id)
            task = await turn.delegate(id, name, answer=answer)
    last_words = task.text if task.status.message is None else task.status.message.text
    if task.state is not TaskState.COMPLETED:
        raise ToolError(f"Subagent {name} ended as {task.state}. {last_words}")
    return last_words


def _charter(
    context: Call, folder: str | None, model: str | None, tools: list[str] | None
) -> Charter:
    job, turn = context.job, context.turn
    available = [name for name in job.tools if name != "ask_user"]
    if unknown := set(tools or ()) - set(available):
        raise ToolError(f"You cannot give {min(unknown)!r}. Choose from: {', '.join(available)}.")
    if model and model not in (listed := [info.name for info in turn.models.listed()]):
        raise ToolError(f"There is no model {model!r}. Choose from: {', '.join(listed)}.")
    workspace = job.workspace.within(folder) if folder else job.workspace
    return Charter(
        None if workspace is job.setup.workspace else str(workspace.root),
        available if tools is None else tools,
        model or turn.options.model,
        turn.options.reasoning_effort,
    )


TEAM_TOOLS = (replace(subagent, repeatable=True, company="together"), *PEER_TOOLS)
