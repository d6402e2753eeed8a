"""The `plan` tools."""

from msgspec.structs import replace

from ..activity import Plan, Todo
from .tool import ToolContext, ToolError, tool


@tool(kind="think")
async def todo_write(context: ToolContext, todos: list[Todo]) -> str:
    """Show the user your plan for a task of several steps, and keep it up to date.

    Each call replaces the whole list.
    """
    contents = [todo.content.strip() for todo in todos]
    if not all(contents) or len(set(contents)) < len(contents):
        raise ToolError("Each todo needs a content that is not empty and not that of another.")
    await context.turn.emit(Plan(tuple(todos)))
    done = sum(todo.status == "completed" for todo in todos)
    return f"The plan is updated: {done} of {len(todos)} completed."


@tool
async def ask_user(context: ToolContext, question: str) -> str:
    """Ask the user something that you cannot go on without, and wait for the answer."""
    if not question.strip():
        raise ToolError("The question is empty.")
    return await context.ask(question)


PLAN_TOOLS = (replace(todo_write, repeatable=True), replace(ask_user, repeatable=True))
