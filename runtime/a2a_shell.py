"""What `tercet card`, `send` and `task` do. Each command gives its exit code."""

import os
import stat
import sys
from pathlib import Path
from typing import Any

import trio

from tercet.actors.errors import InvalidRequest
from tercet.actors.events import Task
from tercet.actors.kernel import open_plain_nursery
from tercet.actors.lifecycle import TaskState
from tercet.transports import a2a
from tercet.transports.a2a.errors import Code
from tercet.transports.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS

from .a2a_dialogue import Dialogue, exit_code, outcome
from .a2a_files import MAX_INPUT_BYTES, attach, make_folder
from .a2a_listings import print_card, print_tasks
from .a2a_printer import Printer
from .a2a_screen import Screen
from .a2a_target import Target, find_agent
from .interrupts import end_as_interrupted
from .terminal import Exit, complain, read_stdin

_MAX_ANSWER_BYTES = 256 * 1024 * 1024
_MAX_PAGE_SIZE = 100

_REFUSALS: dict[int, Exit] = {
    Code.TASK_NOT_FOUND: Exit.NOTHING,
    INTERNAL_ERROR: Exit.FAILED,
    INVALID_PARAMS: Exit.USAGE,
}


def run(
    action: str,
    *,
    url: str,
    token: str | None,
    token_env: str | None,
    as_json: bool,
    quiet: bool = False,
    folder: Path | None = None,
    **arguments: Any,
) -> int:
    screen = Screen(quiet=quiet, as_json=as_json)

    async def act(target: Target) -> Exit:
        async with open_plain_nursery() as nursery:
            nursery.start_soon(screen.spin)
            async with a2a.open_client(
                target.url, token=target.token, max_bytes=_MAX_ANSWER_BYTES
            ) as agent:
                screen.doing = "waiting"
                commands = (
                    Dialogue(agent, target, screen, lambda: Printer(screen, folder, as_json))
                    if hasattr(Dialogue, action)
                    else _Queries(agent, screen, as_json)
                )
                code: Exit = await getattr(commands, action)(**arguments)
            nursery.cancel_scope.cancel()
        return code

    try:
        try:
            target = find_agent(url, token, token_env)
            if action == "send":
                arguments |= _compose(arguments.pop("words"), arguments.pop("files"), screen)
            if arguments.get("state") not in (None, *TaskState):
                raise InvalidRequest(f"--state must be one of {', '.join(TaskState)}.")
            if folder is not None:
                make_folder(folder)
            return trio.run(act, target)
        finally:
            screen.end_line()
    except BrokenPipeError:
        return Exit.PIPE_CLOSED
    except OSError as error:  # Such as a full disk under stdout.
        complain(f"Error: {error}")
        return Exit.FAILED
    except KeyboardInterrupt:
        end_as_interrupted()
        raise
    except UnicodeError:
        complain("Error: What you typed is not UTF-8 text.")
        return Exit.USAGE
    except (InvalidRequest, a2a.A2aError) as error:
        complain(f"Error: {error}")
        if isinstance(error, a2a.Unauthorized) and target.token is None:
            complain("Pass one with --token-env NAME.")
        return _exit_for(error)


def _exit_for(error: Exception) -> Exit:
    match error:
        case a2a.A2aRefused():
            return _REFUSALS.get(error.code, Exit.REFUSED)
        case a2a.Unauthorized():
            return Exit.REFUSED
        case a2a.Unreachable() | a2a.BadAnswer():
            return Exit.UNREACHABLE
    return Exit.USAGE


def _compose(words: tuple[str, ...], files: tuple[Path, ...], screen: Screen) -> dict[str, Any]:
    attached = [attach(path) for path in files]
    if not words and screen.can_ask:
        return {"text": None, "attached": attached}
    text = " ".join(word for word in words if word != "-")
    if "-" in words or not (words or os.isatty(0)):
        text = "\n\n".join(filter(None, [text, read_stdin(MAX_INPUT_BYTES)]))
    elif sys.stdin and stat.S_IFMT(os.fstat(0).st_mode) in (stat.S_IFIFO, stat.S_IFREG):
        # Reading it unasked would eat the input of a `while read` loop, or wait for ever.
        screen.step("Stdin is not sent. To send it after the text, add - as an argument.")
    if not (text.strip() or attached):
        raise InvalidRequest("There is nothing to send. Give TEXT, or pipe it in.")
    return {"text": text, "attached": attached}


class _Queries:
    def __init__(self, agent: a2a.RemoteAgent, screen: Screen, as_json: bool) -> None:
        self._agent = agent
        self._screen = screen
        self._as_json = as_json

    async def card(self) -> Exit:
        self._screen.end_line()
        print_card(self._agent.card, self._as_json)
        return Exit.DONE

    async def list_tasks(self, context_id: str | None, state: str | None, limit: int) -> Exit:
        tasks: list[Task] = []
        token = None
        while len(tasks) < limit:
            page = await self._agent.list(
                context_id=context_id,
                state=TaskState(state) if state else None,
                page_size=min(limit, _MAX_PAGE_SIZE),
                page_token=token,
            )
            tasks += page.tasks
            if not (page.tasks and (token := page.next_page_token)):
                break
        self._screen.end_line()
        print_tasks(tasks[:limit], self._as_json)
        if token or len(tasks) > limit:
            self._screen.step("There are more. Raise --limit to see them.")
        elif not tasks:
            self._screen.step("There are no tasks.")
        return Exit.DONE

    async def cancel(self, task_id: str) -> Exit:
        task = await self._agent.cancel(task_id)
        self._screen.tell(outcome(task))
        if self._as_json:
            print_tasks([task], as_json=True)
        return Exit.DONE if task.state is TaskState.CANCELED else exit_code(task)
