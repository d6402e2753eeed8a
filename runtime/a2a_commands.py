"""The arguments of `tercet card`, `send` and `task`. What they do is in `a2a_shell`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from .interrupts import leave_quietly_on_interrupt

_Command = TypeVar("_Command", bound=Callable[..., None])

_EXIT_CODES = """\b
Exit codes:
  0  done
  1  the task failed, was rejected, or was not found
  2  bad usage or input
  3  the task needs an answer
  4  the agent cannot be reached
  5  refused: a wrong token, or something that the agent will not do
  6  the task was canceled
  7  the task is still running
"""

_AGENT_OPTIONS = (
    click.argument("url"),
    click.option("--json", "as_json", is_flag=True, help="Print whole results, one a line."),
    click.option("--token-env", metavar="NAME", help="The variable that holds the bearer token."),
    click.option("--token", metavar="TOKEN", help="The token itself, which `ps` would show."),
)

_quiet = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
_save = click.option(
    "--save",
    "folder",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    metavar="DIR",
    help="Save the agent's files and data here.",
)
_task_id = click.argument("task_id", metavar="ID")


def _agent_options(command: _Command) -> _Command:
    for option in reversed(_AGENT_OPTIONS):
        command = option(command)
    return command


def _run(action: str, **arguments: Any) -> None:
    if arguments["token"] is not None and arguments["token_env"] is not None:
        raise click.UsageError("Give --token or --token-env, not both.")
    leave_quietly_on_interrupt()

    from .a2a_shell import run

    raise SystemExit(run(action, **arguments))


@click.command(epilog=_EXIT_CODES)
@_agent_options
def card(**arguments: Any) -> None:
    """Describe the A2A agent at URL."""
    _run("card", **arguments)


@click.command(epilog=_EXIT_CODES)
@_agent_options
@click.argument("words", metavar="[TEXT]...", nargs=-1)
@click.option(
    "--file",
    "-f",
    "files",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="Attach this. Repeatable.",
)
@click.option("--context", "context_id", metavar="ID", help="Continue this conversation.")
@click.option("--task", "task_id", metavar="ID", help="Answer this task's question.")
@_save
@_quiet
def send(**arguments: Any) -> None:
    """Send TEXT to the A2A agent at URL, and print its reply.

    Among TEXT, - stands for stdin. With no TEXT, it sends what is piped in, or on a terminal it
    is a chat. Ctrl-C cancels the task.
    """
    _run("send", **arguments)


@click.group(epilog=_EXIT_CODES)
def task() -> None:
    """List, read, follow and cancel an A2A agent's tasks."""


@task.command("list")
@_agent_options
@click.option("--context", "context_id", metavar="ID", help="Only this conversation's.")
@click.option("--state", metavar="STATE", help="Only those in this state, such as working.")
@click.option("--limit", type=click.IntRange(min=1), default=20, metavar="N", help="At most (20).")
def list_tasks(**arguments: Any) -> None:
    """List the latest tasks."""
    _run("list_tasks", **arguments)


@task.command(epilog=_EXIT_CODES)
@_agent_options
@_task_id
@_save
def get(**arguments: Any) -> None:
    """Print a task's reply so far, and its state."""
    _run("get", **arguments)


@task.command(epilog=_EXIT_CODES)
@_agent_options
@_task_id
@_save
@_quiet
def watch(**arguments: Any) -> None:
    """Follow a task until it ends or asks. Ctrl-C leaves it running."""
    _run("watch", **arguments)


@task.command(epilog=_EXIT_CODES)
@_agent_options
@_task_id
def cancel(**arguments: Any) -> None:
    """Cancel a task."""
    _run("cancel", **arguments)
