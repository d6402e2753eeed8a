"""A session's log as the events that a follower would have seen, less what was only passing."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from ..activity import Activity, Plan, Thought, Todo, ToolUpdate
from ..content import Message, TextPart, new_id
from ..lifecycle import PAUSED
from ..model import ToolCall
from ..storage.records import Answered, Asked, LogEntry
from . import notes
from .calling import parse_arguments
from .tool import ToolError
from .transcript import call_id


def replay(log: Iterable[LogEntry]) -> Iterator[Message | Activity]:
    steps = 0
    stepped = False
    task_id = None
    unreturned: dict[int, ToolCall] = {}

    def interrupted() -> Iterator[ToolUpdate]:
        for index in list(unreturned):
            call = unreturned.pop(index)
            yield _update(call_id(steps, index), call, notes.Returned(index, "", failed=True))

    for entry in log:
        if isinstance(entry, Asked):
            if entry.task_id != task_id:  # The last one may have been killed, or left paused.
                yield from interrupted()
                task_id, stepped = entry.task_id, False
            yield entry.message
        elif isinstance(entry, Answered):
            if entry.message is not None and not stepped:
                yield entry.message
            elif entry.message is not None and entry.state in PAUSED:
                yield Message(entry.message.id, "agent", entry.message.parts[-1:])
            if entry.state not in PAUSED:
                yield from interrupted()
            stepped = False
        elif entry.kind == notes.Stepped.kind:
            yield from interrupted()
            said = msgspec.json.decode(entry.json, type=notes.Stepped).message
            steps, stepped, unreturned = steps + 1, True, dict(enumerate(said.tool_calls))
            if said.reasoning:
                yield Thought(said.reasoning)
            if said.text:
                yield Message(new_id(), "agent", (TextPart(said.text),))
        elif entry.kind == notes.Returned.kind:
            returned = msgspec.json.decode(entry.json, type=notes.Returned)
            update = _update(
                call_id(steps, returned.index), unreturned.pop(returned.index), returned
            )
            yield update
            if update.name == "todo_write" and not returned.failed:
                yield from _plan(update.arguments)
    yield from interrupted()


def _update(id: str, call: ToolCall, returned: notes.Returned) -> ToolUpdate:
    arguments = parse_arguments(call.arguments)
    return ToolUpdate(
        id,
        call.name,
        "failed" if returned.failed else "completed",
        returned.title or call.name,
        returned.tool_kind,
        None if isinstance(arguments, ToolError) else arguments,
        returned.paths,
        result=returned.text or None,
    )


def _plan(arguments: dict[str, object]) -> Iterator[Plan]:
    with suppress(msgspec.ValidationError):  # A user's own tool may have that name.
        yield Plan(msgspec.convert(arguments.get("todos"), tuple[Todo, ...]))
